//! Training any number of files in one run, by counters or by samples, and optimizing each.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::Profile;
use afterlink_sample::{Sampler, Target};

use super::profile;
use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::load_profiles::Profiles;
use crate::pipeline::verified::Rewriter;
use crate::pipeline::{sampling, scan};
use crate::process::workspace::{Route, StandIn, Workspace};
use crate::process::{command, training};
use crate::{
    DebugInfo, Error, Match, Outcome, RewriteOptions, SampleOptions, Selection, Selector, Skip, Stage,
};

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
    let (result, _) = run(&[job], options, &progress)?.remove(0);
    result.map_err(|skip| skip.into_error(&options.binary))
}

/// One file to tune, and where its results go.
pub(super) struct Job<'a> {
    pub input: &'a Input,
    pub binary: &'a Binary<'a>,
    pub output: Destination,
    pub saved_profiles: Vec<Destination>,
    /// The path that the output gives for its original, if not the input's as it was typed.
    pub home: Option<&'a Path>,
}

/// What became of a job, and the options that applied to it.
pub(super) type Done = (Result<Outcome, Skip>, RewriteOptions);

/// Does all `jobs`, and returns their results in order. Only the training settings and the rewrite
/// options are taken from `options`.
///
/// The files take turns, each with all threads, so that only one output at a time is in memory.
pub(super) fn run(
    jobs: &[Job<'_>],
    options: &TuneOptions,
    progress: &dyn Fn(Stage),
) -> Result<Vec<Done>, Error> {
    let programs: Vec<Program> = jobs.iter().map(|job| scan(job.binary, progress)).collect();
    let mut files = Vec::new();
    for (job, program) in jobs.iter().zip(&programs) {
        let mut rewrite = options_for(program, &programs, &options.rewrite);
        // A debug file that is named is the first input's.
        if !files.is_empty() && rewrite.debug_info != DebugInfo::Drop {
            rewrite.debug_info = DebugInfo::Extend;
        }
        // Only programs load the allocator. If there is none, the rewriter says why.
        if !takes_allocator(job) && jobs.iter().any(takes_allocator) {
            rewrite.allocator = None;
        }
        // Trouble with debug files should not wait for the end of training.
        let mut rewriter = Rewriter::new(job.input, program, &rewrite, progress)?;
        rewriter.home = job.home;
        rewriter.debug.check_destination(&job.output)?;
        files.push(File { job, rewriter });
    }
    let results = match &options.sample {
        Some(sampling) => by_samples(&files, options, sampling, progress),
        None => by_counters(&files, options, progress),
    };
    Ok(results?.into_iter().zip(files).map(|(result, file)| (result, file.rewriter.options)).collect())
}

fn takes_allocator(job: &Job<'_>) -> bool {
    afterlink_rewrite::check_takes_allocator(job.binary).is_ok()
}

fn by_samples(
    files: &[File<'_>],
    options: &TuneOptions,
    sampling: &SampleOptions,
    progress: &dyn Fn(Stage),
) -> Result<Vec<Result<Outcome, Skip>>, Error> {
    let sampler = Sampler::open(&Target::Children, sampling)?;
    progress(Stage::Recording);
    let train =
        || training::run_untouched(&options.binary, &options.command, options.command_output_to_stderr);
    let (survey, ended) = sampler.during(train)?;
    let processes_stopped = ended?;
    let results = files.iter().map(|file| {
        let sampled = survey.sampled(file.job.binary, &file.job.input.path);
        progress(Stage::ReadingProfile);
        file.job.input.require_unchanged()?;
        let share = sampled.matched as f64 / sampled.total as f64;
        let outcome = file.optimize(&sampling::infer(sampled, file.job.input, file.rewriter.program)?)?;
        Ok(Outcome {
            processes_stopped,
            matches: vec![Match { path: None, format: "samples", share, records_lost: survey.lost }],
            ..outcome
        })
    });
    results.map(skipping).collect()
}

fn by_counters(
    all: &[File<'_>],
    options: &TuneOptions,
    progress: &dyn Fn(Stage),
) -> Result<Vec<Result<Outcome, Skip>>, Error> {
    let paths: Vec<&Path> = all.iter().map(|file| file.job.input.path.as_path()).collect();
    let route = if options.in_place { Route::InPlace } else { Route::Private };
    let workspace = Workspace::prepare(&paths, &options.command, route)?;
    let mut files = Vec::new();
    for (file, copy) in all.iter().zip(workspace.copies()) {
        let instrumented = skipping(file.instrument(&workspace, copy))?;
        if instrumented.is_err() {
            workspace.keep_original(copy)?;
        }
        files.push(instrumented.map(|instrumented| (file, copy, instrumented)));
    }

    let mut processes_stopped = 0;
    if files.iter().any(Result::is_ok) {
        progress(Stage::Training);
        processes_stopped = training::run(&workspace, options.command_output_to_stderr)?;
    }
    let finish = |file: Result<(&File, &StandIn, Outcome), Skip>| match file {
        Ok((file, copy, instrumented)) => skipping(file.optimize_by_counters(copy).map(|mut outcome| {
            // What could not be instrumented has no counts, so the optimizer never looked at it.
            let left_alone = &mut outcome.summary.left_alone;
            left_alone.extend(instrumented.summary.left_alone);
            left_alone.sort_by_key(|function| function.address);
            left_alone.dedup_by_key(|function| function.address);
            outcome.add_refusals(instrumented.checker_refusals);
            Outcome { processes_stopped, ..outcome }
        })),
        Err(skip) => Ok(Err(skip)),
    };
    files.into_iter().map(finish).collect()
}

/// A job under way.
struct File<'a> {
    job: &'a Job<'a>,
    rewriter: Rewriter<'a>,
}

impl File<'_> {
    /// Puts the instrumented copy in place, and says how that went.
    fn instrument(&self, workspace: &Workspace, copy: &StandIn) -> Result<Outcome, Error> {
        let Rewriter { input, program, ref options, progress, .. } = self.rewriter;
        // Everything that may be optimized is counted, so that coverage is a share of the whole run.
        let selection = Selection { skip: options.selection.skip.clone(), ..Selection::default() };
        // Nobody debugs this copy, and describing all of it would take longer than all the rest.
        let counted = RewriteOptions { selection, debug_info: DebugInfo::Drop, ..options.clone() };
        let destination = Destination::check(&copy.path, &[])?;
        let rewriter = Rewriter::new(input, program, &counted, progress)?;
        rewriter.instrument(&copy.live_profile, &destination, |file, layout| {
            workspace.share(copy, file, &layout, &input.metadata)?;
            Ok(Vec::new())
        })
    }

    fn optimize_by_counters(&self, copy: &StandIn) -> Result<Outcome, Error> {
        (self.rewriter.progress)(Stage::ReadingProfile);
        self.job.input.require_unchanged()?;
        let profile = profile::read(&copy.live_profile)?;
        copy.discard();
        if profile.is_empty() {
            return Err(Error::NeverRan(self.job.input.path.clone()));
        }
        self.optimize(&profile)
    }

    fn optimize(&self, profile: &Profile) -> Result<Outcome, Error> {
        for saved in &self.job.saved_profiles {
            profile::store(profile, saved)?;
        }
        self.rewriter.optimize(profile, &self.job.output)
    }
}

/// Tells the failures that cost one file from those that end the run.
fn skipping<T>(result: Result<T, Error>) -> Result<Result<T, Skip>, Error> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::NeverRan(_)) => Ok(Err(Skip::NeverRan)),
        Err(error @ (Error::NeverSampled { .. } | Error::TooFewSamples)) => {
            Ok(Err(Skip::TooFewSamples(error.into())))
        }
        Err(Error::Rewrite { cause: cause @ afterlink_rewrite::Error::NothingMovable(_), .. }) => {
            Ok(Err(Skip::NothingMovable(cause)))
        }
        Err(error) => Err(error),
    }
}

/// `options` without the selectors that are meant for other files. One that fits no file stays, to be
/// reported by the rewriter.
fn options_for(program: &Program<'_>, all: &[Program<'_>], options: &RewriteOptions) -> RewriteOptions {
    let applies = |selector: &Selector| has(program, selector) || !all.iter().any(|it| has(it, selector));
    let mut selection = options.selection.clone();
    selection.skip.retain(applies);
    selection.only.retain(applies);
    if selection.only.is_empty() && !options.selection.only.is_empty() {
        selection.max_functions = Some(0);
    }
    RewriteOptions { selection, ..options.clone() }
}

fn has(program: &Program<'_>, selector: &Selector) -> bool {
    !selector.functions(program).is_empty()
}
