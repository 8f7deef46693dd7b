//! The `compare` command, and the part of it that `tune --measure` shares.

mod json;
mod text;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use afterlink::compare::{Comparison, Error, Files, Options, Stop, compare};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::Value;

use crate::flags::{percentage, seconds};
use crate::output::{self, Status};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
const DIFFERENT: &str = "the files behave differently; if only timings or addresses in the output differ, \
    add --ignore-output; if afterlink made the second file, bisect with --max-functions and report this bug";

#[derive(Subcommand)]
pub enum Command {
    /// Time a binary beside its optimized copy, and check that exit status and output agree
    #[command(after_help = "Examples:\n  \
        afterlink compare ./app app.fast -- {} --input other.dat\n  \
        afterlink compare lib/libcore.so libcore.fast.so --budget 120 -- ./benchmark")]
    Compare {
        /// The original executable or shared library. Both files run under its name
        binary: PathBuf,
        /// What afterlink made of it, or any other replacement
        #[arg(value_name = "OUT")]
        output: PathBuf,
        /// The command to time. `{}` stands for either file. With no `{}`, the command sees each in turn at
        /// BINARY's own path
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
        #[command(flatten)]
        measuring: Measuring,
    },
}

/// How to compare.
#[derive(Args)]
#[command(next_help_heading = "Measuring")]
pub struct Measuring {
    /// Start no more runs after this time [default: 30, and up to 300 for a slow or noisy command]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// Stop once the speed-up is known to within this percentage
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value_t = Options::default().precision * 100.0)]
    precision: f64,
    /// Compare only the exit status, for a command that prints timings or addresses
    #[arg(long)]
    ignore_output: bool,
}

impl Measuring {
    /// Compares, with the state so far on the terminal.
    pub fn measure(&self, files: Vec<Files>, command: &[OsString]) -> Result<Comparison, Error> {
        let options = Options {
            files,
            command: command.to_vec(),
            budget: self.budget,
            precision: self.precision / 100.0,
            ignore_output: self.ignore_output,
            replay_stdin: true,
        };
        // It turns only between runs, since drawing would take a processor from the command.
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.set_message("Measuring: warming up");
        compare(&options, |so_far| spinner.set_message(text::progress(so_far)))
    }
}

pub fn run(Command::Compare { binary, output, command, measuring }: &Command, json: bool) -> Status {
    let files = Files { original: binary.clone(), optimized: output.clone() };
    report(&measuring.measure(vec![files], command), output, json, |comparison| comparison)
}

/// Prints how `output`, a file or a directory, fared. `embed` makes the whole JSON report from the
/// comparison's part, which is null if there is none.
pub fn report(
    result: &Result<Comparison, Error>,
    output: &Path,
    json: bool,
    embed: impl FnOnce(Value) -> Value,
) -> Status {
    let failure = match result {
        Ok(comparison) => comparison.behaviour.differs().then(|| DIFFERENT.to_owned()),
        Err(error) => Some(error.to_string()),
    };
    if json {
        let mut report = embed(result.as_ref().map_or(Value::Null, json::comparison));
        if let Some(message) = &failure {
            report["error"] = message.as_str().into();
        }
        output::print(|out| writeln!(out, "{report}"))?;
    } else if let Ok(comparison) = result {
        output::print(|out| text::comparison(out, comparison, output))?;
    }
    if let Some(message) = &failure {
        output::complain(message);
    }
    Ok(match result {
        Err(Error::Interrupted) => INTERRUPTED.into(),
        _ if failure.is_some() => ExitCode::FAILURE,
        Ok(Comparison { stop: Some(Stop::Interrupt), .. }) => INTERRUPTED.into(),
        _ => ExitCode::SUCCESS,
    })
}
