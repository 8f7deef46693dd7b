//! The `tune` command.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use afterlink::compare::Files;
use afterlink::{Error, TuneOptions, TunedFile};

use super::compare::{self, Measuring};
use crate::flags::{Rewrite, Sampling};
use crate::output::{self, CommandOutput, Rewritten, Status, progress};

const PIPED_INPUT: &str = "note: what training read from the pipe on standard input is gone; \
    if the command reads it, give it a file with < FILE";

/// The library's error, with whatever the command line can add.
#[derive(Debug, thiserror::Error)]
#[error("{cause}{advice}")]
pub struct Failure {
    pub cause: Error,
    advice: String,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink tune ./app -o app.fast --measure -- {} --input typical.dat\n  \
    afterlink tune \"$(cc -print-prog-name=cc1)\" -o cc1.fast -- make -B\n  \
    afterlink tune ./app lib/libcore.so -o fast/ -- {} --input typical.dat")]
#[command(mut_group("Sampling", |group| group.requires("sample")))]
#[command(mut_group("Measuring", |group| group.requires("measure")))]
pub struct Arguments {
    #[command(flatten)]
    pub rewrite: Rewrite,
    /// More files to tune in the same run. OUT is then a directory
    #[arg(value_name = "LIBRARY", value_parser = crate::flags::binary())]
    pub others: Vec<PathBuf>,
    /// Make OUT a directory for `run` and `install`, even for one file
    #[arg(long)]
    pub directory: bool,
    /// Train with the instrumented copies in the originals' places, for a container or a service under systemd.
    /// The originals are put back afterwards
    #[arg(long, conflicts_with = "sample")]
    pub in_place: bool,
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
    /// Then time the result beside the original with the same command, as `compare` does
    #[arg(long, help_heading = "Measuring")]
    pub measure: bool,
    #[command(flatten)]
    pub measuring: Measuring,
}

/// Tunes, and prints the report. The process must be [supervised](afterlink::supervise_process).
pub fn run(arguments: &Arguments, json: bool) -> Status {
    let tuned = tune(arguments, json)?;
    if !arguments.measure {
        return output::show(&tuned, json);
    }
    if !json {
        output::show(&tuned, false)?;
    }
    if fs::metadata("/dev/stdin").is_ok_and(|stdin| stdin.file_type().is_fifo()) {
        output::complain(PIPED_INPUT);
    }
    let comparison = arguments.measuring.measure(written(&tuned, &arguments.rewrite), &arguments.command);
    compare::report(&comparison, &arguments.rewrite.output, json, |comparison| {
        let mut report = tuned.json();
        report["comparison"] = comparison;
        report
    })
}

/// Each input with what was made of it.
fn written(tuned: &Rewritten<'_>, rewrite: &Rewrite) -> Vec<Files> {
    let Rewritten::Several { files, .. } = tuned else {
        return vec![Files { original: rewrite.binary.clone(), optimized: rewrite.output.clone() }];
    };
    let pair = |(index, file): (usize, &TunedFile)| {
        // `{}` stands for the first file even if that was skipped.
        let optimized = file.result.is_ok().then_some(&file.output).or((index == 0).then_some(&file.input))?;
        Some(Files { original: file.input.clone(), optimized: optimized.clone() })
    };
    files.iter().enumerate().filter_map(pair).collect()
}

fn tune(arguments: &Arguments, json: bool) -> Result<Rewritten<'_>, Failure> {
    let Arguments { rewrite, others, .. } = arguments;
    let options = TuneOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        command: arguments.command.clone(),
        command_output_to_stderr: json,
        sample: arguments.sample.then(|| arguments.sampling.options()),
        in_place: arguments.in_place,
        save_profile: arguments.save_profile.clone(),
        rewrite: rewrite.options(),
    };
    let progress = progress::display();
    let tuned = if others.is_empty() && !arguments.directory {
        afterlink::tune(&options, progress)
            .map(|outcome| Rewritten::one(&rewrite.output, outcome, rewrite.list))
    } else {
        afterlink::tune_together(&options, others, progress)
            .map(|files| Rewritten::several(files, rewrite.list))
    };
    tuned.map_err(|cause| Failure { advice: advice(&cause, &options).unwrap_or_default(), cause })
}

/// How to tell a command that fails by itself from a faulty instrumented copy.
fn advice(error: &Error, options: &TuneOptions) -> Option<String> {
    let Error::TrainingFailed(_) = error else { return None };
    let words = options.untouched_command().ok()?;
    let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes())).ok()?;
    Some(format!(
        "\nTo tell which, run it with the original:\n  {}\n\
         If that succeeds, please report this; --sample trains with no instrumented copy",
        String::from_utf8_lossy(&line)
    ))
}
