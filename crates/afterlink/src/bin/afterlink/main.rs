//! The `afterlink` command: arguments in, one call of the library, a report out.

mod allocator;
mod bolt;
mod commands;
mod flags;
mod output;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Arguments;
use crate::output::{json, timings};

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn main() -> ExitCode {
    if let Some(status) = bolt::run_if_called_as_tool() {
        return status;
    }
    let mut arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    if arguments.timings {
        timings::enable();
    }
    let result = commands::run(&mut arguments);
    timings::print();
    result.unwrap_or_else(|error| fail(&error.to_string(), arguments.json))
}

fn fail(message: &str, json: bool) -> ExitCode {
    // There is nowhere left to report a failure to print.
    if json {
        let _ = writeln!(io::stdout(), "{}", json::error(message));
    }
    output::complain(message);
    ExitCode::FAILURE
}

/// Prints help, the version or a usage error. `--json` is honoured although parsing failed.
fn exit_with_usage(error: &clap::Error) -> ! {
    let mut own_words = std::env::args_os().take_while(|word| word != "--");
    if error.use_stderr() && own_words.any(|word| word == "--json") {
        let _ = writeln!(io::stdout(), "{}", json::error(error.to_string().trim_end()));
    }
    error.exit()
}
