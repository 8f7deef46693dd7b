//! One run of the command, in surroundings that do not tell the sides apart.
//!
//! Before each run, the side's bytes are written to a new file at one and the same path. So both have the
//! same name, neighbours, file system, owner, mode and age, and are wholly in the page cache. Luck in where
//! a file's pages lie in memory is drawn again for each run, and so is noise instead of bias.

use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::panic::resume_unwind;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::agreement::Observed;
use super::capture::{Capture, quote};
use super::pairs::{Run, SHORTEST_BUDGET, Side};
use super::replay::Replay;
use super::{Error, Files, Options};
use crate::fs::input::Input;
use crate::process::child;
use crate::process::signals::Interruptible;
use crate::process::workspace::{Route, Workspace};

/// How much of its standard error is shown when the command fails.
const ERROR_LINES: usize = 10;
const ERROR_LINE_BYTES: usize = 400;
/// The optimized side hangs if it takes this many times as long as the original, and the budget on top.
const HANGING_FACTOR: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Runner<'a> {
    options: &'a Options,
    /// Each original with its replacement, in the order of [`Side`].
    inputs: Vec<[Input; 2]>,
    workspace: Workspace,
    stdin: Replay,
    /// An inotify instance, which hears when a copy is opened.
    watcher: OwnedFd,
    interruption: Interruptible,
    start: Instant,
    runs: usize,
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
        let stdin = if options.replay_stdin { Replay::of_stdin() } else { Ok(Replay::NOTHING) };
        Ok(Self {
            options,
            inputs: options.files.iter().map(open).collect::<Result<_, Error>>()?,
            workspace: Workspace::prepare(&originals, &options.command, Route::Private)?,
            stdin: stdin.map_err(Error::Streams)?,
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
        let run = self.launch(side);
        // A signal explains whatever happened to this run.
        self.require_no_signal()?;
        let run = run?;
        if side == Side::Original {
            self.slowest_original = self.slowest_original.max(run.time);
        }

        let Observed { status, stderr, .. } = &run.observed;
        let (file, was_opened) = (self.inputs[0][0].path.clone(), self.was_opened()?);
        if status.success() && !was_opened {
            return Err(Error::NeverRan { file, run: self.runs });
        }
        if !status.success() && side == Side::Original {
            let lines = stderr.lines().known.into_iter().take(ERROR_LINES);
            let stderr = lines.flat_map(|line| ["\n  ".into(), quote(line, 0, ERROR_LINE_BYTES)]).collect();
            return Err(Error::OriginalFailed { file, run: self.runs, status: *status, stderr });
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
            inotify::add_watch(&self.watcher, &copy.path, WatchFlags::OPEN | WatchFlags::ONESHOT)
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
        thread::scope(|scope| {
            let feeder = feed.map(|feed| scope.spawn(feed));
            let [stdout, stderr] =
                [stdout_reader, stderr_reader].map(|pipe| scope.spawn(|| Capture::read(pipe)));
            let (running, end) = mpsc::channel::<()>();
            let limit = self.time_limit(side);
            let watchdog = scope.spawn(move || {
                Ok(end.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) && child::stop_command())
            });
            let cpu_time_before = cpu_time_of_children();
            let ended = self.workspace.launch(&connect);
            let cpu_time = cpu_time_of_children().saturating_sub(cpu_time_before);
            // The threads end when the command's ends of the pipes are closed here too.
            drop((connect, running));
            if finish(watchdog)? {
                let file = self.inputs[0][side as usize].path.clone();
                return Err(Error::Hangs { file, waited: limit, original: self.slowest_original });
            }
            let ended = ended.map_err(|error| self.explain(error, side))?;
            feeder.map(finish).transpose()?;
            let observed =
                Observed { status: ended.status, stdout: finish(stdout)?, stderr: finish(stderr)? };
            Ok(Run { time: ended.time, cpu_time, clock: self.start.elapsed(), observed })
        })
    }

    fn time_limit(&self, side: Side) -> Duration {
        let patience = self.options.budget.unwrap_or(SHORTEST_BUDGET).max(LEAST_PATIENCE);
        match side {
            Side::Original => Duration::MAX,
            Side::Optimized => patience.saturating_add(self.slowest_original * HANGING_FACTOR),
        }
    }

    /// Words an error that speaks of training.
    fn explain(&self, error: crate::Error, side: Side) -> Error {
        match error {
            crate::Error::Launch { program, cause } => {
                let file = self.inputs[0][side as usize].path.clone();
                Error::Launch { file, program, cause }
            }
            crate::Error::Namespace(cause) => Error::Namespace(cause),
            other => other.into(),
        }
    }
}

fn cannot_watch(errno: Errno) -> Error {
    Error::Watch(errno.into())
}

fn finish<T>(thread: ScopedJoinHandle<'_, io::Result<T>>) -> Result<T, Error> {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic)).map_err(Error::Streams)
}

/// The user and system time of all descendants that have been waited for.
fn cpu_time_of_children() -> Duration {
    // SAFETY: all zeros is a valid `rusage`, and the call only fills it in.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
