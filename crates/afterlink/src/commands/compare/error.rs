//! Why there is no comparison. Sides that behave differently are a result, not an error.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use super::Hook;

/// Why [`compare`](super::compare) could not measure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or copied.
    #[error(transparent)]
    File(#[from] crate::Error),
    /// There are no files, or there is no command.
    #[error("there is nothing to compare; give two files, and a command that runs the first")]
    NothingToCompare,
    /// A file was written to between two runs.
    #[error("{0} changed during the comparison; finish building it first, or compare a copy")]
    Changed(PathBuf),
    /// The command could not be started or waited for.
    #[error("cannot run the command with {file}: {}: {cause}", program.display())]
    Launch {
        /// The file whose turn it was.
        file: PathBuf,
        /// The command's first word.
        program: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused the namespace that a command with no `{}` needs.
    #[error(
        "cannot make a private mount namespace for the command: {0}; \
         write {{}} in the command where the binary goes, or add --in-place"
    )]
    Namespace(io::Error),
    /// The command ended with an error or by a signal, though nothing was optimized in it.
    #[error(
        "the command failed with the original {file} in run {run} ({status}); it must succeed every time, \
         so for a failure that is expected use sh -c 'COMMAND; echo $?'{stderr}"
    )]
    OriginalFailed {
        /// The original.
        file: PathBuf,
        /// Which run of the command this was, from 1.
        run: usize,
        /// How it ended.
        status: ExitStatus,
        /// The start of its standard error, each line indented after a line break.
        stderr: String,
    },
    /// The optimized side took so much longer than the original that it was stopped.
    #[error(
        "the command seems to hang with {file}: it was stopped after {waited:.1?}, and the original needs \
         {original:.1?}; a larger --budget waits longer"
    )]
    Hangs {
        /// The first optimized file.
        file: PathBuf,
        /// How long it was given.
        waited: Duration,
        /// The original's slowest run.
        original: Duration,
    },
    /// The command succeeded without opening any of the files.
    #[error(
        "the command never ran {file} in run {run}; write {{}} in the command where the binary goes, \
         and make it do the same work every time, as `make -B` does"
    )]
    NeverRan {
        /// The first original.
        file: PathBuf,
        /// Which run of the command this was, from 1.
        run: usize,
    },
    /// The set-up or the tear-down ended with an error or by a signal.
    #[error("the {hook} command failed with {file} ({status}); it must succeed every time{output}")]
    HookFailed {
        /// Which of the two.
        hook: Hook,
        /// The file whose turn it was.
        file: PathBuf,
        /// How it ended.
        status: ExitStatus,
        /// The start of what it printed, each line indented after a line break.
        output: String,
    },
    /// The metric's pattern cannot be compiled.
    #[error("the metric is no regular expression: {0}")]
    BadMetric(String),
    /// A run succeeded without printing the metric.
    #[error(
        "the command printed no figure above 0 for the metric `{pattern}` in run {run}; give the label that \
         stands beside the figure, or a regular expression whose first group is the figure{output}"
    )]
    NoFigure {
        /// The metric's pattern.
        pattern: String,
        /// Which run of the command this was, from 1.
        run: usize,
        /// The start of its standard output, each line indented after a line break.
        output: String,
    },
    /// The measure that is to give the verdict was not taken.
    #[error("cannot judge by {0}")]
    NoMeasure(&'static str),
    /// inotify, which tells whether the command runs the files, failed.
    #[error(
        "cannot watch whether the command runs the binary: {0}; check the limits in /proc/sys/fs/inotify"
    )]
    Watch(io::Error),
    /// The command's input or output could not be passed on.
    #[error("cannot pass on the command's input or output: {0}")]
    Streams(io::Error),
    /// A signal came before both sides had run.
    #[error("interrupted before both files had run")]
    Interrupted,
}

impl Error {
    /// Words an error that speaks of training, for a command that was to run with `file`.
    pub(super) fn of_launch(error: crate::Error, file: &Path) -> Self {
        match error {
            crate::Error::Launch { program, cause } => Self::Launch { file: file.into(), program, cause },
            crate::Error::Namespace(cause) => Self::Namespace(cause),
            other => other.into(),
        }
    }
}
