//! How a command's report and its failure reach the user.

pub mod json;
pub mod progress;
pub mod ranking;
mod rewritten;
pub mod text;
pub mod timings;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use serde_json::Value;

pub use self::rewritten::Rewritten;

/// The exit status of a command that has printed its report, or a failure that is yet to be printed.
pub type Status = Result<ExitCode, Box<dyn std::error::Error>>;

/// What a successful command has to say.
pub trait CommandOutput {
    fn text(&self, out: &mut impl Write) -> io::Result<()>;
    fn json(&self) -> Value;
}

pub fn show(output: &impl CommandOutput, as_json: bool) -> Status {
    print(|out| if as_json { writeln!(out, "{}", output.json()) } else { output.text(out) })
}

/// Prints what `write` writes on standard output.
pub fn print(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> Status {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print the report: {error}").into())
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Prints a failure on standard error.
pub fn complain(message: &str) {
    let lines: Vec<String> = message.lines().map(text::printable).collect();
    // There is nowhere left to report a failure to print.
    let _ = writeln!(io::stderr(), "afterlink: {}", lines.join("\n"));
}
