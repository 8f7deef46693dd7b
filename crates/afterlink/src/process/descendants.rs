//! Finding and stopping everything that a training command started.
//!
//! A process group would not do: daemons leave it, and a command outside the terminal's foreground group
//! cannot read the terminal. Instead we become a subreaper, so that orphans stay our descendants, and
//! walk the process tree in `/proc`.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

use super::census::{Status, process_ids};

/// How long a process has between SIGTERM and SIGKILL, and how long we then wait for it to go.
const GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Set once the process is [supervised](crate::supervise_process).
pub(super) static DESCENDANTS: OnceLock<Descendants> = OnceLock::new();

/// The processes started by this one from now on, however indirectly.
pub(crate) struct Descendants {
    /// Children from before our `exec`, such as the `tee` of `> >(tee log)`. They are not ours to stop.
    inherited: Vec<Pid>,
    /// Whether a thread waits for a child. No other may reap then, or it would go on waiting for the inherited.
    is_awaited: AtomicBool,
}

impl Descendants {
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let has_children = wait(WaitOptions::NOHANG).is_ok();
        let inherited = if has_children { descendants_except(&[]) } else { Vec::new() };
        Ok(Self { inherited, is_awaited: AtomicBool::new(false) })
    }

    /// Announces a call of [`wait_for`](Self::wait_for). No other thread may be in [`stop`](Self::stop).
    pub fn expect_child(&self) {
        self.is_awaited.store(true, Ordering::SeqCst);
    }

    /// Waits for `child`, and reaps orphans meanwhile: to a stop script, a zombie server is still running.
    pub fn wait_for(&self, child: &Child) -> io::Result<ExitStatus> {
        let status = loop {
            match retry_on_intr(|| wait(WaitOptions::empty())) {
                Ok(Some((pid, status))) if pid == Pid::from_child(child) => break Ok(status),
                Ok(_orphan) => {}
                Err(errno) => break Err(errno),
            }
        };
        self.is_awaited.store(false, Ordering::SeqCst);
        Ok(ExitStatus::from_raw(status?.as_raw()))
    }

    /// Ends them all, politely at first, and returns how many there were.
    pub fn stop(&self) -> usize {
        let found = self.remaining();
        for &pid in &found {
            // A process may have gone since we looked. One that is suspended must resume to see the signal.
            let _ = kill_process(pid, Signal::TERM);
            let _ = kill_process(pid, Signal::CONT);
        }
        let start = Instant::now();
        let mut remaining = found.clone();
        while !remaining.is_empty() && start.elapsed() < 2 * GRACE {
            if start.elapsed() >= GRACE {
                for &pid in &remaining {
                    let _ = kill_process(pid, Signal::KILL);
                }
            }
            thread::sleep(POLL_INTERVAL);
            remaining = self.remaining();
        }
        found.len()
    }

    fn remaining(&self) -> Vec<Pid> {
        if self.is_awaited.load(Ordering::SeqCst) {
            return descendants_except(&self.inherited);
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_reaped)) => {}
                Ok(None) => return descendants_except(&self.inherited),
                Err(_no_children) => return Vec::new(),
            }
        }
    }
}

/// Our descendants, parents first, without the `spared` ones and theirs.
fn descendants_except(spared: &[Pid]) -> Vec<Pid> {
    let pids = process_ids().into_iter().filter_map(Pid::from_raw).filter(|pid| !spared.contains(pid));
    let mut others: Vec<(Pid, Pid)> = pids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
    let mut family = vec![getpid()];
    let mut visited = 0;
    while let Some(&member) = family.get(visited) {
        family.extend(others.extract_if(.., |(_, parent)| *parent == member).map(|(pid, _)| pid));
        visited += 1;
    }
    family.split_off(1)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    Pid::from_raw(Status::read(pid.as_raw_nonzero().get())?.parent)
}
