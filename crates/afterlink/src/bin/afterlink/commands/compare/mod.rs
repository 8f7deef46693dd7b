//! The `compare` command, and the part of it that `tune --measure` shares.

mod json;
mod text;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use afterlink::compare::{
    Comparison, Error, Files, Measure, Metric, Options, Stop, compare, files_of, shell_command,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish};
use serde_json::Value;

use super::info::outdated;
use crate::flags::{binary, percentage, seconds};
use crate::output::text::path;
use crate::output::{self, Status};

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
const DIFFERENT: &str = "the files behave differently; if only timings or addresses in the output differ, \
    add --ignore-output; if afterlink made the second file, bisect with --max-functions and report this bug";

const TWO_FILES: &str = "give the original and its replacement, or a tuned directory";
const NAME_THE_FIRST: &str =
    "no file is named that {} could stand for; name the original before the directory";

const MEASURES: [(&str, Measure); 4] = [
    ("time", Measure::Time),
    ("cpu", Measure::CpuTime),
    ("tuned-cpu", Measure::TunedCpuTime),
    ("metric", Measure::Metric),
];

#[derive(Subcommand)]
pub enum Command {
    /// Time a binary or a tuned directory beside the original, and check that exit status and output agree
    #[command(override_usage = "afterlink compare [OPTIONS] <BINARY> <OUT> -- <COMMAND>...\n       \
        afterlink compare [OPTIONS] [BINARY]... <DIR> -- <COMMAND>...")]
    #[command(after_help = "Examples:\n  \
        afterlink compare ./app app.fast -- {} --input other.dat\n  \
        afterlink compare lib/libcore.so libcore.fast.so --budget 120 -- ./benchmark\n  \
        afterlink compare tuned --setup ./start --teardown ./stop --metric tps -- pgbench -S -T 2")]
    Compare {
        /// The original and what afterlink made of it, or any other replacement. Both run under the original's name.
        /// Or a tuned directory, after the original that `{}` stands for
        #[arg(value_name = "BINARY|OUT|DIR", required = true, value_parser = binary())]
        paths: Vec<PathBuf>,
        /// Put the replacements in the originals' places for each of their runs, for a container or a service under systemd
        #[arg(long)]
        in_place: bool,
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
    /// A shell command that comes before each run and is not timed, such as one that starts a server and returns
    #[arg(long, value_name = "SCRIPT")]
    setup: Option<OsString>,
    /// A shell command that follows each run and is not timed
    #[arg(long, value_name = "SCRIPT")]
    teardown: Option<OsString>,
    /// Judge by a figure that the command prints: its label, such as tps, or a regular expression with a group
    #[arg(long, value_name = "PATTERN")]
    metric: Option<String>,
    /// A smaller metric is the better one, as for a latency
    #[arg(long, requires = "metric")]
    lower_is_better: bool,
    /// What the verdict rests on [default: the metric if there is one, else time]
    #[arg(long, value_name = "MEASURE", value_parser = measure())]
    by: Option<Measure>,
    /// Fail unless the speed-up is shown to be at least this, such as 1.05 or 5%
    #[arg(long, value_name = "RATIO", value_parser = ratio)]
    min_speedup: Option<f64>,
}

fn measure() -> impl TypedValueParser<Value = Measure> {
    let find = |name: String| MEASURES.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("no such measure");
    PossibleValuesParser::new(MEASURES.map(|(name, _)| name)).try_map(find)
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| 1.0 + percent / 100.0),
        None => text.strip_suffix('x').unwrap_or(text).parse(),
    };
    ratio
        .ok()
        .filter(|ratio| ratio.is_finite() && *ratio > 0.0)
        .ok_or("not a ratio such as 1.05, or a gain such as 5%")
}

/// Runs its first argument as a script, then the command that follows the second, and then that second script.
const BETWEEN_SCRIPTS: &str = r#"setup=$1 teardown=$2; shift 2
/bin/sh -c "$setup" < /dev/null && "$@"; status=$?
/bin/sh -c "$teardown" < /dev/null && exit $status"#;

impl Measuring {
    /// One command that does what a measured run of `command` does, set-up and tear-down included.
    pub fn whole_run(&self, command: &[OsString]) -> Vec<OsString> {
        if self.setup.is_none() && self.teardown.is_none() {
            return command.to_vec();
        }
        let mut words = shell_command(BETWEEN_SCRIPTS.as_ref());
        words.push("afterlink".into());
        words.extend([&self.setup, &self.teardown].map(|script| script.clone().unwrap_or_default()));
        words.extend_from_slice(command);
        words
    }

    /// Compares, with the state so far on the terminal.
    pub fn measure(
        &self,
        files: Vec<Files>,
        command: &[OsString],
        in_place: bool,
    ) -> Result<Comparison, Error> {
        let options = Options {
            files,
            command: command.to_vec(),
            budget: self.budget,
            precision: self.precision / 100.0,
            ignore_output: self.ignore_output,
            replay_stdin: true,
            setup: self.setup.clone(),
            teardown: self.teardown.clone(),
            metric: self
                .metric
                .clone()
                .map(|pattern| Metric { pattern, lower_is_better: self.lower_is_better }),
            by: self.by,
            min_speedup: self.min_speedup,
            in_place,
        };
        // It turns only between runs, since drawing would take a processor from the command.
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        spinner.set_message("Measuring: warming up");
        compare(&options, |so_far| spinner.set_message(text::progress(so_far)))
    }
}

pub fn run(Command::Compare { paths, in_place, command, measuring }: &Command, json: bool) -> Status {
    let (output, originals) = paths.split_last().expect("clap requires a path");
    let files = match originals {
        [original] if !output.is_dir() => {
            vec![Files { original: original.clone(), optimized: output.clone() }]
        }
        _ if !output.is_dir() && output.exists() => return Err(TWO_FILES.into()),
        [] if command.iter().any(|word| word.to_string_lossy().contains("{}")) => {
            return Err(NAME_THE_FIRST.into());
        }
        _ => {
            let found = files_of(output, originals)?;
            for (original, state) in &found.outdated {
                output::complain(&format!("passing over {}: {}", path(original), outdated(original, state)));
            }
            found.files
        }
    };
    report(&measuring.measure(files, command, *in_place), output, json, |comparison| comparison)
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
        Ok(comparison) if comparison.behaviour.differs() => Some(DIFFERENT.to_owned()),
        Ok(comparison) => text::shortfall(comparison),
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
        Ok(found) if found.stop == Some(Stop::Interrupt) && !found.behaviour.differs() => INTERRUPTED.into(),
        _ if failure.is_some() => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}
