//! Profiles from samples of untouched programs.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use afterlink_profile::samples::is_output;
use afterlink_profile::{Aggregated, Recording};
use afterlink_sample::Recorder;

use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::sampling::infer;
use crate::pipeline::scan;
use crate::process::signals::Interruptible;
use crate::process::training;
use crate::{Error, SampleMethod, SampleOptions, Stage};

/// The arguments of [`record`].
#[derive(Clone, Debug, Default)]
pub struct RecordOptions {
    /// The executable or shared library whose code is of interest. It may be an optimized file.
    pub binary: PathBuf,
    /// Where the profile goes.
    pub output: PathBuf,
    /// What runs the binary.
    pub subject: Subject,
    /// How to sample.
    pub sampling: SampleOptions,
}

/// The processes to sample. Their threads and children are included.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A command, which is started and waited for.
    Command {
        /// The program and its arguments. Each `{}` stands for the binary.
        words: Vec<OsString>,
        /// Whether what it prints goes to standard error, which keeps standard output clean.
        output_to_stderr: bool,
    },
    /// A process that is running already, and is left running.
    Process {
        /// Its id.
        pid: u32,
        /// When to stop, if it has not ended by then.
        duration: Option<Duration>,
    },
}

impl Default for Subject {
    fn default() -> Self {
        Self::Command { words: Vec::new(), output_to_stderr: false }
    }
}

/// What [`record`] saw.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// How it sampled.
    pub method: SampleMethod,
    /// How many samples it took.
    pub samples: u64,
    /// How many of those were in the binary.
    pub samples_matched: u64,
    /// Whether the binary is an optimized file, so that the profile is of the file that it was made from.
    pub is_mapped_back: bool,
}

/// Samples processes that run a binary, and writes a profile for [`optimize`](crate::optimize).
///
/// Under [`supervise_process`](crate::supervise_process), the first SIGINT or SIGTERM only ends the recording.
///
/// ```no_run
/// let options = afterlink::RecordOptions {
///     binary: "/usr/sbin/server".into(),
///     output: "server.profile".into(),
///     subject: afterlink::Subject::Process { pid: 4242, duration: Some(std::time::Duration::from_secs(60)) },
///     ..Default::default()
/// };
/// afterlink::record(&options, |_| {})?;
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn record(options: &RecordOptions, progress: impl Fn(Stage)) -> Result<Recorded, Error> {
    let RecordOptions { binary: path, sampling, .. } = options;
    let input = Input::open(path)?;
    let destination = Destination::check(&options.output, &[("input", path)])?;
    let binary = input.parse()?;
    let interrupt = Interruptible::begin();
    progress(Stage::Recording);
    let (method, sampled) = match &options.subject {
        Subject::Command { words, output_to_stderr } => {
            let recorder = Recorder::for_children(&binary, path, sampling)?;
            let method = recorder.method();
            let (sampled, ended) =
                recorder.during(|| training::run_untouched(path, words, *output_to_stderr))?;
            // The signal has ended the command too.
            if !interrupt.has_come() {
                ended?;
            }
            (method, sampled)
        }
        &Subject::Process { pid, duration } => {
            let (recorder, start) = (Recorder::attach(pid, &binary, path, sampling)?, Instant::now());
            let is_over =
                || interrupt.has_come() || duration.is_some_and(|duration| start.elapsed() >= duration);
            (recorder.method(), recorder.run(is_over)?)
        }
    };
    drop(interrupt);
    input.require_unchanged()?;

    let is_mapped_back = is_output(&binary);
    let recorded =
        Recorded { method, samples: sampled.total, samples_matched: sampled.matched, is_mapped_back };
    let recording = if is_mapped_back && sampled.matched > 0 {
        Recording::Aggregated(Aggregated::mapped_back(&sampled.events, &binary)?)
    } else {
        Recording::Shaped(infer(sampled, &input, &scan(&binary, &progress))?)
    };
    destination.write(|out| recording.write(out))?;
    Ok(recorded)
}
