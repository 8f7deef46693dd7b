//! Tuning with no file named: one run of the command finds the files that matter, and a second trains them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afterlink_profile::samples::is_output;
use afterlink_sample::{Sampler, Target};
use rustix::fs::{Access, access};

use super::together::{TunedFile, into_directory};
use super::watch::{Seen, busy_processes, watch};
use super::{Course, Found, TuneOptions};
use crate::fs::attributes;
use crate::fs::input::Input;
use crate::fs::locate::in_search_path;
use crate::pipeline::ranking::{self, Choice, RankedFile, Ranking};
use crate::process::census::{Census, Usage};
use crate::process::replay::Replay;
use crate::process::training::{self, Streams};
use crate::process::workspace::Route;
use crate::process::{command, namespace};
use crate::tuned::writer::Writer;
use crate::{Error, Skip, Stage};

/// The arguments of [`tune_service`], besides those of [`TuneOptions`].
#[derive(Clone, Debug, Default)]
pub struct ServiceOptions {
    /// Files that are not to be tuned, such as a load generator. A bare name stands for every file of that name.
    pub exclude: Vec<PathBuf>,
    /// Gives both runs this process's standard input from its start, if that is a file or a pipe.
    pub replay_stdin: bool,
}

/// What [`tune_service`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct TunedService {
    /// Where the command's time went.
    pub ranking: Ranking,
    /// What became of each file that was chosen.
    pub files: Vec<TunedFile>,
    /// Whether the instrumented copies took the originals' places during training.
    pub was_in_place: bool,
}

/// Like [`tune_together`](crate::tune_together), for the files in which the command spends its time. `options.binary` is
/// not used.
///
/// The command runs twice and must do the same work, unless `options.sample` is set. Where mount namespaces are
/// forbidden, it trains [in place](TuneOptions::in_place).
///
/// ```no_run
/// let options = afterlink::TuneOptions {
///     output: "tuned".into(),
///     command: vec!["./start-and-load-test".into()],
///     ..Default::default()
/// };
/// for file in afterlink::tune_service(&options, &Default::default(), |_| {})?.ranking.files {
///     println!("{:5.1}% {}", file.share * 100.0, file.path.display());
/// }
/// # Ok::<(), afterlink::Error>(())
/// ```
pub fn tune_service(
    options: &TuneOptions,
    service: &ServiceOptions,
    progress: impl Fn(Stage),
) -> Result<TunedService, Error> {
    if command::has_placeholder(&options.command) {
        return Err(Error::PlaceholderForNothing);
    }
    // An unusable directory should not wait for the end of a run.
    Writer::open(&options.output)?;
    let stdin = if service.replay_stdin { Replay::of_stdin() } else { Ok(None) };
    let stdin = stdin.map_err(Error::reading("/dev/stdin".as_ref()))?;
    let streams = Streams { output_to_stderr: options.command_output_to_stderr, stdin: stdin.as_ref() };
    let in_place = options.sample.is_none() && (options.in_place || !namespace::is_allowed());
    let filter = Filter { exclude: &service.exclude, in_place, is_counted: options.sample.is_none() };

    progress(Stage::Surveying);
    let FirstRun { seen, census, stopped, work: earlier_work } = FirstRun::of(options, &streams)?;

    progress(Stage::Scanning);
    let (ranking, mut paths, refused) = match &seen {
        Seen::Samples(survey) => {
            let mut ranking = ranking::rank(survey);
            for file in ranking.files.iter_mut().filter(|file| file.choice == Choice::Chosen) {
                filter.apply(file);
            }
            let paths = ranking.chosen();
            (Some(ranking), paths, Vec::new())
        }
        Seen::Processes(census) => {
            let (fit, refused) = candidates(census, options, &filter);
            (None, fit, refused)
        }
    };
    if paths.is_empty() {
        return Err(nothing_to_tune(ranking.as_ref().map_or(&refused, |ranking| &ranking.files)));
    }
    let launcher = program_for_allocator(&census, &filter).filter(|program| {
        ranking.is_none() || !paths.iter().any(|path| path == program || takes_allocator(path))
    });
    paths.extend(launcher.clone().filter(|program| !paths.contains(program)));

    let found = match (&seen, &ranking) {
        (Seen::Samples(survey), Some(ranking)) => Found::BySamples { ranking, survey, stopped },
        _ => Found::Candidates { needed: launcher.as_deref() },
    };
    let route = if in_place { Route::InPlace } else { Route::Private };
    let course = Course { options, route, streams, found: Some(found), earlier_work };
    let (mut files, counted) = into_directory(&paths, &course, &progress)?;
    let mut ranking = ranking.or(counted).expect("candidates are ranked by their counts");
    ranking.files.extend(refused);

    files.retain(|file| !matches!(file.result, Err(Skip::TooLittle)));
    let place = |file: &TunedFile| ranking.files.iter().position(|ranked| ranked.path == file.input);
    files.sort_by_key(|file| place(file).unwrap_or(usize::MAX));
    Ok(TunedService { ranking, files, was_in_place: in_place })
}

