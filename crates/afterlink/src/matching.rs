//! Turning profiles of any format, and of any build, into one profile of a binary.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::samples::is_output;
use afterlink_profile::{Bundle, Fitted, Profile, Recording};
use afterlink_sample::{Events, perf};

use crate::Error;
use crate::input::{Input, head};

/// A profile that matches less than this is taken to be of another program.
const LEAST_MATCH: f64 = 0.1;

/// How much of one profile applied to the binary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Match {
    /// The file; `None` for samples that were taken in the same step.
    pub path: Option<PathBuf>,
    /// `afterlink`, `fdata`, `pre-aggregated`, `perf.data` or `samples`.
    pub format: &'static str,
    /// The share of its counts, from 0 to 1, that found their place in the binary.
    pub share: f64,
}

/// The weighted sum of `files` as a profile of `program`, which was read from `path`. It holds some count.
///
/// `recorded_on` is the file whose addresses and symbols the profiles use, if that is another.
pub(crate) fn sum(
    files: &[(&Path, u64)],
    program: &Program<'_>,
    path: &Path,
    recorded_on: Option<&Path>,
) -> Result<(Profile, Vec<Match>), Error> {
    let _span = tracing::info_span!("read profile").entered();
    let other_input = recorded_on.map(Input::open).transpose()?;
    let other_binary = other_input.as_ref().map(Input::parse).transpose()?;
    let matcher = Matcher { program, path, other: other_binary.as_ref(), other_program: OnceCell::new() };

    let mut sum = Profile { binary: program.binary.identity(), is_estimate: false, functions: Vec::new() };
    let mut add = |mut profile: Profile, weight| {
        profile.scale(weight);
        sum.merge(profile)
    };
    let (mut matches, mut has_samples) = (Vec::new(), false);
    // Inference does better on all samples at once. Each pool also lists its entries in `matches`.
    let mut pools = BTreeMap::<u64, (Events, Vec<usize>)>::new();
    for &(file, weight) in files {
        let head = head(file)?;
        let (format, share) = if perf::is_perf_data(&head) {
            let sampled =
                perf::read(file, matcher.other.unwrap_or(program.binary), recorded_on.unwrap_or(path))
                    .map_err(Error::PerfData)?;
            let (events, members) = pools.entry(weight).or_default();
            events.merge(sampled.events);
            members.push(matches.len());
            ("perf.data", sampled.matched as f64 / sampled.total as f64)
        } else {
            let (format, fitted) = if Bundle::starts(&head) {
                let mut bundle = Bundle::default();
                bundle.add_file(file)?;
                ("afterlink", bundle.fit(program))
            } else {
                let recording = Recording::read(file, 1)?;
                has_samples |= !matches!(recording, Recording::Shaped(_));
                (recording.format(), matcher.fit(recording)?)
            };
            let Fitted { profile, matched } = matcher.checked(file, fitted)?;
            add(profile, weight)?;
            (format, matched)
        };
        matches.push(Match { path: Some(file.into()), format, share });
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
        (true, false) => Err(Error::EmptyProfile),
        (true, true) => Err(Error::TooFewSamples),
    }
}

pub(crate) fn is_perf_data(path: &Path) -> Result<bool, Error> {
    Ok(perf::is_perf_data(&head(path)?))
}

struct Matcher<'a> {
    program: &'a Program<'a>,
    path: &'a Path,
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
                Recording::Aggregated(afterlink_profile::Aggregated::mapped_back(&events, output)?)
            }
            Some(build) => Recording::Shaped(events.into_profile(self.scanned(build))),
        };
        Ok(recording.fit(self.program))
    }

    fn scanned(&self, build: &'a Binary<'a>) -> &Program<'a> {
        self.other_program.get_or_init(|| Program::scan(build))
    }

    fn checked(&self, file: &Path, fitted: Fitted) -> Result<Fitted, Error> {
        if fitted.matched < LEAST_MATCH {
            let (profile, binary) = (file.into(), self.path.into());
            return Err(Error::PoorMatch { profile, binary, share: fitted.matched });
        }
        Ok(fitted)
    }
}
