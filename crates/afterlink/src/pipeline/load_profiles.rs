//! Turning profiles of any format, and of any build, into one profile of a binary.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::samples::is_output;
use afterlink_profile::{Aggregated, Bundle, Fitted, Profile, Recording};
use afterlink_sample::Events;
use afterlink_sample::perf::{self, Recognition};

use crate::Error;
use crate::fs::input::{Input, head};

/// A profile that matches less than this is taken to be of another program.
const LEAST_MATCH: f64 = 0.1;

/// How much of one profile applied to the binary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Match {
    /// The file; `None` for samples that were taken in the same step.
    pub path: Option<PathBuf>,
    /// `afterlink`, `fdata`, `yaml`, `pre-aggregated`, `perf.data` or `samples`.
    pub format: &'static str,
    /// The share of its counts, from 0 to 1, that found their place in the binary.
    pub share: f64,
    /// The records that the kernel dropped while it was sampled.
    pub records_lost: u64,
}

/// What one file holds, before it is matched to the binary.
pub(crate) enum Contents<'a> {
    PerfData(&'a Events),
    Recording(&'a Recording),
    Bundle,
}

/// What makes a profile one of the binary.
#[derive(Clone, Copy)]
pub(crate) struct Demands {
    pub least_match: f64,
    pub recognition: Recognition,
}

/// The profiles that are to be added up.
pub(crate) struct Profiles<'a> {
    /// Each with the number that its counts are multiplied by.
    pub files: Vec<(&'a Path, u64)>,
    /// The file whose addresses and symbols they use, if that is not the binary.
    pub recorded_on: Option<&'a Path>,
}

impl<'a> Profiles<'a> {
    pub fn unweighted(files: &'a [PathBuf], recorded_on: Option<&'a Path>) -> Self {
        Self { files: files.iter().map(|path| (path.as_path(), 1)).collect(), recorded_on }
    }

    /// What a command that reads these for `binary` must not replace, each with its role.
    pub fn protected(&self, binary: Option<&'a Path>) -> Vec<(&'static str, &'a Path)> {
        let inputs = binary.into_iter().chain(self.recorded_on).map(|input| ("input", input));
        inputs.chain(self.files.iter().map(|&(file, _)| ("profile", file))).collect()
    }

    /// Their sum as a profile of `program`, which was read from `path`. It holds some count.
    pub fn load(&self, program: &Program<'_>, path: &Path) -> Result<(Profile, Vec<Match>), Error> {
        self.load_observed(program, path, |_, _| {})
    }

    /// Like [`load`](Self::load). `observe` sees what each file holds, and the binary that was profiled.
    pub fn load_observed(
        &self,
        program: &Program<'_>,
        path: &Path,
        observe: impl FnMut(Contents<'_>, &Binary<'_>),
    ) -> Result<(Profile, Vec<Match>), Error> {
        let demands = Demands { least_match: LEAST_MATCH, recognition: Recognition::ByBuildId };
        self.load_with(demands, program, path, observe)
    }

    /// Like [`load_observed`](Self::load_observed), with other `demands` than the usual ones.
    pub fn load_with(
        &self,
        demands: Demands,
        program: &Program<'_>,
        path: &Path,
        mut observe: impl FnMut(Contents<'_>, &Binary<'_>),
    ) -> Result<(Profile, Vec<Match>), Error> {
        let (files, recorded_on) = (&self.files, self.recorded_on);
        let _span = tracing::info_span!("read profile").entered();
        let other_input = recorded_on.map(Input::open).transpose()?;
        let other_binary = other_input.as_ref().map(Input::parse).transpose()?;
        let matcher = Matcher {
            program,
            path,
            least_match: demands.least_match,
            other: other_binary.as_ref(),
            other_program: OnceCell::new(),
        };
        let profiled = matcher.other.unwrap_or(program.binary);

        let mut sum = Profile::empty(program.binary);
        let mut add = |mut profile: Profile, weight| {
            profile.scale(weight);
            sum.merge(profile)
        };
        let (mut matches, mut has_samples) = (Vec::new(), false);
        // Inference does better on all samples at once. Each pool also lists its entries in `matches`.
        let mut pools = BTreeMap::<u64, (Events, Vec<usize>)>::new();
        for &(file, weight) in files {
            let (head, mut records_lost) = (head(file)?, 0);
            let (format, share) = if perf::is_perf_data(&head) {
                let sampled =
                    perf::read_with(file, profiled, recorded_on.unwrap_or(path), demands.recognition)
                        .map_err(Error::PerfData)?;
                observe(Contents::PerfData(&sampled.events), profiled);
                let (events, members) = pools.entry(weight).or_default();
                events.merge(sampled.events);
                members.push(matches.len());
                records_lost = sampled.lost;
                ("perf.data", sampled.matched as f64 / sampled.total as f64)
            } else {
                let (format, fitted) = if Bundle::starts(&head) {
                    let mut bundle = Bundle::default();
                    bundle.add_file(file)?;
                    bundle.keep_processor_of(program).map_err(|error| error.in_file(file))?;
                    observe(Contents::Bundle, profiled);
                    ("afterlink", bundle.fit(program))
                } else {
                    let recording = Recording::read(file, 1)?;
                    if let Recording::Shaped(profile) = &recording {
                        profile.check_processor(program.binary).map_err(|error| error.in_file(file))?;
                    }
                    observe(Contents::Recording(&recording), profiled);
                    has_samples |= !matches!(recording, Recording::Shaped(_));
                    (recording.format(), matcher.fit(recording)?)
                };
                let Fitted { profile, matched } = matcher.checked(file, fitted)?;
                add(profile, weight)?;
                (format, matched)
            };
            matches.push(Match { path: Some(file.into()), format, share, records_lost });
        }
        for (weight, (events, members)) in pools {
            let Fitted { profile, matched } =
                matcher.checked(files[members[0]].0, matcher.fit_samples(events)?)?;
            members.into_iter().for_each(|member| matches[member].share *= matched);
            add(profile, weight)?;
            has_samples = true;
        }
        match (sum.is_empty(), has_samples) {
            (false, _) => Ok((sum, matches)),
            (true, false) => Err(poor_match(&matches, path).unwrap_or(Error::EmptyProfile)),
            (true, true) => Err(poor_match(&matches, path).unwrap_or(Error::TooFewSamples)),
        }
    }
}

/// The error for the first of `matches` that seems to be of another program than `binary`.
pub(crate) fn poor_match(matches: &[Match], binary: &Path) -> Option<Error> {
    let poor = matches.iter().find(|it| it.share < LEAST_MATCH && it.format != "perf.data")?;
    Some(Error::PoorMatch { profile: poor.path.clone()?, binary: binary.into(), share: poor.share })
}

pub(crate) fn is_perf_data(path: &Path) -> Result<bool, Error> {
    Ok(perf::is_perf_data(&head(path)?))
}

struct Matcher<'a> {
    program: &'a Program<'a>,
    path: &'a Path,
    least_match: f64,
    /// The file that was profiled: an optimized copy of the program, or another build.
    other: Option<&'a Binary<'a>>,
    other_program: OnceCell<Program<'a>>,
}

