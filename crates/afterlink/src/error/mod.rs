//! Why a step failed. Each message is complete: it holds its cause and, where there is one, the remedy.

pub(crate) mod cfg;
pub(crate) mod deploy;
mod skip;

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

pub use self::skip::Skip;
use self::skip::list_skips;
use crate::Fault;

/// Why a step failed. Its output path is as it was before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input could not be opened or read.
    #[error("cannot read {path}: {cause}")]
    Read {
        /// The input.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An output or a temporary file could not be written.
    #[error("cannot write {path}: {cause}")]
    Write {
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The debug file that was named cannot be used.
    #[error(transparent)]
    DebugFile(#[from] afterlink_debug::Error),
    /// The path names a directory, a device, a pipe or a socket.
    #[error("{0} is not a regular file; give the path of a file")]
    NotRegularFile(PathBuf),
    /// The path of an output is a link that another user has made, in a directory that all can write to.
    #[error("{0} is another user's symbolic link; remove it or choose another path")]
    PlantedLink(PathBuf),
    /// The place for several outputs is not a directory.
    #[error("{0} is not a directory; with several files to tune, give a directory for the results")]
    NotDirectory(PathBuf),
    /// Two inputs are one file.
    #[error("{0} and {1} are the same file; list it once")]
    ListedTwice(PathBuf, PathBuf),
    /// Writing an output would destroy another file of the same step.
    #[error("{path} is the same file as the {role} {other}; choose another path")]
    SameFile {
        /// The file that was to be written.
        path: PathBuf,
        /// What the other file is to the step.
        role: &'static str,
        /// The other file.
        other: PathBuf,
    },
    /// The input is not an ELF file that afterlink can work on.
    #[error("{path}: {cause}")]
    Binary {
        /// The input.
        path: PathBuf,
        /// What is wrong with it.
        cause: afterlink_elf::Error,
    },
    /// The input's code has been left out, as by `objcopy --only-keep-debug`.
    #[error("{0} holds only debug information; give the program or library that it describes")]
    OnlyDebugInfo(PathBuf),
    /// The second file given to [`verify`](crate::verify) has no address map.
    #[error(
        "{0} has no address map, so it is not as afterlink wrote it; give the original first, and the output second"
    )]
    NotAnOutput(PathBuf),
    /// The input was written to while the training command ran.
    #[error("{0} changed during training; finish building it first, or tune a copy")]
    InputChanged(PathBuf),
    /// The rewriter could not make an output, for instance because nothing can move.
    #[error("{path}: {cause}")]
    Rewrite {
        /// The input.
        path: PathBuf,
        /// What the rewriter said.
        cause: afterlink_rewrite::Error,
    },
    /// A profile could not be read, created or reset.
    #[error(transparent)]
    Profile(#[from] afterlink_profile::Error),
    /// No profile holds a count.
    #[error("the profile is empty; run the instrumented copy on a typical workload first")]
    EmptyProfile,
    /// A profile that training should have created is missing.
    #[error("there is no profile {0}; run the instrumented program first, with that directory in place")]
    NoProfile(PathBuf),
    /// Profiles to be merged with no binary are partly afterlink's and partly BOLT's.
    #[error(
        "{own} is in afterlink's format and {text} in BOLT's; remove the older, \
         or add them up with `afterlink profile merge --binary`"
    )]
    MixedProfiles {
        /// One of afterlink's.
        own: PathBuf,
        /// One of BOLT's.
        text: PathBuf,
    },
    /// Something other than a link to afterlink has the name of one of BOLT's tools.
    #[error("{0} exists and is no link to afterlink; choose another directory, and put that first on PATH")]
    NameTaken(PathBuf),
    /// Almost nothing of a profile applies to the binary.
    #[error(
        "only {:.1}% of {profile} matches {binary}, so it seems to be a profile of another program; \
         train again, or name the file that was profiled with --recorded-on",
        share * 100.0
    )]
    PoorMatch {
        /// The profile.
        profile: PathBuf,
        /// The file that it was matched to.
        binary: PathBuf,
        /// The share that matched, from 0 to 1.
        share: f64,
    },
    /// What was asked cannot be done with profiles alone.
    #[error("{0} takes the program that was profiled; name it with --binary")]
    NeedsBinary(&'static str),
    /// Sampling failed or is forbidden.
    #[error(transparent)]
    Sample(#[from] afterlink_sample::Error),
    /// perf.data is damaged, or has no samples of the binary.
    #[error("{0} (if an optimized copy or another build was profiled, name it with --recorded-on)")]
    PerfData(afterlink_sample::Error),
    /// No sample fell in the binary.
    #[error(
        "none of the {samples} samples was in {binary}; \
         check that this very file is what runs, and record a longer run"
    )]
    NeverSampled {
        /// The binary.
        binary: PathBuf,
        /// How many samples were taken.
        samples: u64,
    },
    /// The samples would not improve on the compiler's layout.
    #[error(
        "the profile has too few samples to improve on the compiler's layout; \
         record a longer run, or train with counters"
    )]
    TooFewSamples,
    /// The training command is empty.
    #[error("there is no training command; give one that runs the binary on a typical workload")]
    NoCommand,
    /// The training command could not be started or waited for.
    #[error("cannot run the training command {program}: {cause}")]
    Launch {
        /// The command's first word.
        program: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused the namespace that a command with no `{}` needs.
    #[error(
        "cannot make a private mount namespace for the training command: {0}; \
         write {{}} in the command where the binary goes, or add --in-place"
    )]
    Namespace(io::Error),
    /// The training command ended with an error or by a signal, when it had instrumented copies to run.
    #[error(
        "the training command failed ({0}); either it fails with the original binary too, \
         or afterlink's instrumented copy is at fault"
    )]
    TrainingFailed(ExitStatus),
    /// A command that was only sampled ended with an error or by a signal.
    #[error("the training command failed ({0}); it ran the original binary, and must succeed with that")]
    SampledCommandFailed(ExitStatus),
    /// The training command succeeded but executed nothing of the binary.
    #[error(
        "the training command never ran {0}; write {{}} in the command where the binary goes, \
         or add --in-place if something else, such as systemd, starts it"
    )]
    NeverRan(PathBuf),
    /// Every one of several files was skipped.
    #[error(
        "none of the files could be tuned; list those that the training command runs{}",
        list_skips(.0)
    )]
    AllSkipped(Vec<(PathBuf, Skip)>),
    /// No file that was sampled can have a profile.
    #[error("none of the {samples} samples was in a file that can be tuned; record a longer run, under load")]
    NothingSampled {
        /// How many samples were taken.
        samples: u64,
    },
    /// Every one of several files had too few samples.
    #[error("none of the files has a profile{}", list_skips(.0))]
    NoneRecorded(Vec<(PathBuf, Skip)>),
    /// No file is named, and yet the command has `{}`.
    #[error("no file is named that {{}} could stand for; write the program's own path in the command")]
    PlaceholderForNothing,
    /// No file that the command ran can be tuned. The text lists those that were refused.
    #[error(
        "the command spent its time in no file that can be tuned; it must start the program itself, \
         and give it a typical load{0}"
    )]
    NothingFound(String),
    /// The second run did far less than the first, or left out the file that mattered most.
    #[error(
        "the command did not repeat its work; it runs once to find the files and once to train them, \
         so make it start afresh, as `make -B` does, or add --sample"
    )]
    NotRepeated,
    /// A tuned directory could not be read, or its files could not be put in place.
    #[error(transparent)]
    Deploy(#[from] deploy::Error),
    /// The library that was named as an allocator cannot be one.
    #[error("cannot use {library} as the allocator: {why}")]
    UnfitAllocator {
        /// The library.
        library: PathBuf,
        /// What is wrong with it.
        why: &'static str,
    },
    /// A file's control flow could not be shown.
    #[error(transparent)]
    Cfg(#[from] cfg::Error),
    /// The checker refused what the rewriter made. This is a bug in afterlink.
    #[error(
        "the rewritten {path} failed its check, so it was not written; \
         this is a bug in afterlink, please report it{}",
        list(faults)
    )]
    Unsound {
        /// The input.
        path: PathBuf,
        /// What the checker found.
        faults: Vec<Fault>,
    },
    /// What the rewriter made is not a valid ELF file. This is a bug in afterlink.
    #[error(
        "the rewritten {path} is malformed, so it was not written; \
         this is a bug in afterlink, please report it\n  {cause}"
    )]
    Malformed {
        /// The input.
        path: PathBuf,
        /// What is wrong with the output.
        cause: afterlink_elf::Error,
    },
    /// [`verify`](crate::verify) found differences.
    #[error("{output} is not a faithful rewrite of {input}{}", list(faults))]
    Mismatch {
        /// The original file.
        input: PathBuf,
        /// The rewritten file.
        output: PathBuf,
        /// What the checker found.
        faults: Vec<Fault>,
    },
    /// [`supervise_process`](crate::supervise_process) failed.
    #[error("cannot take charge of signals and child processes: {0}")]
    Supervise(io::Error),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }
}

/// The first faults, one to a line.
fn list(faults: &[Fault]) -> String {
    const SHOWN: usize = 10;
    let mut text = String::new();
    for fault in faults.iter().take(SHOWN) {
        let _ = write!(text, "\n  {fault}");
    }
    if faults.len() > SHOWN {
        let _ = write!(text, "\n  and {} more", faults.len() - SHOWN);
    }
    text
}
