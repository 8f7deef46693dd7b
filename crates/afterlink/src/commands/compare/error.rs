//! Why there is no comparison. Sides that behave differently are a result, not an error.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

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
         write {{}} in the command where the binary goes"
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
