//! One run of the command, in surroundings that do not tell the sides apart.
//!
//! Before each run, the side's bytes are written to a new file at one and the same path. So both have the
//! same name, neighbours, file system, owner, mode and age, and are wholly in the page cache. Luck in where
//! a file's pages lie in memory is drawn again for each run, and so is noise instead of bias.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::agreement::Observed;
use super::capture::Capture;
use super::metric::Finder;
use super::pairs::{Run, SHORTEST_BUDGET, Side};
use super::{Error, Files, Hook, Measure, Options};
use crate::fs::input::Input;
use crate::process::census::{Census, Usage, code_files};
use crate::process::child::{self, Leftovers};
use crate::process::command::Connect;
use crate::process::replay::Replay;
use crate::process::signals::Interruptible;
use crate::process::workspace::{Route, StandIn, Workspace};

/// The optimized side hangs if it takes this many times as long as the original, and the budget on top.
const HANGING_FACTOR: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

const NO_TUNED_PROCESS: &str = "the tuned processes, since none was seen to work; the command or its set-up must \
    start them, and they must run for more than a few milliseconds";

pub(super) struct Runner<'a> {
    options: &'a Options,
    /// Each original with its replacement, in the order of [`Side`].
    inputs: Vec<[Input; 2]>,
    workspace: Workspace,
    stdin: Replay,
    finder: Option<Finder>,
    /// The paths by which a process is known to be a tuned one.
    marks: BTreeSet<PathBuf>,
    /// An inotify instance, which hears when a copy is opened.
    watcher: OwnedFd,
    interruption: Interruptible,
    start: Instant,
    runs: usize,
    /// With its set-up and tear-down.
    slowest_original: Duration,
}

impl<'a> Runner<'a> {
    pub fn prepare(options: &'a Options) -> Result<Self, Error> {
        if options.files.is_empty() || options.command.is_empty() {
            return Err(Error::NothingToCompare);
        }
        let open =
            |files: &Files| Ok([Input::open_any(&files.original)?, Input::open_any(&files.optimized)?]);
        let originals: Vec<&Path> = options.files.iter().map(|files| files.original.as_path()).collect();
        if options.judged_by() == Measure::Metric && options.metric.is_none() {
            return Err(Error::NoMeasure("a metric, since none is given; add --metric"));
        }
        let stdin = if options.replay_stdin { Replay::of_stdin() } else { Ok(None) };
        let inputs = options.files.iter().map(open).collect::<Result<_, Error>>()?;
        let scripts = Vec::from_iter(options.setup.iter().chain(&options.teardown).cloned());
        let route = if options.in_place { Route::InPlace } else { Route::Private };
        let workspace = Workspace::prepare_with_others(&originals, &options.command, &scripts, route)?;
        Ok(Self {
            options,
            inputs,
            marks: marks(&differing(&workspace, &options.files)),
            workspace,
            stdin: stdin.map_err(Error::Streams)?.unwrap_or(Replay::NOTHING),
            finder: options.metric.as_ref().map(Finder::new).transpose()?,
            watcher: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(cannot_watch)?,
            interruption: Interruptible::begin(),
            start: Instant::now(),
            runs: 0,
            slowest_original: Duration::ZERO,
        })
    }

