//! How a command's report and its failure reach the user.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use crate::reply::Reply;
use crate::{json, text};

/// The exit status of a command that has printed its report, or a failure that is yet to be printed.
pub type Status = Result<ExitCode, Box<dyn std::error::Error>>;

/// Prints a successful command's reply.
pub fn reply(reply: &Reply<'_>, as_json: bool) -> Status {
    print(|out| if as_json { writeln!(out, "{}", json::reply(reply)) } else { text::reply(out, reply) })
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
