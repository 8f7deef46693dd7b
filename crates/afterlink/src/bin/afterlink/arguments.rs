//! The command line's grammar and help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use afterlink::{
    DebugInfo, Pass, RewriteOptions, SampleMethod, SampleOptions, Selection, Selector, TailDuplication,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

/// Makes x86-64 Linux programs faster by laying out their code as a profile suggests.
///
/// It works on finished executables and shared libraries, stripped ones included. Start with `tune`.
#[derive(Parser)]
#[command(name = "afterlink", version)]
#[command(after_help = "Examples:\n  \
    afterlink tune ./app -o app.fast -- {} --input typical.dat\n  \
    cargo afterlink -- {} --input typical.dat\n  \
    afterlink help tune\n\n\
    The exit status is 0 on success, 1 on failure and 2 for a usage error.")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true, help_heading = "Reporting")]
    pub json: bool,
    /// Print how long each phase took, on standard error
    #[arg(long, global = true, help_heading = "Reporting")]
    pub timings: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Instrument, train, optimize and check, all in one
    Tune(crate::tune::Arguments),
    /// Build a Cargo project and tune the result. `cargo afterlink` is the same
    Cargo(Box<crate::cargo::Cargo>),
    #[command(flatten)]
    Compare(crate::compare::Command),
    /// Write a profile by sampling the untouched binary. Ctrl-C ends the recording and keeps it
    #[command(after_help = "Examples:\n  \
        afterlink record ./app -o app.profile -- {} --input typical.dat\n  \
        afterlink record /usr/sbin/server -o server.profile --pid 4242 --duration 60")]
    Record {
        /// An x86-64 ELF executable or shared library. The profile of an optimized one is of its original
        binary: PathBuf,
        /// Where the profile goes
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// Sample this running process, with its threads and new children, instead of a command
        #[arg(long, conflicts_with = "command")]
        pid: Option<u32>,
        /// Stop sampling the process after this time
        #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "command")]
        duration: Option<Duration>,
        /// The command to sample. `{}` stands for BINARY
        #[arg(last = true, required_unless_present = "pid")]
        command: Vec<OsString>,
        #[command(flatten)]
        sampling: Sampling,
    },
    /// Write a copy that counts what it executes
    #[command(after_help = "Examples:\n  \
        afterlink instrument ./server -o server.counting --profile /var/lib/server/live")]
    Instrument {
        #[command(flatten)]
        rewrite: Rewrite,
        /// The live profile to create. Every run of OUT adds to it
        #[arg(long, value_name = "FILE")]
        profile: PathBuf,
        /// Let every user write to the live profile, for a program that runs as another user. Any of them can
        /// then also crash the program, so restrict the profile's directory
        #[arg(long)]
        share_profile: bool,
    },
    /// Write an optimized copy, guided by profiles
    // `--profile` takes all that follows, so the order in clap's own usage line would fail.
    #[command(override_usage = "afterlink optimize [OPTIONS] <BINARY> --profile <FILE>... --output <OUT>")]
    #[command(after_help = "Examples:\n  \
        afterlink optimize ./server --profile /var/lib/server/live -o server.fast\n  \
        afterlink optimize ./app --profile perf.data --recorded-on app.old -o app.fast")]
    Optimize {
        #[command(flatten)]
        rewrite: Rewrite,
        #[command(flatten)]
        profiles: crate::report::Profiles,
    },
    /// Check that a rewritten file means the same as its input
    #[command(after_help = "Examples:\n  \
        afterlink verify ./app app.fast")]
    Verify {
        /// The original file
        binary: PathBuf,
        /// What afterlink made of it
        #[arg(value_name = "OUT")]
        output: PathBuf,
    },
    /// Write a copy with all movable code in random order, to test afterlink on a program
    #[command(after_help = "Examples:\n  \
        afterlink stress ./app -o app.shuffled --seed 7 && ./run-tests app.shuffled")]
    Stress {
        #[command(flatten)]
        rewrite: Rewrite,
        /// Chooses the order
        #[arg(long, value_name = "N", default_value_t = 1)]
        seed: u64,
    },
    /// Show the blocks, edges, loops and frequencies of functions, from an ELF file or LLVM IR text
    Cfg(crate::cfg::Arguments),
    #[command(flatten)]
    Report(crate::report::Command),
    /// Show, merge, convert and compare profiles
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  \
        afterlink profile show app.profile\n  \
        afterlink profile merge host-*.profile -o fleet.profile")]
    Profile(crate::profile::Command),
    #[command(flatten)]
    Install(crate::install::Command),
}

