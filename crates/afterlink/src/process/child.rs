//! Running a command to its end, and stopping whatever it leaves behind.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::descendants::{DESCENDANTS, Descendants};
use crate::fs::temporary::CleanupLock;

/// How a command ended.
pub(crate) struct Ended {
    pub status: ExitStatus,
    /// From the start of its first process to the end of that process.
    pub time: Duration,
    /// How many processes it left that had to be stopped.
    pub stopped: usize,
}

/// What becomes of the processes that are still there when a command ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Leftovers {
    Stop,
    /// They run on, until a later command or [`stop_command`] stops them.
    Spare,
}

/// Runs `command` to its end.
pub(crate) fn run(command: &mut Command, leftovers: Leftovers) -> io::Result<Ended> {
    let descendants = DESCENDANTS.get();
    let (start, mut child) = {
        let _no_signal_yet = CleanupLock::take();
        let started = (Instant::now(), command.spawn()?);
        descendants.inspect(|descendants| descendants.expect_child());
        started
    };
    let status = match descendants {
        Some(descendants) => descendants.wait_for(&child),
        None => child.wait(),
    };
    let time = start.elapsed();
    let _no_signal_yet = CleanupLock::take();
    let stopped = descendants.filter(|_| leftovers == Leftovers::Stop).map_or(0, Descendants::stop);
    Ok(Ended { status: status?, time, stopped })
}

/// Stops the command that another thread [runs](run). Returns false if the process is not supervised.
pub(crate) fn stop_command() -> bool {
    let _no_signal_yet = CleanupLock::take();
    DESCENDANTS.get().map(Descendants::stop).is_some()
}
