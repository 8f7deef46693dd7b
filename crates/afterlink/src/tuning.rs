//! Instrumenting any number of files, training them in one run, and optimizing each.

use std::path::Path;

use afterlink_binary::{Binary, Program};

use crate::checked::Rewriter;
use crate::destination::Destination;
use crate::input::Input;
use crate::steps::{scan, write_optimized};
use crate::training::{StandIn, Training};
use crate::{Error, Outcome, RewriteOptions, Selection, Selector, Stage, TuneOptions, profiles};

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
    /// All of its functions, or all that ran, must stay where they are.
    #[error(transparent)]
    NothingMovable(afterlink_rewrite::Error),
}

impl Skip {
    /// The error that this is when there is no other file.
    pub(crate) fn into_error(self, path: &Path) -> Error {
        match self {
            Self::NeverRan => Error::NeverRan(path.into()),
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
    let paths: Vec<&Path> = jobs.iter().map(|job| job.input.path.as_path()).collect();
    let training = Training::prepare(&paths, &options.command)?;
    let programs: Vec<Program> = jobs.iter().map(|job| scan(job.binary, progress)).collect();
    let mut files = Vec::new();
    for ((job, program), copy) in jobs.iter().zip(&programs).zip(training.copies()) {
        let file = File {
            job,
            program,
            copy,
            rewriter: Rewriter { input: job.input, binary: job.binary, progress },
            options: options_for(program, &programs, &options.rewrite),
        };
        let rejections = skipping(file.instrument(&training))?;
        if rejections.is_err() {
            training.keep_original(copy)?;
        }
        files.push(rejections.map(|rejections| (file, rejections)));
    }

    let mut processes_stopped = 0;
    if files.iter().any(Result::is_ok) {
        progress(Stage::Training);
        processes_stopped = training.run(options.command_output_to_stderr)?;
    }
    let finish = |file: Result<(File, Vec<u64>), Skip>| match file {
        Ok((file, rejections)) => skipping(file.optimize().map(|mut outcome| {
            outcome.checker_rejections.extend(rejections);
            outcome.checker_rejections.sort_unstable();
            outcome.checker_rejections.dedup();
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
    copy: &'a StandIn,
    rewriter: Rewriter<'a>,
    options: RewriteOptions,
}

impl File<'_> {
    /// Puts the instrumented copy in place, and returns the addresses that the checker refused.
    fn instrument(&self, training: &Training) -> Result<Vec<u64>, Error> {
        // Everything that may be optimized is counted, so that coverage is a share of the whole run.
        let selection = Selection { skip: self.options.selection.skip.clone(), ..Selection::default() };
        let counted = RewriteOptions { selection, ..self.options.clone() };
        let destination = Destination::check(&self.copy.path, &[])?;
        let checked = self.rewriter.run(Stage::Instrumenting, &counted, &destination, |options| {
            afterlink_rewrite::instrument(self.program, &self.copy.live_profile, options)
        })?;
        training.install(self.copy, checked.draft, &checked.extra, &self.job.input.metadata)?;
        Ok(checked.outcome.checker_rejections)
    }

    fn optimize(&self) -> Result<Outcome, Error> {
        (self.rewriter.progress)(Stage::ReadingProfile);
        self.job.input.require_unchanged()?;
        let profile = profiles::read(&self.copy.live_profile)?;
        self.copy.discard();
        if profile.is_empty() {
            return Err(Error::NeverRan(self.job.input.path.clone()));
        }
        if let Some(saved) = &self.job.saved_profile {
            profiles::store(&profile, saved)?;
        }
        write_optimized(&self.rewriter, self.program, &profile, &self.options, &self.job.output)
    }
}

/// Tells the failures that cost one file from those that end the run.
fn skipping<T>(result: Result<T, Error>) -> Result<Result<T, Skip>, Error> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::NeverRan(_)) => Ok(Err(Skip::NeverRan)),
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
    match selector {
        Selector::Address(address) => program.outline_at(*address).is_some(),
        Selector::Name(name) => program.binary.symbols.iter().any(|symbol| symbol.name == name.as_bytes()),
    }
}
