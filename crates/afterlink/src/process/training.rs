//! Running a training command, which keeps the terminal and must succeed.

use std::ffi::OsString;
use std::io;
use std::panic::resume_unwind;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::thread;

use super::child::{Ended, Leftovers};
use super::command::Connect;
use super::replay::Replay;
use super::workspace::Workspace;
use super::{command, diagnose};
use crate::Error;

/// How a training command's standard streams differ from ours.
pub(crate) struct Streams<'a> {
    pub output_to_stderr: bool,
    /// What a command that runs more than once reads each time.
    pub stdin: Option<&'a Replay>,
}

/// Runs the command of `workspace` on its instrumented copies, and returns how many processes it left behind.
pub(crate) fn run(workspace: &Workspace, streams: &Streams<'_>) -> Result<usize, Error> {
    let _span = tracing::info_span!("train").entered();
    let ended = workspace.with_copies(|| streams.serve(|connect| workspace.launch(connect, Leftovers::Stop)));
    // Outputs are yet to be written, and must not be mistaken for what the command has replaced.
    workspace.write_back();
    require_success(ended??, Error::TrainingFailed)
}

/// Runs `words` with `binary` itself for `{}`, and returns how many processes they left behind.
pub(crate) fn run_untouched(
    binary: &Path,
    words: &[OsString],
    output_to_stderr: bool,
) -> Result<usize, Error> {
    run_original(binary, words, &Streams { output_to_stderr, stdin: None })
}

/// The same, with any `streams`.
pub(crate) fn run_original(binary: &Path, words: &[OsString], streams: &Streams<'_>) -> Result<usize, Error> {
    let _span = tracing::info_span!("train").entered();
    let program = words.first().ok_or(Error::NoCommand)?;
    diagnose::require_entry(program, binary)?;
    let words = command::with_original(words, binary)?;
    let ended = streams.serve(|connect| command::run(&mut command::build(&words, connect)?, Leftovers::Stop));
    require_success(ended.map_err(|error| diagnose::explain(program, error))?, Error::SampledCommandFailed)
}

impl Streams<'_> {
    /// Calls `launch` with what connects a command, and feeds that command meanwhile.
    fn serve(&self, launch: impl FnOnce(&Connect<'_>) -> Result<Ended, Error>) -> Result<Ended, Error> {
        let failed = Error::reading("/dev/stdin".as_ref());
        let (stdin, feed) = self.stdin.map(Replay::open).transpose().map_err(&failed)?.unzip();
        let connect = move |command: &mut Command| {
            if self.output_to_stderr {
                command.stdout(io::stderr());
            }
            if let Some(stdin) = &stdin {
                command.stdin(stdin.try_clone()?);
            }
            Ok(())
        };
        thread::scope(|scope| {
            let feeder = feed.flatten().map(|feed| scope.spawn(feed));
            let ended = launch(&connect);
            // The feeder ends when nobody can read any more.
            drop(connect);
            let fed = feeder.map(|feeder| feeder.join().unwrap_or_else(|panic| resume_unwind(panic)));
            fed.transpose().map_err(failed).and(ended)
        })
    }
}

fn require_success(ended: Ended, failure: fn(ExitStatus) -> Error) -> Result<usize, Error> {
    if ended.status.success() { Ok(ended.stopped) } else { Err(failure(ended.status)) }
}
