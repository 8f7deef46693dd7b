//! The `tune` command.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use afterlink::compare::{Files, shell_command};
use afterlink::{Error, ServiceOptions, TuneOptions, TunedFile};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgGroup};

use super::compare::{self, Measuring};
use crate::flags::{Rewrite, Sampling};
use crate::output::{self, CommandOutput, Rewritten, Status, progress};

const PIPED_INPUT: &str = "note: what training read from the pipe on standard input is gone; \
    if the command reads it, give it a file with < FILE";

const SECOND_RUN: &str = "\nThe first run, which found the files, succeeded. Check that the command can run twice in a \
    row.\nIf it can, please report this; --sample runs it once, with no instrumented copy";
const SCRIPT: &str =
    "\nIt is a script. With no file named, `afterlink tune -o DIR -- COMMAND` finds the files that it runs";

/// The library's error, with whatever the command line can add.
#[derive(Debug, thiserror::Error)]
#[error("{cause}{advice}")]
pub struct Failure {
    pub cause: Error,
    advice: String,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink tune -o tuned -- ./start-and-load-test\n  \
    afterlink tune ./app -o app.fast --measure -- {} --input typical.dat\n  \
    afterlink tune \"$(cc -print-prog-name=cc1)\" -o cc1.fast -- make -B\n  \
    afterlink tune ./app lib/libcore.so -o fast/ -- {} --input typical.dat")]
#[command(mut_group("Sampling", |group| group.requires("sample")))]
#[command(mut_group("Measuring", |group| group.requires("measures")))]
#[command(group = ArgGroup::new("measures").multiple(true), mut_args(optional_binary))]
pub struct Arguments {
    #[command(flatten)]
    pub rewrite: Rewrite,
    /// More files to tune in the same run. OUT is then a directory
    #[arg(value_name = "LIBRARY", value_parser = crate::flags::binary())]
    pub others: Vec<PathBuf>,
    /// With no BINARY: leave this file alone, such as a load generator (repeatable)
    #[arg(long, value_name = "FILE", conflicts_with = "binary")]
    pub exclude: Vec<PathBuf>,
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
    #[arg(long, group = "measures", help_heading = "Measuring")]
    pub measure: bool,
    /// The same with this shell command, which training has not seen
    #[arg(long, value_name = "SCRIPT", group = "measures", help_heading = "Measuring")]
    pub measure_with: Option<OsString>,
    #[command(flatten)]
    pub measuring: Measuring,
}

/// BINARY is empty if it is not given.
fn optional_binary(argument: Arg) -> Arg {
    if argument.get_id() != "binary" {
        return argument;
    }
    let path = OsStringValueParser::new().map(|name| afterlink::locate(name.as_ref()));
    let help = "An executable or shared library, or a name in PATH. With none, the command also runs once to find the \
        files that matter, and OUT is a directory";
    argument.required(false).value_parser(path).default_value("").hide_default_value(true).help(help)
}

/// Tunes, and prints the report. The process must be [supervised](afterlink::supervise_process).
pub fn run(arguments: &Arguments, json: bool) -> Status {
    let other_command = arguments.measure_with.as_deref().map(shell_command);
    let (tuned, was_in_place) = tune(arguments, json)?;
    if !arguments.measure && other_command.is_none() {
        return output::show(&tuned, json);
    }
    if !json {
        output::show(&tuned, false)?;
    }
    if fs::metadata("/dev/stdin").is_ok_and(|stdin| stdin.file_type().is_fifo()) {
        output::complain(PIPED_INPUT);
    }
    let command = other_command.as_ref().unwrap_or(&arguments.command);
    let comparison = arguments.measuring.measure(written(&tuned, &arguments.rewrite), command, was_in_place);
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
    let pair = |file: &TunedFile| {
        // `{}` stands for BINARY even if that was skipped.
        let optimized = file
            .result
            .is_ok()
            .then_some(&file.output)
            .or(Some(&file.input).filter(|it| **it == rewrite.binary))?;
        Some(Files { original: file.input.clone(), optimized: optimized.clone() })
    };
    files.iter().filter_map(pair).collect()
}

/// Also tells whether training was in place.
fn tune(arguments: &Arguments, json: bool) -> Result<(Rewritten<'_>, bool), Failure> {
    let &Arguments { ref rewrite, ref others, in_place, .. } = arguments;
    let options = TuneOptions {
        binary: rewrite.binary.clone(),
        output: rewrite.output.clone(),
        // The set-up belongs to the command that is measured.
        command: match arguments.measure_with {
            Some(_) => arguments.command.clone(),
            None => arguments.measuring.whole_run(&arguments.command),
        },
        command_output_to_stderr: json,
        sample: arguments.sample.then(|| arguments.sampling.options()),
        in_place,
        save_profile: arguments.save_profile.clone(),
        rewrite: rewrite.options(),
    };
    let progress = progress::display();
    let tuned = if rewrite.binary.as_os_str().is_empty() {
        let service = ServiceOptions { exclude: arguments.exclude.clone(), replay_stdin: true };
        afterlink::tune_service(&options, &service, progress).map(|service| {
            let was_in_place = service.was_in_place;
            (Rewritten::service(&rewrite.output, service, rewrite.list), was_in_place)
        })
    } else if others.is_empty() && !arguments.directory {
        afterlink::tune(&options, progress)
            .map(|outcome| (Rewritten::one(&rewrite.output, outcome, rewrite.list), in_place))
    } else {
        afterlink::tune_together(&options, others, progress)
            .map(|files| (Rewritten::several(files, rewrite.list), in_place))
    };
    tuned.map_err(|cause| Failure { advice: advice(&cause, &options).unwrap_or_default(), cause })
}

fn advice(error: &Error, options: &TuneOptions) -> Option<String> {
    match error {
        Error::TrainingFailed(_) if options.binary.as_os_str().is_empty() => Some(SECOND_RUN.into()),
        Error::TrainingFailed(_) => how_to_tell(options),
        Error::Binary { path, .. } if is_script(path) => Some(SCRIPT.into()),
        Error::NotRegularFile(path)
            if *path == options.output && !path.metadata().is_ok_and(|it| !it.is_dir()) =>
        {
            Some(", or add --directory".into())
        }
        _ => None,
    }
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

/// How to tell a command that fails by itself from a faulty instrumented copy.
fn how_to_tell(options: &TuneOptions) -> Option<String> {
    let words = options.untouched_command().ok()?;
    let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes())).ok()?;
    Some(format!(
        "\nTo tell which, run it with the original:\n  {}\n\
         If that succeeds, please report this; --sample trains with no instrumented copy",
        String::from_utf8_lossy(&line)
    ))
}
