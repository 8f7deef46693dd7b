//! Training any number of files in one run, by counters or by samples, and optimizing each.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_profile::{Overshadowed, Profile};
use afterlink_sample::{Sampler, Survey, Target};

use super::watch::{self, Seen};
use super::{Course, Found};
use crate::commands::profile;
use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::ranking::{Ranking, instructions};
use crate::pipeline::verified::Rewriter;
use crate::pipeline::{sampling, scan};
use crate::process::census::Usage;
use crate::process::training;
use crate::process::workspace::{StandIn, Workspace};
use crate::{
    DebugInfo, Error, Match, Outcome, RewriteOptions, SampleOptions, Selection, Selector, Skip, Stage,
};

/// A second run has skipped its work if the first took this many times as long, and some more.
const FAR_LESS: u32 = 10;
const NOISE: Duration = Duration::from_millis(50);

/// One file to tune, and where its results go.
pub(super) struct Job<'a> {
    pub input: &'a Input,
    pub binary: &'a Binary<'a>,
    pub output: Destination,
    pub saved_profiles: Vec<Destination>,
    /// The path that the output gives for its original, if not the input's as it was typed.
    pub home: Option<&'a Path>,
}

/// What became of a job.
pub(super) struct Done {
    pub result: Result<Outcome, Skip>,
    /// The options as they applied to its file.
    pub options: RewriteOptions,
}