/// The run that shows where the time goes.
struct FirstRun {
    seen: Seen,
    /// Its processes, if one is to be chosen for an allocator. Samples do not tell them apart.
    census: Census,
    /// How many processes it left behind.
    stopped: usize,
    /// Its processor time outside the kernel.
    work: Duration,
}

impl FirstRun {
    fn of(options: &TuneOptions, streams: &Streams<'_>) -> Result<Self, Error> {
        let (before, mut census) = (Usage::of_children(), Census::new());
        let run = || training::run_original(Path::new(""), &options.command, streams);
        let run = || if options.rewrite.allocator.is_some() { census.during(run) } else { run() };
        let (seen, stopped) = match &options.sample {
            Some(sampling) => {
                let (survey, stopped) = Sampler::open(&Target::Children, sampling)?.during(run)?;
                (Seen::Samples(survey), stopped)
            }
            None => watch(run),
        };
        Ok(Self { seen, census, stopped: stopped?, work: Usage::of_children().since(before).user })
    }
}

/// The reasons to leave a file alone that do not lie in the file.
struct Filter<'a> {
    exclude: &'a [PathBuf],
    in_place: bool,
    is_counted: bool,
}

impl Filter<'_> {
    fn apply(&self, file: &mut RankedFile) {
        let path = file.path.as_path();
        let is_it = |excluded: &PathBuf| {
            let places =
                [Some(excluded.clone()), in_search_path(excluded), Some(path.with_file_name(excluded))];
            places.iter().flatten().any(|place| fs::canonicalize(place).is_ok_and(|real| real == path))
        };
        let user = rustix::process::geteuid();
        let is_replaceable = access(path.with_file_name(""), Access::WRITE_OK).is_ok()
            && (user.is_root() || fs::metadata(path).is_ok_and(|found| found.uid() == user.as_raw()));
        if self.exclude.iter().any(is_it) {
            file.choice = Choice::Excluded;
        } else if self.is_counted && attributes::Access::at(path).is_ok_and(|it| it.is_privileged()) {
            file.choice =
                Choice::Unfit("an instrumented copy would lack its privileges; add --sample".into());
        } else if self.in_place && !is_replaceable {
            file.choice =
                Choice::Unfit("training in place must replace it, and you may not; run as root".into());
        }
    }
}

/// With no samples, every file of a busy process may matter. Returns those that can be counted, and the others.
fn candidates(
    census: &Census,
    options: &TuneOptions,
    filter: &Filter<'_>,
) -> (Vec<PathBuf>, Vec<RankedFile>) {
    // The command may have ended before the first look.
    let program = Path::new(&options.command[0]);
    let program = fs::canonicalize(in_search_path(program).as_deref().unwrap_or(program));
    let mapped = busy_processes(census).into_iter().flat_map(|process| &process.files);
    let (mut fit, mut refused, mut inodes) = (Vec::new(), Vec::new(), BTreeSet::new());
    for path in BTreeSet::from_iter(mapped.chain(&program)) {
        // Code may also be mapped from a file that is gone, or that is not ELF.
        let Ok(input) = Input::open(path) else { continue };
        let mut file = RankedFile::new(path.clone(), 0.0);
        file.choice = match input.parse() {
            Ok(binary) if is_output(&binary) => Choice::AlreadyTuned,
            Ok(_) if inodes.insert((input.metadata.dev(), input.metadata.ino())) => Choice::Chosen,
            Ok(_) => continue,
            Err(error) => Choice::Unfit(error.to_string()),
        };
        filter.apply(&mut file);
        match file.choice {
            Choice::Chosen => fit.push(file.path),
            _ => refused.push(file),
        }
    }
    (fit, refused)
}

/// The busiest program, which must load the allocator even if all its work is done in libraries.
fn program_for_allocator(census: &Census, filter: &Filter<'_>) -> Option<PathBuf> {
    let mut file = RankedFile::new(busy_processes(census).first()?.program.clone()?, 0.0);
    filter.apply(&mut file);
    (file.choice == Choice::TooLittle && takes_allocator(&file.path)).then_some(file.path)
}

fn takes_allocator(path: &Path) -> bool {
    let fits =
        |input: Input| input.parse().is_ok_and(|it| afterlink_rewrite::check_takes_allocator(&it).is_ok());
    Input::open(path).is_ok_and(fits)
}

fn nothing_to_tune(files: &[RankedFile]) -> Error {
    let refused = files.iter().filter(|file| file.choice != Choice::TooLittle);
    Error::NothingFound(refused.map(|file| format!("\n  {}: {}", file.path.display(), file.choice)).collect())
}
