//! Where a command's time goes, and which files are therefore worth tuning.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_profile::samples::is_output;
use afterlink_profile::{Overshadowed, Profile};
use afterlink_sample::{SampledFile, Survey, perf};

use super::load_profiles::{Match, is_perf_data};
use super::malloc;
use crate::Error;
use crate::fs::input::Input;
use crate::process::census::Usage;

/// A file matters if it holds this much of the time outside the kernel.
pub(crate) const LEAST_SHARE: f64 = 0.01;
/// Fewer samples than this may be chance, unless no file has more.
const LEAST_SAMPLES: u64 = 3;
/// Files hold little of the time outside the kernel if they have less than this, and another has more.
const LITTLE: f64 = 0.2;
/// With fewer samples, a run is mostly its start, and says nothing about the program.
const TELLING_SAMPLES: u64 = 50;
/// How many of the files that hold more are named.
const RIVALS: usize = 3;
/// From this share of all time on, another allocator is worth a try.
const MUCH_MALLOC: f64 = 0.05;

/// The files that a command ran, by their shares of its processor time. All shares are of that whole, from 0 to 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ranking {
    /// What the shares rest on.
    pub basis: Basis,
    /// The largest share first.
    pub files: Vec<RankedFile>,
    /// The kernel's share.
    pub kernel: f64,
    /// The share of code that lies in no file, such as generated code.
    pub elsewhere: f64,
}

/// What the shares of a [`Ranking`] rest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// This many samples outside the kernel.
    Samples(u64),
    /// Counted instructions, since sampling is forbidden. They leave out pinned and generated code.
    Instructions,
}

/// One file of a [`Ranking`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankedFile {
    /// Its path, with links resolved.
    pub path: PathBuf,
    /// Its share.
    pub share: f64,
    /// The part of that which lies in code that must stay where it is. `None` if that was not looked into.
    pub pinned: Option<f64>,
    /// The part that lies in `malloc` and its kin.
    pub malloc: f64,
    /// Whether it is to be tuned.
    pub choice: Choice,
}

/// Whether a file is to be tuned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Choice {
    /// It is.
    Chosen,
    /// It holds too little of the time.
    TooLittle,
    /// Nearly all of its time is in pinned code.
    Pinned,
    /// afterlink wrote it.
    AlreadyTuned,
    /// The user has left it out.
    Excluded,
    /// It cannot be tuned, for this reason.
    Unfit(String),
}

impl fmt::Display for Choice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Chosen => "it matters",
            Self::TooLittle => "it holds too little of the time",
            Self::Pinned => "its time is in code that must stay where it is",
            Self::AlreadyTuned => "it is tuned already; if it was installed, uninstall it first",
            Self::Excluded => "it is excluded",
            Self::Unfit(reason) => reason,
        })
    }
}

/// Ranks the files of `survey`, and chooses those that matter.
pub(crate) fn rank(survey: &Survey) -> Ranking {
    let _span = tracing::info_span!("rank").entered();
    let mut ranking = Ranking::of_shares(survey);
    let mut inodes = BTreeSet::new();
    for (index, (file, sampled)) in ranking.files.iter_mut().zip(&survey.files).enumerate() {
        let matters = sampled.samples as f64 >= survey.samples as f64 * LEAST_SHARE;
        if matters && (sampled.samples >= LEAST_SAMPLES || index == 0) {
            file.choice =
                examine(file, sampled, &mut inodes).unwrap_or_else(|error| Choice::Unfit(error.to_string()));
        }
    }
    ranking
}

/// Fills in the parts of `file`'s share, and tells whether it can be tuned. `inodes` holds those examined before.
fn examine(
    file: &mut RankedFile,
    sampled: &SampledFile,
    inodes: &mut BTreeSet<(u64, u64)>,
) -> Result<Choice, Error> {
    if !sampled.is_at(&file.path) {
        return Ok(Choice::Unfit(
            "it has been replaced or removed, or lies in another mount namespace".into(),
        ));
    }
    let input = Input::open(&file.path)?;
    let binary = input.parse()?;
    if is_output(&binary) {
        return Ok(Choice::AlreadyTuned);
    }
    if !inodes.insert((input.metadata.dev(), input.metadata.ino())) {
        return Ok(Choice::Unfit("it is a hard link to a file above".into()));
    }
    let (program, samples) = (Program::scan(&binary), sampled.events(&binary).samples);
    let can_move =
        |address: u64| program.function_at(address).is_some_and(|id| program.functions[id].pin.is_none());
    let movable: u64 =
        samples.iter().filter(|(address, _)| can_move(**address)).map(|(_, count)| count).sum();
    let pinned = 1.0 - movable as f64 / sampled.samples.max(1) as f64;
    file.pinned = Some(file.share * pinned);
    file.malloc = file.share * malloc::share(&program, samples.into_iter());
    Ok(if pinned > 1.0 - LEAST_SHARE { Choice::Pinned } else { Choice::Chosen })
}

impl Ranking {
    /// The shares alone, with no file chosen.
    pub(crate) fn of_shares(survey: &Survey) -> Self {
        let ranked = |file: &SampledFile| RankedFile::new(file.path.clone(), survey.share(file.samples));
        let in_files = survey.files.iter().map(|file| file.samples).sum();
        Self {
            basis: Basis::Samples(survey.samples),
            files: survey.files.iter().map(ranked).collect(),
            kernel: survey.share(survey.kernel_samples),
            elsewhere: survey.share(survey.samples.saturating_sub(in_files)),
        }
    }

