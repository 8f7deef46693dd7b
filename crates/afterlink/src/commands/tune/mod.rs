//! Training and optimizing in one step: one file, several, or those that a command turns out to need.

pub mod service;
pub mod together;
mod train;
mod watch;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink_sample::Survey;

use self::train::Job;
use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::load_profiles::Profiles;
use crate::pipeline::ranking::Ranking;
use crate::process::command;
use crate::process::training::Streams;
use crate::process::workspace::Route;
use crate::{Error, Outcome, RewriteOptions, SampleOptions, Stage};

/// The arguments of [`tune`].
#[derive(Clone, Debug, Default)]
pub struct TuneOptions {
    /// The executable or shared library to optimize.
    pub binary: PathBuf,
    /// Where the optimized file goes.
    pub output: PathBuf,
    /// The training program and its arguments.
    ///
    /// Each `{}`, also inside an argument, stands for the instrumented copy. With no `{}`, the command
    /// runs in a private mount namespace where the copy lies at `binary`'s own path.
    pub command: Vec<OsString>,
    /// Whether what the command prints goes to standard error, which keeps standard output clean.
    pub command_output_to_stderr: bool,
    /// With this, nothing is instrumented: the command runs the binary itself, and is sampled.
    pub sample: Option<SampleOptions>,
    /// Whether the instrumented copies take the originals' places while the command runs, for every process of the
    /// system. That needs no namespace, and reaches a program that something else starts.
    pub in_place: bool,
    /// Where to keep the profile, for later calls of [`optimize`](crate::optimize).
    pub save_profile: Option<PathBuf>,
    /// What to optimize. Skipped functions are also left out of the instrumented copy.
    pub rewrite: RewriteOptions,
}

impl TuneOptions {
    /// The training command with the original for `{}`. If this succeeds where training
    /// [failed](crate::Error::TrainingFailed), the instrumented copy is at fault.
    pub fn untouched_command(&self) -> Result<Vec<OsString>, Error> {
        command::with_original(&self.command, &self.binary)
    }
}

/// Instruments a binary, trains it with a command, and writes the optimized and checked result.
///
/// The [crate's documentation](crate) has an example.
pub fn tune(options: &TuneOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let protected = [("input", options.binary.as_path()), ("output", &options.output)];
    let saved = options.save_profile.as_ref().map(|path| Destination::check(path, &protected)).transpose()?;
    let others = Profiles::unweighted(options.save_profile.as_slice(), None).protected(Some(&options.binary));
    let destination = Destination::check(&options.output, &others)?;
    let binary = input.parse()?;
    let saved_profiles = Vec::from_iter(saved);
    let job = Job { input: &input, binary: &binary, output: destination, saved_profiles, home: None };
    let (mut done, _) = train::run(&[job], &Course::for_named_files(options), &progress)?;
    done.remove(0).result.map_err(|skip| skip.into_error(&options.binary))
}

/// How training goes.
struct Course<'a> {
    options: &'a TuneOptions,
    route: Route,
    streams: Streams<'a>,
    /// How the files were found, if the user has not named them.
    found: Option<Found<'a>>,
    /// The processor time, outside the kernel, that the command took to find them.
    earlier_work: Duration,
}

/// What an earlier run of the command has shown.
#[derive(Clone, Copy)]
enum Found<'a> {
    /// The files matter, by these samples. That run left `stopped` processes behind.
    BySamples { ranking: &'a Ranking, survey: &'a Survey, stopped: usize },
    /// The files may matter, and their counts will tell. One may be `needed` in any case.
    Candidates { needed: Option<&'a Path> },
}

impl<'a> Course<'a> {
    fn for_named_files(options: &'a TuneOptions) -> Self {
        let route = if options.in_place { Route::InPlace } else { Route::Private };
        let streams = Streams { output_to_stderr: options.command_output_to_stderr, stdin: None };
        Self { options, route, streams, found: None, earlier_work: Duration::ZERO }
    }
}
