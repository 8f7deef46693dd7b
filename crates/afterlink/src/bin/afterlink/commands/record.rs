//! The `record` command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink::{Gaps, RecordOptions, Recorded, RecordedTogether, Subject};
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::flags::{Sampling, binary, seconds};
use crate::output::text::{self, path, percent, printable, row};
use crate::output::{self, CommandOutput, Status, progress, ranking};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink record -o profiles/ -- ./start-and-load-test\n  \
    afterlink record ./app -o app.profile -- {} --input typical.dat\n  \
    afterlink record /usr/sbin/server -o server.profile --pid 4242 --duration 60\n  \
    afterlink record ./app lib/libcore.so -o profiles/ --cgroup system.slice/app.service --duration 60")]
#[command(group(clap::ArgGroup::new("subject").required(true).args(["pid", "cgroup", "command"])))]
pub struct Arguments {
    /// ELF executables or shared libraries. The profile of an optimized one is of its original [default: those
    /// that hold the time]
    #[arg(value_name = "BINARY", value_parser = binary())]
    binaries: Vec<PathBuf>,
    /// Where the profile goes. With several files or none named, a directory
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Sample this running process, with its threads and descendants, instead of a command (repeatable)
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pid: Vec<u32>,
    /// Sample the processes of this cgroup: a directory, or a path as in /proc/PID/cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Stop sampling the processes after this time
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "command")]
    duration: Option<Duration>,
    /// The command to sample. `{}` stands for the first BINARY
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    sampling: Sampling,
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { binaries, output, pid, cgroup, duration, command, sampling } = arguments;
    let subject = match cgroup {
        Some(path) => Subject::Cgroup { path: path.clone(), duration: *duration },
        None if pid.is_empty() => Subject::Command { words: command.clone(), output_to_stderr: json },
        None => Subject::Processes { pids: pid.clone(), duration: *duration },
    };
    let options = RecordOptions {
        binary: binaries.first().cloned().unwrap_or_default(),
        output: output.clone(),
        subject,
        sampling: sampling.options(),
    };
    if binaries.len() == 1 {
        let recorded = afterlink::record(&options, progress::display())?;
        return output::show(&Recording { output, recorded: &recorded }, json);
    }
    let others = binaries.get(1..).unwrap_or_default();
    output::show(&afterlink::record_together(&options, others, progress::display())?, json)
}

struct Recording<'a> {
    output: &'a Path,
    recorded: &'a Recorded,
}

impl Recording<'_> {
    fn share_matched(&self) -> f64 {
        self.recorded.samples_matched as f64 / self.recorded.samples as f64
    }

    fn heading(&self) -> String {
        let whose =
            if self.recorded.is_mapped_back { ", a profile of the optimized file's original" } else { "" };
        format!("Wrote {}{whose}", path(self.output))
    }
}

impl CommandOutput for Recording<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{}", self.heading())?;
        row(out, "Method", self.recorded.method)?;
        let share = percent(self.share_matched());
        row(
            out,
            "Samples",
            format!("{}, of which {share} in the binary", HumanCount(self.recorded.samples)),
        )?;
        gaps(out, self.recorded.gaps)?;
        self.recorded
            .overshadowed
            .iter()
            .try_for_each(|it| writeln!(out, "{}", ranking::overshadowed("The file holds", it)))
    }

    fn json(&self) -> Value {
        let Self { output, recorded } = self;
        json!({
            "profile": output.to_string_lossy(),
            "method": recorded.method.to_string(),
            "samples": recorded.samples,
            "samples_matched": recorded.samples_matched,
            "profile_matched": self.share_matched(),
            "mapped_back": recorded.is_mapped_back,
            "overshadowed": recorded.overshadowed.as_ref().map(ranking::overshadowed_json),
            "records_lost": recorded.gaps.records_lost,
            "processes_refused": recorded.gaps.processes_refused,
        })
    }
}

impl CommandOutput for RecordedTogether {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        for file in &self.files {
            match &file.result {
                Ok(recorded) => {
                    let recording = Recording { output: &file.output, recorded };
                    writeln!(out, "{}", recording.heading())?;
                    let share = percent(recording.share_matched());
                    row(out, "Of", format!("{}, with {share} of the samples", path(&file.input)))?;
                }
                Err(reason) => {
                    writeln!(out, "Skipped {}: {}", path(&file.input), printable(&reason.to_string()))?
                }
            }
        }
        ranking::text(out, &self.ranking)?;
        writeln!(out, "The recording")?;
        row(out, "Method", self.method)?;
        row(out, "Samples", HumanCount(self.samples))?;
        gaps(out, self.gaps)
    }

    fn json(&self) -> Value {
        let (mut files, mut skipped) = (Vec::new(), Vec::new());
        for file in &self.files {
            let (list, mut entry) = match &file.result {
                Ok(recorded) => (&mut files, Recording { output: &file.output, recorded }.json()),
                Err(reason) => (&mut skipped, json!({ "reason": reason.to_string() })),
            };
            entry["input"] = file.input.to_string_lossy().into();
            list.push(entry);
        }
        json!({
            "method": self.method.to_string(),
            "samples": self.samples,
            "records_lost": self.gaps.records_lost,
            "processes_refused": self.gaps.processes_refused,
            "ranking": ranking::json(&self.ranking),
            "files": files,
            "skipped": skipped,
        })
    }
}

fn gaps(out: &mut impl Write, gaps: Gaps) -> io::Result<()> {
    text::records_lost(out, gaps.records_lost)?;
    if gaps.processes_refused > 0 {
        let advice = "that may not be sampled; record as their user, or as root";
        row(out, "Left out", format!("{} of the processes, {advice}", text::count(gaps.processes_refused)))?;
    }
    Ok(())
}