impl<'a> Matcher<'a> {
    fn fit(&self, recording: Recording) -> Result<Fitted, Error> {
        let (recording, share) = match (self.other, recording) {
            (None, recording) | (_, recording @ Recording::Shaped(_)) => (recording, 1.0),
            (Some(output), recording) if is_output(output) => recording.mapped_back(output)?,
            (Some(build), recording) => {
                let Fitted { profile, matched } = recording.fit(self.scanned(build));
                (Recording::Shaped(profile), matched)
            }
        };
        let fitted = recording.fit(self.program);
        Ok(Fitted { matched: fitted.matched * share, ..fitted })
    }

    fn fit_samples(&self, events: Events) -> Result<Fitted, Error> {
        let recording = match self.other {
            None => Recording::Shaped(events.into_profile(self.program)),
            Some(output) if is_output(output) => {
                Recording::Aggregated(Aggregated::mapped_back(&events, output)?)
            }
            Some(build) => Recording::Shaped(events.into_profile(self.scanned(build))),
        };
        Ok(recording.fit(self.program))
    }

    fn scanned(&self, build: &'a Binary<'a>) -> &Program<'a> {
        self.other_program.get_or_init(|| Program::scan(build))
    }

    fn checked(&self, file: &Path, fitted: Fitted) -> Result<Fitted, Error> {
        if fitted.matched < self.least_match {
            let (profile, binary) = (file.into(), self.path.into());
            return Err(Error::PoorMatch { profile, binary, share: fitted.matched });
        }
        Ok(fitted)
    }
}
