//! What the process does when a signal asks it to end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::{io, mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::descendants::{DESCENDANTS, Descendants};
use crate::Error;
use crate::fs::temporary::CleanupLock;

/// Whether the next SIGINT or SIGTERM only ends a recording or a comparison.
static IS_INTERRUPTIBLE: AtomicBool = AtomicBool::new(false);
/// Set by the signal handler itself, and so before a command that got the same signal is seen to end.
static WAS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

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
            let mut lock = CleanupLock::take();
            DESCENDANTS.wait().stop();
            if [SIGINT, SIGTERM].contains(&signal) && IS_INTERRUPTIBLE.swap(false, Ordering::SeqCst) {
                continue;
            }
            lock.remove_temporaries();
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