/// How to sample.
#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sampling {
    /// branches (hardware records), traces (followed in software) or samples [default: the best there is]
    #[arg(long)]
    method: Option<SampleMethod>,
    /// Samples for each second that a thread runs [default: suits the method]
    #[arg(long, value_name = "HZ")]
    frequency: Option<u32>,
    /// The time to spend on traces, as a percentage of the program's own
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value_t = (SampleOptions::default().overhead * 1000.0).round() / 10.0)]
    overhead: f64,
}

impl Sampling {
    pub fn options(&self) -> SampleOptions {
        SampleOptions { method: self.method, frequency: self.frequency, overhead: self.overhead / 100.0 }
    }
}

/// What all commands that write a binary take.
#[derive(Args)]
pub struct Rewrite {
    /// An x86-64 ELF executable or shared library
    pub binary: PathBuf,
    /// Where the result goes
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// List each function moved, and each left alone with its reason
    #[arg(long, help_heading = "Reporting")]
    pub list: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Rewrite {
    pub fn options(&self) -> RewriteOptions {
        self.narrowing.options()
    }
}

/// Which functions move, which passes run, and what becomes of debug information.
#[derive(Args)]
pub struct Narrowing {
    /// Move only this function (repeatable)
    #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector, help_heading = "Narrowing down")]
    only: Vec<Selector>,
    /// Leave this function alone (repeatable)
    #[arg(long, value_name = "NAME|0xADDRESS", value_parser = selector, help_heading = "Narrowing down")]
    skip: Vec<Selector>,
    /// Move only the first N candidates, in address order
    #[arg(long, value_name = "N", help_heading = "Narrowing down")]
    max_functions: Option<usize>,
    /// Turn a pass off (repeatable)
    #[arg(long, value_name = "PASS", value_parser = pass(), help_heading = "Narrowing down")]
    disable: Vec<Pass>,
    /// Which tails to duplicate: moderate, aggressive or cache [default: aggressive]
    #[arg(long, value_name = "MODE", help_heading = "Narrowing down")]
    tail_duplication: Option<TailDuplication>,
    /// The detached debug file of BINARY, if it is not where gdb would find it. OUT.debug is made from it
    #[arg(long, value_name = "FILE", help_heading = "Debug information")]
    debug_file: Option<PathBuf>,
    /// Leave debug information out of OUT, instead of extending it to the new code
    #[arg(long, conflicts_with = "debug_file", help_heading = "Debug information")]
    strip_debug: bool,
}

impl Narrowing {
    pub fn options(&self) -> RewriteOptions {
        let selection =
            Selection { only: self.only.clone(), skip: self.skip.clone(), max_functions: self.max_functions };
        RewriteOptions {
            selection,
            disabled: self.disable.clone(),
            debug_info: match &self.debug_file {
                Some(path) => DebugInfo::ExtendFile(path.clone()),
                None if self.strip_debug => DebugInfo::Drop,
                None => DebugInfo::Extend,
            },
            tail_duplication: self.tail_duplication.unwrap_or_default(),
            ..RewriteOptions::default()
        }
    }
}

pub fn selector(text: &str) -> Result<Selector, &'static str> {
    let Some(digits) = text.strip_prefix("0x") else { return Ok(Selector::Name(text.into())) };
    u64::from_str_radix(digits, 16).map(Selector::Address).map_err(|_| "not a hexadecimal address")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    number.and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("not a number of seconds")
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("not a percentage from 0 to 100")
}

fn pass() -> impl TypedValueParser<Value = Pass> {
    PossibleValuesParser::new(Pass::ALL.iter().map(|pass| pass.name())).try_map(|name| name.parse::<Pass>())
}