/// Does all `jobs`, and returns their results in order, with where the time went if that is known.
///
/// The files take turns, each with all threads, so that only one output at a time is in memory.
pub(super) fn run(
    jobs: &[Job<'_>],
    course: &Course<'_>,
    progress: &dyn Fn(Stage),
) -> Result<(Vec<Done>, Option<Ranking>), Error> {
    let programs: Vec<Program> = jobs.iter().map(|job| scan(job.binary, progress)).collect();
    let mut files = Vec::new();
    for (job, program) in jobs.iter().zip(&programs) {
        let mut rewrite = options_for(program, &programs, &course.options.rewrite);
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
        rewriter.debug.check_destination(&job.output)?;
        rewriter.home = job.home;
        files.push(File { job, rewriter, was_found: course.found.is_some() });
    }
    let mut training = match &course.options.sample {
        Some(sampling) => by_samples(&files, course, sampling, progress),
        None => by_counters(&files, course, progress),
    }?;
    if let Some(Found::BySamples { ranking, .. }) = course.found {
        if let Some(Err(Skip::NeverRan)) = training.files.first() {
            return Err(Error::NotRepeated);
        }
        training.ranking = Some(ranking.clone());
    }

    let Training { files: trained, ranking, idle, processes_stopped } = training;
    let overshadowed = |paths: &[&Path]| ranking.as_ref().map_or(idle.clone(), |it| it.overshadowed(paths));
    let mut done = Vec::new();
    for (file, trained) in files.iter().zip(trained) {
        let result = match trained {
            Ok(trained) => file.skipping(file.optimize(trained, overshadowed(&[&file.job.input.path])))?,
            Err(skip) => Err(skip),
        };
        let result = result.map(|outcome| Outcome {
            processes_stopped,
            overshadowed: overshadowed(&paths(&files)),
            malloc_share: ranking.as_ref().and_then(Ranking::much_malloc),
            ..outcome
        });
        done.push(Done { result, options: file.rewriter.options.clone() });
    }
    Ok((done, ranking))
}

/// What a training run gave.
struct Training {
    files: Vec<Result<Trained, Skip>>,
    ranking: Option<Ranking>,
    /// With no ranking: what is likely to hold the time, if the files ran next to nothing.
    idle: Option<Overshadowed>,
    processes_stopped: usize,
}

/// One file's profile, and how it came about.
struct Trained {
    profile: Profile,
    instrumented: Option<Outcome>,
    matched: Option<Match>,
}

fn by_samples(
    files: &[File<'_>],
    course: &Course<'_>,
    sampling: &SampleOptions,
    progress: &dyn Fn(Stage),
) -> Result<Training, Error> {
    let own;
    let (survey, processes_stopped) = match course.found {
        Some(Found::BySamples { survey, stopped, .. }) => (survey, stopped),
        _ => {
            let sampler = Sampler::open(&Target::Children, sampling)?;
            progress(Stage::Recording);
            let options = course.options;
            let ended;
            (own, ended) = sampler
                .during(|| training::run_original(&options.binary, &options.command, &course.streams))?;
            (&own, ended?)
        }
    };
    let mut trained = Vec::new();
    for file in files {
        let sampled = survey.sampled(file.job.binary, &file.job.input.path);
        progress(Stage::ReadingProfile);
        file.job.input.require_unchanged()?;
        let share = sampled.matched as f64 / sampled.total as f64;
        let matched = Some(Match { path: None, format: "samples", share, records_lost: survey.lost });
        let profile = file.skipping(sampling::infer(sampled, file.job.input, file.rewriter.program))?;
        trained.push(profile.map(|profile| Trained { profile, instrumented: None, matched }));
    }
    let ranking = course.found.is_none().then(|| rank_with_copies(survey, &[]));
    Ok(Training { files: trained, ranking, idle: None, processes_stopped })
}

fn by_counters(files: &[File<'_>], course: &Course<'_>, progress: &dyn Fn(Stage)) -> Result<Training, Error> {
    let workspace = Workspace::prepare(&paths(files), &course.options.command, course.route)?;
    let mut instrumented = Vec::new();
    for (file, copy) in files.iter().zip(workspace.copies()) {
        let outcome = file.skipping(file.instrument(&workspace, copy))?;
        if outcome.is_err() {
            workspace.keep_original(copy)?;
        }
        instrumented.push(outcome);
    }

    let (mut seen, mut processes_stopped, before) = (None, 0, Usage::of_children());
    if instrumented.iter().any(Result::is_ok) {
        progress(Stage::Training);
        let train = || training::run(&workspace, &course.streams);
        let ended;
        (seen, ended) = match course.found {
            Some(_) => (None, train()),
            None => {
                let (seen, ended) = watch::watch(train);
                (Some(seen), ended)
            }
        };
        processes_stopped = ended?;
    }
    let usage = Usage::of_children().since(before);
    if instrumented.iter().any(Result::is_ok) && usage.user * FAR_LESS + NOISE < course.earlier_work {
        return Err(Error::NotRepeated);
    }

    let mut trained = Vec::new();
    for ((file, copy), outcome) in files.iter().zip(workspace.copies()).zip(instrumented) {
        trained.push(match outcome {
            Ok(outcome) => {
                let profile = file.skipping(file.read_counters(copy))?;
                profile.map(|profile| Trained { profile, instrumented: Some(outcome), matched: None })
            }
            Err(skip) => Err(skip),
        });
    }
    let mut counted = Vec::new();
    for ((file, copy), trained) in files.iter().zip(workspace.copies()).zip(&trained) {
        counted.extend(trained.as_ref().map(|trained| (copy, file.rewriter.program, &trained.profile)));
    }
    let (mut ranking, mut idle) = (None, None);
    match (seen, course.found) {
        (Some(Seen::Samples(survey)), _) => ranking = Some(rank_with_copies(&survey, &counted)),
        (Some(Seen::Processes(census)), _) => {
            let all = counted.iter().map(|(.., profile)| instructions(profile)).sum();
            idle = watch::overshadowed(&census, all, &paths(files));
        }
        (None, Some(Found::Candidates { needed })) => {
            let counted: Vec<_> =
                counted.iter().map(|&(copy, program, profile)| (copy.original(), program, profile)).collect();
            let chosen = ranking.insert(Ranking::of_counts(&counted, usage)).chosen();
            for (path, trained) in paths(files).into_iter().zip(&mut trained) {
                // With no choice at all, each file's own reason is the news.
                if !chosen.is_empty() && !chosen.iter().any(|it| it == path) && needed != Some(path) {
                    *trained = Err(Skip::TooLittle);
                }
            }
        }
        (None, _) => {}
    }
    Ok(Training { files: trained, ranking, idle, processes_stopped })
}

/// The shares of a run's files and of `malloc`, where each of the `counted` copies stands for its original.
fn rank_with_copies(survey: &Survey, counted: &[(&StandIn, &Program<'_>, &Profile)]) -> Ranking {
    let mut ranking = Ranking::of_shares(survey);
    for (file, sampled) in ranking.files.iter_mut().zip(&survey.files) {
        match counted.iter().find(|(copy, ..)| sampled.is_at(&copy.path) || file.path == copy.original()) {
            Some((copy, program, profile)) => {
                file.path = copy.original().into();
                file.count_malloc(program, profile);
            }
            // Reading a bystander is no phase of the work.
            None => {
                tracing::dispatcher::with_default(&tracing::Dispatch::none(), || file.sample_malloc(sampled))
            }
        }
    }
    ranking
}

fn paths<'a>(files: &[File<'a>]) -> Vec<&'a Path> {
    files.iter().map(|file| file.job.input.path.as_path()).collect()
}

fn takes_allocator(job: &Job<'_>) -> bool {
    afterlink_rewrite::check_takes_allocator(job.binary).is_ok()
}

/// A job under way.
struct File<'a> {
    job: &'a Job<'a>,
    rewriter: Rewriter<'a>,
    /// Whether afterlink chose it, not the user.
    was_found: bool,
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

    fn read_counters(&self, copy: &StandIn) -> Result<Profile, Error> {
        (self.rewriter.progress)(Stage::ReadingProfile);
        self.job.input.require_unchanged()?;
        let profile = profile::read(&copy.live_profile)?;
        if profile.is_empty() {
            return Err(Error::NeverRan(self.job.input.path.clone()));
        }
        Ok(profile)
    }

    fn optimize(&self, trained: Trained, overshadowed: Option<Overshadowed>) -> Result<Outcome, Error> {
        let Trained { profile, instrumented, matched } = trained;
        let trailer = overshadowed.map(|it| it.to_trailer()).unwrap_or_default();
        for saved in &self.job.saved_profiles {
            saved.write(|out| out.write_all(&profile.to_bytes()).and_then(|()| out.write_all(&trailer)))?;
        }
        let mut outcome = self.rewriter.optimize(&profile, &self.job.output)?;
        outcome.matches.extend(matched);
        if let Some(instrumented) = instrumented {
            // What could not be instrumented has no counts, so the optimizer never looked at it.
            let left_alone = &mut outcome.summary.left_alone;
            left_alone.extend(instrumented.summary.left_alone);
            left_alone.sort_by_key(|function| function.address);
            left_alone.dedup_by_key(|function| function.address);
            outcome.add_refusals(instrumented.checker_refusals);
        }
        Ok(outcome)
    }

    /// Tells the failures that cost this file from those that end the run.
    fn skipping<T>(&self, result: Result<T, Error>) -> Result<Result<T, Skip>, Error> {
        use afterlink_rewrite::Error::{NoSuchFunction, NothingMovable};
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Error::NeverRan(_)) => Ok(Err(Skip::NeverRan)),
            Err(error @ (Error::NeverSampled { .. } | Error::TooFewSamples)) => {
                Ok(Err(Skip::TooFewSamples(error.into())))
            }
            Err(Error::Rewrite { cause: cause @ NothingMovable(_), .. }) => {
                Ok(Err(Skip::NothingMovable(cause)))
            }
            Err(error @ Error::Rewrite { cause: NoSuchFunction(_), .. }) => Err(error),
            Err(error @ (Error::Rewrite { .. } | Error::Unsound { .. } | Error::Malformed { .. }))
                if self.was_found =>
            {
                Ok(Err(Skip::Unfit(error.into())))
            }
            Err(error) => Err(error),
        }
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
