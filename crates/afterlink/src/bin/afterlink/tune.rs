//! The `tune` command.

use std::ffi::OsString;
use std::path::PathBuf;

use afterlink::{Error, TuneOptions};

use crate::arguments::{Rewrite, Sampling};
use crate::output::{self, Status};
use crate::progress::Progress;
use crate::reply::Reply;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink tune ./app -o app.fast -- {} --input typical.dat\n  \
    afterlink tune \"$(cc -print-prog-name=cc1)\" -o cc1.fast -- make -B\n  \
    afterlink tune ./app lib/libcore.so -o fast/ -- {} --input typical.dat")]
#[command(mut_group("Sampling", |group| group.requires("sample")))]
pub struct Arguments {
    #[command(flatten)]
    pub rewrite: Rewrite,
    /// More files to tune in the same run. OUT is then a directory
    #[arg(value_name = "LIBRARY")]
    pub others: Vec<PathBuf>,
    /// Also keep the profile, for later use with `optimize`. With several files, a directory
    #[arg(long, value_name = "FILE")]
    pub save_profile: Option<PathBuf>,
    /// Sample BINARY itself while the command runs, instead of instrumenting a copy
    #[arg(long)]
    pub sample: bool,
    /// The training command. `{}` stands for the instrumented copy of BINARY. With no `{}`, the
    /// command sees that copy at BINARY's own path
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub sampling: Sampling,
}

/// Tunes, and prints the report. The process must be [supervised](afterlink::supervise_process).
pub fn run(arguments: &Arguments, json: bool) -> Status {
    output::reply(&tune(arguments, json)?, json)
}

fn tune(arguments: &Arguments, json: bool) -> Result<Reply<'_>, Error> {
    let Arguments { rewrite, others, .. } = arguments;
    let options = TuneOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        command: arguments.command.clone(),
        command_output_to_stderr: json,
        sample: arguments.sample.then(|| arguments.sampling.options()),
        save_profile: arguments.save_profile.clone(),
        rewrite: rewrite.options(),
    };
    let display = Progress::new();
    let progress = |stage| display.show(stage);
    Ok(if others.is_empty() {
        Reply::rewritten(rewrite, afterlink::tune(&options, progress)?)
    } else {
        Reply::several(rewrite, afterlink::tune_together(&options, others, progress)?)
    })
}
