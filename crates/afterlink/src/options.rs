//! What a caller asks of each step, and what it hears while the step runs.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use crate::{Error, RewriteOptions, SampleOptions, training};

/// The arguments of [`tune`](crate::tune).
#[derive(Clone, Debug, Default)]
pub struct TuneOptions {
    /// The executable or shared library to optimize.
    pub binary: PathBuf,
    /// Where the optimized file goes.
    pub output: PathBuf,
    /// The training program and its arguments.
    ///
    /// Each `{}`, also inside an argument, stands for the instrumented copy. With no `{}`, the command
    /// runs in a private mount namespace where the copy lies at `binary`'s own path.
    pub command: Vec<OsString>,
    /// Whether what the command prints goes to standard error, which keeps standard output clean.
    pub command_output_to_stderr: bool,
    /// With this, nothing is instrumented: the command runs the binary itself, and is sampled.
    pub sample: Option<SampleOptions>,
    /// Where to keep the profile, for later calls of [`optimize`](crate::optimize).
    pub save_profile: Option<PathBuf>,
    /// What to optimize. Skipped functions are also left out of the instrumented copy.
    pub rewrite: RewriteOptions,
}

impl TuneOptions {
    /// The training command with the original for `{}`. If this succeeds where training
    /// [failed](crate::Error::TrainingFailed), the instrumented copy is at fault.
    pub fn untouched_command(&self) -> Result<Vec<OsString>, Error> {
        training::with_original(&self.command, &self.binary)
    }
}

/// The arguments of [`instrument`](crate::instrument).
#[derive(Clone, Debug, Default)]
pub struct InstrumentOptions {
    /// The executable or shared library to instrument.
    pub binary: PathBuf,
    /// Where the instrumented copy goes.
    pub output: PathBuf,
    /// The live profile to create. Every run of the copy adds to it.
    pub profile: PathBuf,
    /// What to instrument.
    pub rewrite: RewriteOptions,
}

/// The arguments of [`optimize`](crate::optimize).
#[derive(Clone, Debug, Default)]
pub struct OptimizeOptions {
    /// The original file, not its instrumented copy.
    pub binary: PathBuf,
    /// Where the optimized file goes.
    pub output: PathBuf,
    /// Profiles in any format. Their counts are added up. Those in afterlink's own formats may be of another
    /// build, and are then matched by content.
    pub profiles: Vec<PathBuf>,
    /// The file that perf.data and BOLT's formats speak of, if it is not `binary`: an optimized copy of it, its
    /// unstripped twin, or another build.
    pub recorded_on: Option<PathBuf>,
    /// What to optimize.
    pub rewrite: RewriteOptions,
}

/// The arguments of [`stress`](crate::stress).
#[derive(Clone, Debug, Default)]
pub struct StressOptions {
    /// The executable or shared library to shuffle.
    pub binary: PathBuf,
    /// Where the shuffled file goes.
    pub output: PathBuf,
    /// Chooses the order of the blocks.
    pub seed: u64,
    /// What to move.
    pub rewrite: RewriteOptions,
}

/// The work that is about to start, as told to a progress callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Finding the input's functions and references.
    Scanning,
    /// Building the copy that counts.
    Instrumenting,
    /// Running the training command, which may use the terminal until the next stage.
    Training,
    /// Sampling a command, which may use the terminal until the next stage, or a process.
    Recording,
    /// Reading and merging profiles.
    ReadingProfile,
    /// Building the optimized file.
    Optimizing,
    /// Building the file with its blocks in random order.
    Shuffling,
    /// Comparing a rewritten file with its input.
    Checking,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Scanning => "Scanning",
            Self::Instrumenting => "Instrumenting",
            Self::Training => "Training",
            Self::Recording => "Recording",
            Self::ReadingProfile => "Reading the profile",
            Self::Optimizing => "Optimizing",
            Self::Shuffling => "Shuffling",
            Self::Checking => "Checking",
        })
    }
}
