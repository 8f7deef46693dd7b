//! The `afterlink` command: arguments in, one call of the library, a report out.

mod arguments;
mod bolt;
mod cfg;
mod json;
mod profile;
mod progress;
mod reply;
mod report;
mod text;
mod timings;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use afterlink::{
    Error, InstrumentOptions, OptimizeOptions, RecordOptions, StressOptions, Subject, TuneOptions,
};
use clap::Parser;

use arguments::{Arguments, Command};
use progress::Progress;
use reply::Reply;

/// Rewriting makes millions of small allocations on all threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = bolt::run_if_called_as_tool() {
        return status;
    }
    let arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    if arguments.timings {
        timings::enable();
    }
    let result = run(&arguments);
    timings::print();
    let reply = match result {
        Ok(Some(reply)) => reply,
        Ok(None) => return ExitCode::SUCCESS,
        Err(error) => return fail(&error.to_string(), arguments.json),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let printed =
        if arguments.json { writeln!(out, "{}", json::reply(&reply)) } else { text::reply(&mut out, &reply) };
    match printed.and_then(|()| out.flush()) {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(&format!("cannot print the report: {error}"), false)
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Returns no reply for a command that prints as it goes.
fn run(arguments: &Arguments) -> Result<Option<Reply<'_>>, Error> {
    afterlink::supervise_process()?;
    let display = Progress::new();
    let progress = |stage| display.show(stage);
    let reply = match &arguments.command {
        Command::Tune { rewrite, others, save_profile, sample, command, sampling } => {
            let options = TuneOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                command: command.clone(),
                command_output_to_stderr: arguments.json,
                sample: sample.then(|| sampling.options()),
                save_profile: save_profile.clone(),
                rewrite: rewrite.options(),
            };
            Ok(if others.is_empty() {
                Reply::rewritten(rewrite, afterlink::tune(&options, progress)?)
            } else {
                Reply::several(rewrite, afterlink::tune_together(&options, others, progress)?)
            })
        }
        Command::Record { binary, output, pid, duration, command, sampling } => {
            let subject = match *pid {
                Some(pid) => Subject::Process { pid, duration: *duration },
                None => Subject::Command { words: command.clone(), output_to_stderr: arguments.json },
            };
            let (binary, sampling) = (binary.clone(), sampling.options());
            let options = RecordOptions { binary, output: output.clone(), subject, sampling };
            Ok(Reply::Recorded { output, recorded: afterlink::record(&options, progress)? })
        }
        Command::Instrument { rewrite, profile } => {
            let options = InstrumentOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                profile: profile.clone(),
                rewrite: rewrite.options(),
            };
            Ok(Reply::rewritten(rewrite, afterlink::instrument(&options, progress)?))
        }
        Command::Optimize { rewrite, profiles, recorded_on } => {
            let options = OptimizeOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                profiles: profiles.clone(),
                recorded_on: recorded_on.clone(),
                rewrite: rewrite.options(),
            };
            Ok(Reply::rewritten(rewrite, afterlink::optimize(&options, progress)?))
        }
        Command::Stress { rewrite, seed } => {
            let options = StressOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                seed: *seed,
                rewrite: rewrite.options(),
            };
            Ok(Reply::rewritten(rewrite, afterlink::stress(&options, progress)?))
        }
        Command::Verify { binary, output } => {
            progress(afterlink::Stage::Checking);
            Ok(Reply::Verified { output, report: afterlink::verify(binary, output)? })
        }
        Command::Cfg(wanted) => return cfg::print(wanted, arguments.json).map(|()| None),
        Command::Report(command) => return report::run(command, arguments.json, &progress).map(|()| None),
        Command::Profile(command) => profile::run(command).map(Reply::Profile),
    };
    reply.map(Some)
}

fn fail(message: &str, json: bool) -> ExitCode {
    // There is nowhere left to report a failure to print.
    if json {
        let _ = writeln!(io::stdout(), "{}", json::error(message));
    }
    let lines: Vec<String> = message.lines().map(text::printable).collect();
    let _ = writeln!(io::stderr(), "afterlink: {}", lines.join("\n"));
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
