//! Training any number of files in one run, by counters or by samples, and optimizing each.

use std::path::Path;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::Profile;
use afterlink_sample::Recorder;

use crate::checked::Rewriter;
use crate::debug::Wanted;
use crate::destination::Destination;
use crate::input::Input;
use crate::steps::{scan, write_optimized};
use crate::training::{self, StandIn, Training};
use crate::{
    DebugInfo, Error, Match, Outcome, RewriteOptions, SampleOptions, Selection, Selector, Stage, TuneOptions,
    profiles, sampling,
};

/// One file to tune, and where its results go.
pub(crate) struct Job<'a> {
    pub input: &'a Input,
    pub binary: &'a Binary<'a>,
    pub output: Destination,
    pub saved_profile: Option<Destination>,
}

/// Why one of several files was not tuned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Skip {
    /// Training executed none of its instrumented code.
    #[error("the training command never ran it")]
    NeverRan,
    /// Sampling saw none or too little of it. The error is the one that a single file would give.
    #[error(transparent)]
    TooFewSamples(Box<Error>),
    /// All of its functions, or all that ran, must stay where they are.
    #[error(transparent)]
    NothingMovable(afterlink_rewrite::Error),
}

impl Skip {
    /// The error that this is when there is no other file.
    pub(crate) fn into_error(self, path: &Path) -> Error {
        match self {
            Self::NeverRan => Error::NeverRan(path.into()),
            Self::TooFewSamples(error) => *error,
            Self::NothingMovable(cause) => Error::Rewrite { path: path.into(), cause },
        }
    }
}

/// Does all `jobs`, and returns their results in order. Only the training settings and the rewrite
/// options are taken from `options`.
///
/// The files take turns, each with all threads, so that only one output at a time is in memory.
pub(crate) fn run(
    jobs: &[Job<'_>],
    options: &TuneOptions,
    progress: &dyn Fn(Stage),
) -> Result<Vec<Result<Outcome, Skip>>, Error> {
    let programs: Vec<Program> = jobs.iter().map(|job| scan(job.binary, progress)).collect();
    let files = jobs.iter().zip(&programs).map(|(job, program)| File {
        job,
        program,
        rewriter: Rewriter { input: job.input, binary: job.binary, progress },
        options: options_for(program, &programs, &options.rewrite),
    });
    let mut files: Vec<File> = files.collect();
    // A debug file that is named is the first input's.
    for file in files.iter_mut().skip(1).filter(|it| it.options.debug_info != DebugInfo::Drop) {
        file.options.debug_info = DebugInfo::Extend;
    }
    // Trouble with debug files should not wait for the end of training.
    for File { job, options, .. } in &files {
        let wanted = Wanted::find(job.input, job.binary, options)?;
        let protected: Vec<_> = wanted.protected().collect();
        job.output.spare(protected.iter().copied())?;
        if wanted.source.as_ref().is_some_and(|source| source.detached.is_some()) {
            job.output.beside("debug", &protected)?;
        }
    }
    match &options.sample {
        Some(sampling) => by_samples(&files, options, sampling, progress),
        None => by_counters(&files, options, progress),
    }
}

fn by_samples(
    files: &[File<'_>],
    options: &TuneOptions,
    sampling: &SampleOptions,
    progress: &dyn Fn(Stage),
) -> Result<Vec<Result<Outcome, Skip>>, Error> {
    let recorders =
        files.iter().map(|file| Recorder::for_children(file.job.binary, &file.job.input.path, sampling));
    let recorders = recorders.collect::<Result<_, _>>()?;
    progress(Stage::Recording);
    let train =
        || training::run_untouched(&options.binary, &options.command, options.command_output_to_stderr);
    let (samples, processes_stopped) = sampling::during(recorders, train)?;
    let results = files.iter().zip(samples).map(|(file, sampled)| {
        progress(Stage::ReadingProfile);
        file.job.input.require_unchanged()?;
        let share = sampled.matched as f64 / sampled.total as f64;
        let outcome = file.optimize(&sampling::infer(sampled, file.job.input, file.program)?)?;
        Ok(Outcome {
            processes_stopped,
            matches: vec![Match { path: None, format: "samples", share }],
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
    let training = Training::prepare(&paths, &options.command)?;
    let mut files = Vec::new();
    for (file, copy) in all.iter().zip(training.copies()) {
        let instrumented = skipping(file.instrument(&training, copy))?;
        if instrumented.is_err() {
            training.keep_original(copy)?;
        }
        files.push(instrumented.map(|instrumented| (file, copy, instrumented)));
    }

    let mut processes_stopped = 0;
    if files.iter().any(Result::is_ok) {
        progress(Stage::Training);
        processes_stopped = training.run(options.command_output_to_stderr)?;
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
    program: &'a Program<'a>,
    rewriter: Rewriter<'a>,
    options: RewriteOptions,
}

impl File<'_> {
    /// Puts the instrumented copy in place, and says how that went.
    fn instrument(&self, training: &Training, copy: &StandIn) -> Result<Outcome, Error> {
        // Everything that may be optimized is counted, so that coverage is a share of the whole run.
        let selection = Selection { skip: self.options.selection.skip.clone(), ..Selection::default() };
        // Nobody debugs this copy, and describing all of it would take longer than all the rest.
        let counted = RewriteOptions { selection, debug_info: DebugInfo::Drop, ..self.options.clone() };
        let destination = Destination::check(&copy.path, &[])?;
        let checked = self.rewriter.run(Stage::Instrumenting, &counted, &destination, |options| {
            afterlink_rewrite::instrument(self.program, &copy.live_profile, options)
        })?;
        training.install(copy, checked.draft, &checked.extra, &self.job.input.metadata)?;
        Ok(checked.outcome)
    }

    fn optimize_by_counters(&self, copy: &StandIn) -> Result<Outcome, Error> {
        (self.rewriter.progress)(Stage::ReadingProfile);
        self.job.input.require_unchanged()?;
        let profile = profiles::read(&copy.live_profile)?;
        copy.discard();
        if profile.is_empty() {
            return Err(Error::NeverRan(self.job.input.path.clone()));
        }
        self.optimize(&profile)
    }

    fn optimize(&self, profile: &Profile) -> Result<Outcome, Error> {
        if let Some(saved) = &self.job.saved_profile {
            profiles::store(profile, saved)?;
        }
        write_optimized(&self.rewriter, self.program, profile, &self.options, &self.job.output)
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
    !selector.outlines(program).is_empty()
}
