//! Running a training command, which keeps the terminal and must succeed.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

use super::child::Ended;
use super::workspace::Workspace;
use super::{command, diagnose};
use crate::Error;

/// Runs the command of `workspace` on its instrumented copies, and returns how many processes it left behind.
pub(crate) fn run(workspace: &Workspace, output_to_stderr: bool) -> Result<usize, Error> {
    let _span = tracing::info_span!("train").entered();
    let ended = workspace.launch(&keep_terminal(output_to_stderr));
    // Outputs are yet to be written, and must not be mistaken for what the command has replaced.
    workspace.write_back();
    require_success(ended?, Error::TrainingFailed)
}

/// Runs `words` with `binary` itself for `{}`, and returns how many processes they left behind.
pub(crate) fn run_untouched(
    binary: &Path,
    words: &[OsString],
    output_to_stderr: bool,
) -> Result<usize, Error> {
    let _span = tracing::info_span!("train").entered();
    let program = words.first().ok_or(Error::NoCommand)?;
    diagnose::require_entry(program, binary)?;
    let words = command::with_original(words, binary)?;
    let ended = command::run(&mut command::build(&words, &keep_terminal(output_to_stderr))?);
    require_success(ended.map_err(|error| diagnose::explain(program, error))?, Error::SampledCommandFailed)
}

fn keep_terminal(output_to_stderr: bool) -> impl Fn(&mut Command) -> io::Result<()> {
    move |command| {
        if output_to_stderr {
            command.stdout(io::stderr());
        }
        Ok(())
    }
}

fn require_success(ended: Ended, failure: fn(ExitStatus) -> Error) -> Result<usize, Error> {
    if ended.status.success() { Ok(ended.stopped) } else { Err(failure(ended.status)) }
}
