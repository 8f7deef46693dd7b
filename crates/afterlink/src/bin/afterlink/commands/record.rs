//! The `record` command.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink::{RecordOptions, Recorded, Subject};
use indicatif::HumanCount;
use serde_json::{Value, json};

use crate::flags::{Sampling, seconds};
use crate::output::text::{path, percent, row};
use crate::output::{self, CommandOutput, Status, progress};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    afterlink record ./app -o app.profile -- {} --input typical.dat\n  \
    afterlink record /usr/sbin/server -o server.profile --pid 4242 --duration 60")]
pub struct Arguments {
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
}

pub fn run(arguments: &Arguments, json: bool) -> Status {
    let Arguments { binary, output, pid, duration, command, sampling } = arguments;
    let subject = match *pid {
        Some(pid) => Subject::Process { pid, duration: *duration },
        None => Subject::Command { words: command.clone(), output_to_stderr: json },
    };
    let options = RecordOptions {
        binary: binary.clone(),
        output: output.clone(),
        subject,
        sampling: sampling.options(),
    };
    let recorded = afterlink::record(&options, progress::display())?;
    output::show(&Recording { output, recorded }, json)
}

struct Recording<'a> {
    output: &'a Path,
    recorded: Recorded,
}

impl Recording<'_> {
    fn share_matched(&self) -> f64 {
        self.recorded.samples_matched as f64 / self.recorded.samples as f64
    }
}

impl CommandOutput for Recording<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { output, recorded } = self;
        let whose = if recorded.is_mapped_back { ", a profile of the optimized file's original" } else { "" };
        writeln!(out, "Wrote {}{whose}", path(output))?;
        row(out, "Method", recorded.method)?;
        let share = percent(self.share_matched());
        row(out, "Samples", format!("{}, of which {share} in the binary", HumanCount(recorded.samples)))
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
        })
    }
}
