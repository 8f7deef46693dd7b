//! The command line's grammar and help text.

use std::ffi::OsString;
use std::path::PathBuf;

use afterlink::{Pass, RewriteOptions, Selection, Selector};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};

/// Makes x86-64 Linux programs faster by laying out their code as a profile suggests.
///
/// It works on finished executables and shared libraries, stripped ones included. Start with `tune`.
#[derive(Parser)]
#[command(name = "afterlink", version)]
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
    #[command(after_help = "Examples:\n  \
        afterlink tune ./app -o app.fast -- {} --input typical.dat\n  \
        afterlink tune \"$(cc -print-prog-name=cc1)\" -o cc1.fast -- make -B\n  \
        afterlink tune ./app lib/libcore.so -o fast/ -- {} --input typical.dat")]
    Tune {
        #[command(flatten)]
        rewrite: Rewrite,
        /// More files to tune in the same run. OUT is then a directory
        #[arg(value_name = "LIBRARY")]
        others: Vec<PathBuf>,
        /// Also keep the profile, for later use with `optimize`. With several files, a directory
        #[arg(long, value_name = "FILE")]
        save_profile: Option<PathBuf>,
        /// The training command. `{}` stands for the instrumented copy of BINARY. With no `{}`, the
        /// command sees that copy at BINARY's own path
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Write a copy that counts what it executes
    Instrument {
        #[command(flatten)]
        rewrite: Rewrite,
        /// The live profile to create. Every run of OUT adds to it
        #[arg(long, value_name = "FILE")]
        profile: PathBuf,
    },
    /// Write an optimized copy, guided by profiles
    Optimize {
        #[command(flatten)]
        rewrite: Rewrite,
        /// Live or stored profiles of BINARY. Their counts are added up
        #[arg(long = "profile", value_name = "FILE", required = true, num_args = 1..)]
        profiles: Vec<PathBuf>,
    },
    /// Check that a rewritten file means the same as its input
    Verify {
        /// The original file
        binary: PathBuf,
        /// What afterlink made of it
        #[arg(value_name = "OUT")]
        output: PathBuf,
    },
    /// Write a copy with all movable code in random order, to test afterlink on a program
    Stress {
        #[command(flatten)]
        rewrite: Rewrite,
        /// Chooses the order
        #[arg(long, value_name = "N", default_value_t = 1)]
        seed: u64,
    },
    /// Show the blocks, edges, loops and frequencies of functions, from an ELF file or LLVM IR text
    Cfg(crate::cfg::Arguments),
    /// Work on a profile, also while programs count into it
    #[command(subcommand)]
    Profile(ProfileCommand),
}

#[derive(Subcommand)]
pub enum ProfileCommand {
    /// Set the counts of a live profile to zero, for instance after a warm-up
    Reset {
        /// The live profile
        file: PathBuf,
    },
    /// Store the present counts in a compact file
    Save {
        /// The live profile
        file: PathBuf,
        /// Where the stored profile goes
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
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
}

impl Rewrite {
    pub fn options(&self) -> RewriteOptions {
        let selection =
            Selection { only: self.only.clone(), skip: self.skip.clone(), max_functions: self.max_functions };
        RewriteOptions { selection, disabled: self.disable.clone(), ..RewriteOptions::default() }
    }
}

fn selector(text: &str) -> Result<Selector, &'static str> {
    let Some(digits) = text.strip_prefix("0x") else { return Ok(Selector::Name(text.into())) };
    u64::from_str_radix(digits, 16).map(Selector::Address).map_err(|_| "not a hexadecimal address")
}

fn pass() -> impl TypedValueParser<Value = Pass> {
    PossibleValuesParser::new(Pass::ALL.iter().map(|pass| pass.name())).try_map(|name| name.parse::<Pass>())
}
