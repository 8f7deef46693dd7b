//! Profiles from samples of untouched programs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use afterlink_profile::samples::is_output;
use afterlink_profile::{Aggregated, Overshadowed, Recording};
use afterlink_sample::{Sampler, Survey, Target};

use crate::fs::atomic_dir::OutputDirectory;
use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::ranking::{Choice, Ranking, rank};
use crate::pipeline::sampling::infer;
use crate::pipeline::scan;
use crate::process::signals::Interruptible;
use crate::process::training;
use crate::{Error, SampleMethod, SampleOptions, Skip, Stage};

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
#[non_exhaustive]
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
    /// Several processes that are running already, and are left running.
    Processes {
        /// Their ids.
        pids: Vec<u32>,
        /// When to stop, if they have not ended by then.
        duration: Option<Duration>,
    },
    /// The processes of a cgroup and of those below it.
    Cgroup {
        /// Its directory, or its path as `/proc/PID/cgroup` shows it.
        path: PathBuf,
        /// When to stop, if it has not become empty by then.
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
    /// Where the time went instead, if the binary holds little of it.
    pub overshadowed: Option<Overshadowed>,
    /// What the recording lacks.
    pub gaps: Gaps,
}

/// What a recording lacks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Gaps {
    /// The records that the kernel dropped because they were not read in time.
    pub records_lost: u64,
    /// The running processes that may not be sampled, such as another user's.
    pub processes_refused: usize,
}

/// What [`record_together`] saw.
#[derive(Debug)]
#[non_exhaustive]
pub struct RecordedTogether {
    /// How it sampled.
    pub method: SampleMethod,
    /// How many samples it took.
    pub samples: u64,
    /// What the recording lacks.
    pub gaps: Gaps,
    /// Where the time went.
    pub ranking: Ranking,
    /// What became of each file.
    pub files: Vec<RecordedFile>,
}

/// What became of one file of [`record_together`].
#[derive(Debug)]
#[non_exhaustive]
pub struct RecordedFile {
    /// The file.
    pub input: PathBuf,
    /// The place of its profile. Nothing was written there if it was skipped.
    pub output: PathBuf,
    /// What was seen of it, or why it has no profile.
    pub result: Result<Recorded, Skip>,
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
    let input = open(&options.binary)?;
    let destination = Destination::check(&options.output, &[("input", &options.binary)])?;
    Run::sample(options, &progress)?.write_profile(&input, &destination, &progress)
}

/// Like [`record`], for `options.binary` and `others` in one run. If `options.binary` is empty, the files are those
/// that hold the time.
///
/// `options.output` names a directory, which is created if need be. It gets `NAME.profile` for each file, or
/// `NAME.2.profile` and so on where names are alike. A file with too few samples is skipped unless that is true of all.
pub fn record_together(
    options: &RecordOptions,
    others: &[PathBuf],
    progress: impl Fn(Stage),
) -> Result<RecordedTogether, Error> {
    let paths = std::iter::once(&options.binary).chain(others).filter(|path| !path.as_os_str().is_empty());
    let mut inputs = paths.map(|path| open(path)).collect::<Result<Vec<_>, _>>()?;
    let directory = OutputDirectory::check(&options.output)?;
    let run = Run::sample(options, &progress)?;
    let ranking = rank(&run.survey);
    if inputs.is_empty() {
        // The profile of a file that is tuned already is one of its original.
        let chosen =
            ranking.files.iter().filter(|it| matches!(it.choice, Choice::Chosen | Choice::AlreadyTuned));
        inputs = chosen.map(|file| open(&file.path)).collect::<Result<_, _>>()?;
    }
    if inputs.is_empty() {
        return Err(Error::NothingSampled { samples: run.survey.samples });
    }

    let protected: Vec<_> = inputs.iter().map(|input| ("input", input.path.as_path())).collect();
    let (mut files, mut names) = (Vec::new(), BTreeSet::new());
    for input in &inputs {
        let name = unused_name(&input.path, &mut names);
        let result = match run.write_profile(input, &directory.destination(&name, &protected)?, &progress) {
            Err(error @ (Error::NeverSampled { .. } | Error::TooFewSamples)) => {
                Err(Skip::TooFewSamples(error.into()))
            }
            result => Ok(result?),
        };
        files.push(RecordedFile { input: input.path.clone(), output: directory.path_of(&name), result });
    }
    if files.iter().all(|file| file.result.is_err()) {
        let skips = files.into_iter().filter_map(|file| Some((file.input, file.result.err()?)));
        return Err(Error::NoneRecorded(skips.collect()));
    }
    directory.publish()?;
    Ok(RecordedTogether { method: run.method, samples: run.survey.samples, gaps: run.gaps(), ranking, files })
}

