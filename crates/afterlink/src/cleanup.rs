//! Temporary files and child processes, and how they go away when a signal ends the process.
//!
//! Whatever would need cleaning up is created under one lock. The thread that receives a fatal signal
//! takes that lock and keeps it, so nothing new can appear while it cleans up.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::Error;
use crate::descendants::Descendants;

const PREFIX: &str = ".afterlink-";

static TEMPORARIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static DESCENDANTS: OnceLock<Descendants> = OnceLock::new();
/// Whether the next SIGINT or SIGTERM only ends a recording or a comparison.
static IS_INTERRUPTIBLE: AtomicBool = AtomicBool::new(false);
/// Set by the signal handler itself, and so before a command that got the same signal is seen to end.
static WAS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

fn lock() -> MutexGuard<'static, Vec<Entry>> {
    TEMPORARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the process clean up after afterlink as the `afterlink` command does.
///
/// From now on SIGINT, SIGTERM, SIGQUIT and SIGHUP stop everything that a training command started,
/// daemons included, and remove temporary files before they end the process. Whatever a training command
/// leaves running is stopped too, and a file size limit gives an error instead of SIGXFSZ.
///
/// This takes over those signals and treats every later child process as part of training. It suits a
/// program that runs one step at a time and starts no processes of its own.
pub fn supervise_process() -> Result<(), Error> {
    install().map_err(Error::Supervise)
}

fn install() -> io::Result<()> {
    if DESCENDANTS.set(Descendants::adopt()?).is_err() {
        return Ok(());
    }
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    signal_hook::flag::register(SIGINT, WAS_INTERRUPTED.clone())?;
    signal_hook::flag::register(SIGTERM, WAS_INTERRUPTED.clone())?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGQUIT])?;
    if !runs_under_nohup() {
        signals.add_signal(SIGHUP)?;
    }
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in signals.forever() {
            let mut temporaries = lock();
            DESCENDANTS.wait().stop();
            if [SIGINT, SIGTERM].contains(&signal) && IS_INTERRUPTIBLE.swap(false, Ordering::SeqCst) {
                continue;
            }
            // A draft in a training directory must go first, or it would be rescued as the user's.
            temporaries.drain(..).rev().for_each(Entry::remove);
            // Dying of the signal itself is what tells a calling shell to stop its script too.
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

fn runs_under_nohup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGHUP, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// While this exists, the first SIGINT or SIGTERM stops child processes, but not this one.
pub(crate) struct Interruptible;

impl Interruptible {
    pub fn begin() -> Self {
        WAS_INTERRUPTED.store(false, Ordering::SeqCst);
        IS_INTERRUPTIBLE.store(true, Ordering::SeqCst);
        Self
    }

    pub fn has_come(&self) -> bool {
        WAS_INTERRUPTED.load(Ordering::SeqCst)
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        // A signal that has come may not have reached its thread yet, which then clears the flag itself.
        if !self.has_come() {
            IS_INTERRUPTIBLE.store(false, Ordering::SeqCst);
        }
    }
}

/// How a command ended.
pub(crate) struct Ended {
    pub status: ExitStatus,
    /// From the start of its first process to the end of that process.
    pub time: Duration,
    /// How many processes it left that had to be stopped.
    pub stopped: usize,
}

/// Runs `command` to its end.
pub(crate) fn run(command: &mut Command) -> io::Result<Ended> {
    let descendants = DESCENDANTS.get();
    let (start, mut child) = {
        let _no_signal_yet = lock();
        let started = (Instant::now(), command.spawn()?);
        descendants.inspect(|descendants| descendants.expect_child());
        started
    };
    let status = match descendants {
        Some(descendants) => descendants.wait_for(&child),
        None => child.wait(),
    };
    let time = start.elapsed();
    let _no_signal_yet = lock();
    let stopped = descendants.map_or(0, Descendants::stop);
    Ok(Ended { status: status?, time, stopped })
}

/// Stops the command that another thread [runs](run). Returns false if the process is not supervised.
pub(crate) fn stop_command() -> bool {
    let _no_signal_yet = lock();
    DESCENDANTS.get().map(Descendants::stop).is_some()
}

/// A file or directory tree that is removed when this is dropped, or by a fatal signal.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    pub fn file(directory: &Path, mode: u32) -> io::Result<(File, Self)> {
        let mut temporaries = lock();
        // Opening the file ourselves keeps its random name out of the error message.
        let (file, path) = tempfile::Builder::new()
            .prefix(PREFIX)
            .make_in(directory, |path| File::options().write(true).create_new(true).mode(mode).open(path))?
            .keep()?;
        temporaries.push(Entry { path: path.clone(), rescue: None });
        Ok((file, Self(path)))
    }

    /// A directory that only its owner can enter.
    pub fn directory(parent: &Path) -> io::Result<Self> {
        let mut temporaries = lock();
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?.keep();
        temporaries.push(Entry { path: path.clone(), rescue: None });
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `fill`, which adds entries to this directory, without a signal's clean-up racing it.
    pub fn fill<T>(&self, fill: impl FnOnce() -> T) -> T {
        let _no_signal_yet = lock();
        fill()
    }

    /// Has `rescue` take the user's files out of this directory before it is removed, however that comes about.
    /// If it returns false, the directory stays. It runs under the lock, so it cannot make a `Temporary`.
    pub fn rescue_with(&self, rescue: impl FnOnce() -> bool + Send + 'static) {
        if let Some(entry) = lock().iter_mut().find(|entry| entry.path == self.0) {
            entry.rescue = Some(Box::new(rescue));
        }
    }

    pub fn rename(self, to: &Path) -> io::Result<()> {
        let _no_signal_yet = lock();
        fs::rename(&self.0, to)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        lock().extract_if(.., |entry| entry.path == self.0).for_each(Entry::remove);
    }
}

/// A [`Temporary`], as the thread that receives signals knows it.
struct Entry {
    path: PathBuf,
    rescue: Option<Box<dyn FnOnce() -> bool + Send>>,
}

impl Entry {
    fn remove(self) {
        if self.rescue.is_none_or(|rescue| rescue()) {
            let _ = remove(&self.path);
        }
    }
}

/// Removes a file or a tree. Neither call follows symbolic links, of which a training directory is full.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}
