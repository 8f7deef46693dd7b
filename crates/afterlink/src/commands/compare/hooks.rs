//! The untimed commands around each run, which start and stop a server.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Seek;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;
use super::capture::Capture;
use crate::process::child::Leftovers;
use crate::process::workspace::Workspace;

/// One of the two commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// [`Options::setup`](super::Options::setup).
    Setup,
    /// [`Options::teardown`](super::Options::teardown).
    Teardown,
}

impl fmt::Display for Hook {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Setup => "--setup",
            Self::Teardown => "--teardown",
        })
    }
}

/// The words that have a shell run `script`.
pub fn shell_command(script: &OsStr) -> Vec<OsString> {
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}

impl Hook {
    /// Runs `script` with the copies of `workspace`, the first of which is of `file`. What it starts is left running.
    pub(super) fn run(self, script: &OsStr, workspace: &Workspace, file: &Path) -> Result<(), Error> {
        // A server keeps these streams, and would block on a pipe that nobody reads.
        let mut log = tempfile::tempfile().map_err(Error::Streams)?;
        let connect = |command: &mut Command| {
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            Ok(())
        };
        let ended = workspace.launch_other(&shell_command(script), &connect, Leftovers::Spare);
        let status = ended.map_err(|error| Error::of_launch(error, file))?.status;
        if status.success() {
            return Ok(());
        }
        let output = log.rewind().and_then(|()| Capture::read(log)).map_err(Error::Streams)?.excerpt();
        Err(Error::HookFailed { hook: self, file: file.into(), status, output })
    }
}