    pub fn run(&mut self, side: Side) -> Result<Run, Error> {
        self.runs += 1;
        self.put_in_place(side)?;
        self.require_no_signal()?;
        let start = Instant::now();
        let run = self.workspace.with_copies(|| self.watch_copies().and_then(|()| self.launch(side)));
        // A signal explains whatever happened to this run.
        self.require_no_signal()?;
        let run = run??;
        if side == Side::Original {
            self.slowest_original = self.slowest_original.max(start.elapsed());
        }

        let Observed { status, stdout, stderr } = &run.observed;
        let (file, was_opened) = (self.inputs[0][0].path.clone(), self.was_opened()?);
        if !status.success() && side == Side::Original {
            return Err(Error::OriginalFailed {
                file,
                run: self.runs,
                status: *status,
                stderr: stderr.excerpt(),
            });
        }
        if !status.success() {
            return Ok(run);
        }
        if !was_opened {
            return Err(Error::NeverRan { file, run: self.runs });
        }
        if let (Some(metric), None) = (&self.options.metric, run.figure) {
            return Err(Error::NoFigure {
                pattern: metric.pattern.clone(),
                run: self.runs,
                output: stdout.excerpt(),
            });
        }
        if self.options.judged_by() == Measure::TunedCpuTime && run.tuned_cpu_time.is_none() {
            return Err(Error::NoMeasure(NO_TUNED_PROCESS));
        }
        Ok(run)
    }

    fn require_no_signal(&self) -> Result<(), Error> {
        if self.interruption.has_come() { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn put_in_place(&self, side: Side) -> Result<(), Error> {
        for (inputs, copy) in self.inputs.iter().zip(self.workspace.copies()) {
            let input = &inputs[side as usize];
            input.require_unchanged().map_err(|_| Error::Changed(input.path.clone()))?;
            self.workspace.renew(copy, input.bytes(), &inputs[0].metadata)?;
        }
        Ok(())
    }

    fn watch_copies(&self) -> Result<(), Error> {
        for copy in differing(&self.workspace, &self.options.files) {
            inotify::add_watch(
                &self.watcher,
                self.workspace.place_of(copy),
                WatchFlags::OPEN | WatchFlags::ONESHOT,
            )
            .map_err(cannot_watch)?;
        }
        Ok(())
    }

    /// Whether any copy has been executed, loaded or read since the last call.
    fn was_opened(&self) -> Result<bool, Error> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(&self.watcher, &mut buffer);
        let mut was_opened = false;
        loop {
            match events.next() {
                Ok(event) => was_opened |= event.events().contains(ReadFlags::OPEN),
                Err(Errno::AGAIN) => return Ok(was_opened),
                Err(errno) => return Err(cannot_watch(errno)),
            }
        }
    }

    fn launch(&self, side: Side) -> Result<Run, Error> {
        let (stdin, feed) = self.stdin.open().map_err(Error::Streams)?;
        let (stdout_reader, stdout) = io::pipe().map_err(Error::Streams)?;
        let (stderr_reader, stderr) = io::pipe().map_err(Error::Streams)?;
        let connect = move |command: &mut Command| {
            command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
            Ok(())
        };
        let finder = self.finder.as_ref();
        thread::scope(|scope| {
            let feeder = feed.map(|feed| scope.spawn(feed));
            let [stdout, stderr] =
                [stdout_reader, stderr_reader].map(|pipe| scope.spawn(move || read(pipe, finder)));
            let (running, end) = mpsc::channel::<()>();
            let limit = self.time_limit(side);
            let watchdog = scope.spawn(move || {
                Ok(end.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) && child::stop_command())
            });
            let timed = self.between_hooks(side, &connect);
            // The threads end when the command's ends of the pipes are closed here too.
            drop((connect, running));
            if finish(watchdog)? {
                let file = self.inputs[0][side as usize].path.clone();
                return Err(Error::Hangs { file, waited: limit, original: self.slowest_original });
            }
            let timed = timed?;
            feeder.map(finish).transpose()?;
            let ((stdout, on_stdout), (stderr, on_stderr)) = (finish(stdout)?, finish(stderr)?);
            Ok(Run {
                figure: on_stdout.or(on_stderr).filter(|figure| figure.is_normal() && *figure > 0.0),
                clock: self.start.elapsed(),
                observed: Observed { stdout, stderr, ..timed.observed },
                ..timed
            })
        })
    }

