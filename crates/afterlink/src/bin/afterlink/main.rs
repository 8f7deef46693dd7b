//! The `afterlink` command: arguments in, one call of the library, a report out.

mod arguments;
mod bolt;
mod cargo;
mod cfg;
mod compare;
mod install;
mod json;
mod output;
mod profile;
mod progress;
mod reply;
mod report;
mod text;
mod timings;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use afterlink::{
    InstrumentOptions, OptimizeOptions, ProfileAccess, RecordOptions, RewriteOptions, StressOptions, Subject,
};
use clap::Parser;

use arguments::{Arguments, Command};
use output::Status;
use progress::Progress;
use reply::Reply;

/// Rewriting makes millions of small allocations on all threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if let Some(status) = bolt::run_if_called_as_tool() {
        return status;
    }
    let mut arguments = Arguments::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    if arguments.timings {
        timings::enable();
    }
    let result = run(&mut arguments);
    timings::print();
    result.unwrap_or_else(|error| fail(&error.to_string(), arguments.json))
}

fn run(arguments: &mut Arguments) -> Status {
    // A daemon that the build starts, such as a compiler cache, is not to be stopped with the training command.
    if let Command::Cargo(cargo) = &mut arguments.command {
        cargo.build()?;
    }
    afterlink::supervise_process()?;
    let display = Progress::new();
    let progress = |stage| display.show(stage);
    let reply = match &arguments.command {
        Command::Tune(wanted) => return tune::run(wanted, arguments.json),
        Command::Cargo(cargo) => return cargo.tune(arguments.json),
        Command::Install(command) => return install::run(command, arguments.json),
        Command::Compare(command) => return compare::run(command, arguments.json),
        Command::Record { binary, output, pid, duration, command, sampling } => {
            let subject = match *pid {
                Some(pid) => Subject::Process { pid, duration: *duration },
                None => Subject::Command { words: command.clone(), output_to_stderr: arguments.json },
            };
            let (binary, sampling) = (binary.clone(), sampling.options());
            let options = RecordOptions { binary, output: output.clone(), subject, sampling };
            Reply::Recorded { output, recorded: afterlink::record(&options, progress)? }
        }
        Command::Instrument { rewrite, profile, share_profile } => {
            let profile_access = if *share_profile { ProfileAccess::Shared } else { ProfileAccess::Private };
            let options = InstrumentOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                profile: profile.clone(),
                rewrite: RewriteOptions { profile_access, ..rewrite.options() },
            };
            Reply::rewritten(rewrite, afterlink::instrument(&options, progress)?)
        }
        Command::Optimize { rewrite, profiles: report::Profiles { profiles, recorded_on } } => {
            let options = OptimizeOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                profiles: profiles.clone(),
                recorded_on: recorded_on.clone(),
                rewrite: rewrite.options(),
            };
            Reply::rewritten(rewrite, afterlink::optimize(&options, progress)?)
        }
        Command::Stress { rewrite, seed } => {
            let options = StressOptions {
                binary: rewrite.binary.clone(),
                output: rewrite.output.clone(),
                seed: *seed,
                rewrite: rewrite.options(),
            };
            Reply::rewritten(rewrite, afterlink::stress(&options, progress)?)
        }
        Command::Verify { binary, output } => {
            progress(afterlink::Stage::Checking);
            Reply::Verified { output, report: afterlink::verify(binary, output)? }
        }
        Command::Cfg(wanted) => {
            cfg::print(wanted, arguments.json)?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Report(command) => return report::run(command, arguments.json),
        Command::Profile(command) => Reply::Profile(profile::run(command)?),
    };
    drop(display);
    output::reply(&reply, arguments.json)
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
