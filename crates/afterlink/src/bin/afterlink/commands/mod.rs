//! The commands: for each, its arguments and help text, one call of the library, and its report.

mod cargo;
mod cfg;
mod compare;
mod deploy;
mod info;
mod install;
mod instrument;
mod optimize;
mod profile;
mod record;
mod report;
mod stress;
mod tune;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::{self, Status};

/// Makes x86-64 and AArch64 Linux programs faster by laying out their code as a profile suggests.
///
/// It works on finished executables and shared libraries, stripped ones included. Start with `tune`.
#[derive(Parser)]
#[command(name = "afterlink", version)]
#[command(after_help = "Examples:\n  \
    afterlink tune -o tuned -- ./start-and-load-test\n  \
    afterlink run tuned -- ./start\n  \
    afterlink tune ./app -o app.fast -- {} --input typical.dat\n  \
    cargo afterlink -- {} --input typical.dat\n  \
    afterlink help tune\n\n\
    The exit status is 0 on success, 1 on failure and 2 for a usage error.")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true, help_heading = "Reporting")]
    pub json: bool,
    /// Print how long each phase took, on standard error
    #[arg(long, global = true, help_heading = "Reporting")]
    pub timings: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Find the files that matter, instrument, train, optimize and check, all in one
    Tune(Box<tune::Arguments>),
    #[command(flatten)]
    Deploy(deploy::Command),
    /// Build a Cargo project and tune the result. `cargo afterlink` is the same
    Cargo(Box<cargo::Cargo>),
    #[command(flatten)]
    Compare(compare::Command),
    /// Write a profile by sampling the untouched binary. Ctrl-C ends the recording and keeps it
    Record(record::Arguments),
    /// Write a copy that counts what it executes
    Instrument(instrument::Arguments),
    /// Write an optimized copy, guided by profiles
    Optimize(optimize::Arguments),
    /// Check that a rewritten file means the same as its input
    Verify(verify::Arguments),
    /// Write a copy with all movable code in random order, to test afterlink on a program
    Stress(stress::Arguments),
    /// Show the blocks, edges, loops and frequencies of functions, from an ELF file or LLVM IR text
    Cfg(cfg::Arguments),
    #[command(flatten)]
    Report(report::Command),
    /// Show, merge, convert and compare profiles
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  \
        afterlink profile show app.profile\n  \
        afterlink profile merge host-*.profile -o fleet.profile")]
    Profile(profile::Command),
    #[command(flatten)]
    Install(install::Command),
}

pub fn run(arguments: &mut Arguments) -> Status {
    // A daemon that the build starts, such as a compiler cache, is not to be stopped with the training command.
    if let Command::Cargo(cargo) = &mut arguments.command {
        cargo.build()?;
    }
    // `run` becomes its command, which must find signals and children as any program does.
    if !matches!(arguments.command, Command::Deploy(deploy::Command::Run { .. })) {
        afterlink::supervise_process()?;
    }
    let json = arguments.json;
    match &arguments.command {
        Command::Tune(arguments) => tune::run(arguments, json),
        Command::Deploy(command) => deploy::run(command, json),
        Command::Cargo(cargo) => cargo.tune(json),
        Command::Compare(command) => compare::run(command, json),
        Command::Record(arguments) => record::run(arguments, json),
        Command::Instrument(arguments) => instrument::run(arguments, json),
        Command::Optimize(arguments) => optimize::run(arguments, json),
        Command::Verify(arguments) => verify::run(arguments, json),
        Command::Stress(arguments) => stress::run(arguments, json),
        Command::Cfg(arguments) => {
            cfg::print(arguments, json)?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Report(command) => report::run(command, json),
        Command::Profile(command) => output::show(&profile::run(command)?, json),
        Command::Install(command) => install::run(command, Arguments::command(), json),
    }
}