    /// Shares the time outside the kernel out by the instructions that each file ran, and chooses those that matter.
    pub(crate) fn of_counts(counted: &[(&Path, &Program<'_>, &Profile)], usage: Usage) -> Self {
        let kernel = usage.kernel.as_secs_f64() / usage.total().as_secs_f64().max(f64::MIN_POSITIVE);
        let all = counted.iter().map(|(.., profile)| instructions(profile)).sum::<f64>().max(1.0);
        let mut files = Vec::new();
        for (path, program, profile) in counted {
            let part = instructions(profile) / all;
            let mut file = RankedFile::new(path.into(), part * (1.0 - kernel));
            file.count_malloc(program, profile);
            if part >= LEAST_SHARE {
                file.choice = Choice::Chosen;
            }
            files.push(file);
        }
        files.sort_by(|one, other| other.share.total_cmp(&one.share));
        Self { basis: Basis::Instructions, files, kernel, elsewhere: 0.0 }
    }

    /// The files that are to be tuned, the largest share first.
    pub fn chosen(&self) -> Vec<PathBuf> {
        self.files.iter().filter(|file| file.choice == Choice::Chosen).map(|file| file.path.clone()).collect()
    }

    /// The share of pinned code, in the files that were looked into.
    pub fn pinned(&self) -> Option<f64> {
        self.files.iter().filter_map(|file| file.pinned).reduce(|sum, share| sum + share)
    }

    /// The share of `malloc` and its kin.
    pub fn malloc(&self) -> f64 {
        self.files.iter().fold(0.0, |sum, file| sum + file.malloc)
    }

    /// That share, if it is so large that another allocator is worth a try.
    pub fn much_malloc(&self) -> Option<f64> {
        Some(self.malloc()).filter(|&share| share >= MUCH_MALLOC && self.is_telling())
    }

    /// Where the time went instead, if the `named` files hold little of it.
    pub fn overshadowed(&self, named: &[&Path]) -> Option<Overshadowed> {
        let named: Vec<_> = named.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let own = self.files.iter().filter(|file| named.contains(&file.path));
        self.beside(own.fold(0.0, |sum, file| sum + file.share))
    }

    /// The same for whatever holds this `share`.
    fn beside(&self, share: f64) -> Option<Overshadowed> {
        let larger = self.files.iter().filter(|file| file.share > share.max(LEAST_SHARE)).take(RIVALS);
        let rivals: Vec<_> = larger.map(|file| (file.path.clone(), Some(file.share))).collect();
        let is_little =
            share < LITTLE * (1.0 - self.kernel) && (!rivals.is_empty() || self.elsewhere > share);
        (is_little && self.is_telling()).then_some(Overshadowed { share: Some(share), rivals })
    }

    fn is_telling(&self) -> bool {
        !matches!(self.basis, Basis::Samples(..TELLING_SAMPLES))
    }
}

impl RankedFile {
    pub(crate) fn new(path: PathBuf, share: f64) -> Self {
        Self { path, share, pinned: None, malloc: 0.0, choice: Choice::TooLittle }
    }

    /// Finds the part of `malloc` by the instructions that ran.
    pub(crate) fn count_malloc(&mut self, program: &Program<'_>, profile: &Profile) {
        let weights =
            profile.functions.iter().map(|function| (function.address, function.executed_instructions()));
        self.malloc = self.share * malloc::share(program, weights);
    }

    /// Finds the part of `malloc` by the file's samples, if it has an allocator.
    pub(crate) fn sample_malloc(&mut self, sampled: &SampledFile) {
        let is_worth_reading = self.share >= MUCH_MALLOC && sampled.is_at(&self.path);
        let Some(input) = is_worth_reading.then(|| Input::open(&self.path).ok()).flatten() else { return };
        if let Ok(binary) = input.parse()
            && malloc::is_defined_in(&binary)
        {
            self.malloc = self.share
                * malloc::share(&Program::scan(&binary), sampled.events(&binary).samples.into_iter());
        }
    }
}

/// Where the time went, if the profile that has `matched` a binary shows that this held little of it.
pub(crate) fn overshadowed_in(matched: &Match, binary: &Path) -> Option<Overshadowed> {
    let path = matched.path.as_ref()?;
    if !is_perf_data(path).ok()? {
        return Overshadowed::read(path);
    }
    let spread = (matched.share < LITTLE).then(|| perf::spread(path))??;
    let share = |samples: u64| samples as f64 / (spread.samples + spread.kernel_samples).max(1) as f64;
    let in_files: u64 = spread.files.iter().map(|(_, samples)| samples).sum();
    let ranking = Ranking {
        basis: Basis::Samples(spread.samples),
        files: spread
            .files
            .iter()
            .map(|(path, samples)| RankedFile::new(path.clone(), share(*samples)))
            .collect(),
        kernel: share(spread.kernel_samples),
        elsewhere: share(spread.samples - in_files),
    };
    // It may have been recorded on another machine, and under another name.
    let own = ranking.files.iter().find(|file| file.path.file_name() == binary.file_name());
    ranking.beside(own.map_or(matched.share, |file| file.share))
}

pub(crate) fn instructions(profile: &Profile) -> f64 {
    profile.functions.iter().map(|function| function.executed_instructions() as f64).sum()
}