/// Finds a file that cannot be used before the recording, which may be long.
fn open(path: &Path) -> Result<Input, Error> {
    let input = Input::open(path)?;
    input.parse()?;
    Ok(input)
}

/// A name for the profile of `file` that is not yet among `names`, and is added to them.
fn unused_name(file: &Path, names: &mut BTreeSet<OsString>) -> OsString {
    let own = Path::new(file.file_name().unwrap_or_default());
    let (mut name, mut number) = (own.with_added_extension("profile"), 1);
    while !names.insert(name.clone().into()) {
        number += 1;
        name = own.with_added_extension(format!("{number}.profile"));
    }
    name.into()
}

/// A finished recording.
struct Run {
    method: SampleMethod,
    survey: Survey,
}

impl Run {
    fn sample(options: &RecordOptions, progress: &impl Fn(Stage)) -> Result<Self, Error> {
        let (target, duration) = match &options.subject {
            Subject::Command { .. } => (Target::Children, None),
            Subject::Process { pid, duration } => (Target::Processes(vec![*pid]), *duration),
            Subject::Processes { pids, duration } => (Target::Processes(pids.clone()), *duration),
            Subject::Cgroup { path, duration } => (Target::Cgroup(path.clone()), *duration),
        };
        let interrupt = Interruptible::begin();
        progress(Stage::Recording);
        let sampler = Sampler::open(&target, &options.sampling)?;
        let (method, start) = (sampler.method(), Instant::now());
        let Subject::Command { words, output_to_stderr } = &options.subject else {
            let is_over = || interrupt.has_come() || duration.is_some_and(|it| start.elapsed() >= it);
            return Ok(Self { method, survey: sampler.run(is_over)? });
        };
        let (survey, ended) =
            sampler.during(|| training::run_untouched(&options.binary, words, *output_to_stderr))?;
        // The signal has ended the command too.
        if !interrupt.has_come() {
            ended?;
        }
        Ok(Self { method, survey })
    }

    fn gaps(&self) -> Gaps {
        Gaps { records_lost: self.survey.lost, processes_refused: self.survey.processes_refused }
    }

    fn write_profile(
        &self,
        input: &Input,
        destination: &Destination,
        progress: &impl Fn(Stage),
    ) -> Result<Recorded, Error> {
        input.require_unchanged()?;
        let binary = input.parse()?;
        let (sampled, is_mapped_back) = (self.survey.sampled(&binary, &input.path), is_output(&binary));
        let (samples, samples_matched) = (sampled.total, sampled.matched);
        if samples_matched == 0 {
            return Err(Error::NeverSampled { binary: input.path.clone(), samples });
        }
        let recording = if is_mapped_back {
            Recording::Aggregated(Aggregated::mapped_back(&sampled.events, &binary)?)
        } else {
            Recording::Shaped(infer(sampled, input, &scan(&binary, progress))?)
        };
        let overshadowed = Ranking::of_shares(&self.survey).overshadowed(&[&input.path]);
        let trailer = overshadowed.as_ref().filter(|_| !is_mapped_back).map(Overshadowed::to_trailer);
        destination
            .write(|out| recording.write(out).and_then(|()| out.write_all(&trailer.unwrap_or_default())))?;
        Ok(Recorded {
            method: self.method,
            samples,
            samples_matched,
            is_mapped_back,
            overshadowed,
            gaps: self.gaps(),
        })
    }
}