    /// Runs the set-up, the command and the tear-down, and stops what they leave. The result has no output yet.
    fn between_hooks(&self, side: Side, connect: &Connect<'_>) -> Result<Run, Error> {
        let Options { setup, teardown, command, .. } = self.options;
        let file = &self.inputs[0][side as usize].path;
        let has_hooks = setup.is_some() || teardown.is_some();
        // Watching costs a little, and tells nothing new about a command that is the tuned program itself.
        let is_watched = has_hooks || command[0] != "{}" || self.options.judged_by() == Measure::TunedCpuTime;
        let census = is_watched.then(Census::new);
        let hook = |hook: Hook, script: &Option<_>| {
            script.as_deref().map_or(Ok(()), |script| hook.run(script, &self.workspace, file))
        };
        let leftovers = if has_hooks { Leftovers::Spare } else { Leftovers::Stop };
        let timed = hook(Hook::Setup, setup).and_then(|()| {
            self.require_no_signal()?;
            self.time(connect, leftovers, census).map_err(|error| Error::of_launch(error, file))
        });
        let torn_down = hook(Hook::Teardown, teardown);
        child::stop_command();
        // If the command has failed, as when a server has crashed, that is the news.
        timed.and_then(|run| if run.observed.status.success() { torn_down.map(|()| run) } else { Ok(run) })
    }

    fn time(
        &self,
        connect: &Connect<'_>,
        leftovers: Leftovers,
        census: Option<Census>,
    ) -> Result<Run, crate::Error> {
        let launch = || self.workspace.launch(connect, leftovers);
        let (ended, cpu_time, tuned_cpu_time) = if let Some(mut census) = census {
            let ended = census.during(launch)?;
            let all = if leftovers == Leftovers::Spare {
                census.time_of(|_| true)
            } else {
                census.reaped().total()
            };
            let tuned = census.time_of(|process| !process.files.is_disjoint(&self.marks));
            (ended, all, Some(tuned.min(all)).filter(|time| !time.is_zero()))
        } else {
            let before = Usage::of_children();
            (launch()?, Usage::of_children().since(before).total(), None)
        };
        let observed = Observed { status: ended.status, ..Observed::default() };
        Ok(Run { time: ended.time, cpu_time, tuned_cpu_time, observed, ..Run::default() })
    }

    fn time_limit(&self, side: Side) -> Duration {
        let patience = self.options.budget.unwrap_or(SHORTEST_BUDGET).max(LEAST_PATIENCE);
        match side {
            Side::Original => Duration::MAX,
            Side::Optimized => patience.saturating_add(self.slowest_original * HANGING_FACTOR),
        }
    }
}

/// The copies of the `files` that are not compared with themselves, as a launcher is. If there are none, all count.
fn differing<'w>(workspace: &'w Workspace, files: &[Files]) -> Vec<&'w StandIn> {
    let is_same = |pair: &Files| pair.original == pair.optimized;
    let counts = |pair: &Files| !is_same(pair) || files.iter().all(is_same);
    workspace.copies().iter().zip(files).filter(|(_, pair)| counts(pair)).map(|(copy, _)| copy).collect()
}

/// The paths of the copies, as `/proc` may show them. The C library and the loader are in every process, the load generator
/// too, so they count only if nothing else is compared.
fn marks(all: &[&StandIn]) -> BTreeSet<PathBuf> {
    let common = code_files("/proc/self".as_ref());
    let has_others = all.iter().any(|copy| !common.contains(copy.original()));
    let telling = all.iter().filter(|copy| !has_others || !common.contains(copy.original()));
    telling.flat_map(|copy| [copy.original().into(), copy.path.clone()]).collect()
}

fn read(pipe: PipeReader, finder: Option<&Finder>) -> io::Result<(Capture, Option<f64>)> {
    match finder {
        Some(finder) => finder.read(pipe),
        None => Ok((Capture::read(pipe)?, None)),
    }
}

fn cannot_watch(errno: Errno) -> Error {
    Error::Watch(errno.into())
}

fn finish<T>(thread: ScopedJoinHandle<'_, io::Result<T>>) -> Result<T, Error> {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic)).map_err(Error::Streams)
}
