//! Reads the samples of one processor.
//!
//! A trace needs the heap as it was at the sample, and a sample does not hold it. So the worker runs on the
//! processor whose samples it reads: when a sample wakes it, the scheduler takes that processor from the
//! sampled thread, which then stands still, without a signal or `ptrace`, until the trace is done.

use std::io::PipeReader;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::event::Attributes;
use super::journal::{self, Journal};
use super::target::Source;
use super::{Method, system};
use crate::Sampled;
use crate::record::Record;
use crate::trace::{Deadlines, Tracer};

/// Time that short traces leave over goes to later ones, up to this many allowances.
const MAX_SAVINGS: u32 = 4;
/// This many of them are kept for traces that find new code.
const RESERVE: u32 = 2;
/// The least time slice that the scheduler grants, in nanoseconds.
const SHORT_SLICE: u64 = 100_000;
/// A ring that is slow to fill is still read this often, so that the journal can forget.
const READ_INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// How many young threads are looked at in each period, for each processor.
const YOUNG_PER_PROCESSOR: usize = 8;

/// What all workers use.
pub struct Shared {
    pub attributes: Attributes,
    /// The time for tracing that each sample earns.
    pub allowance: Duration,
    pub journal: Mutex<Journal>,
    /// The number of workers that still have threads to sample.
    pub active: AtomicUsize,
}

impl Shared {
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct Outcome {
    /// In the addresses that [all files share](crate::files).
    pub sampled: Sampled,
    pub kernel_samples: u64,
    /// Whether the kernel forbade reading the memory of some process.
    pub was_refused: bool,
}

/// How much processor time a worker may use. All that it uses is taken from the sampled threads, waking up included.
struct Budget {
    allowance: Duration,
    earned: Duration,
}

impl Budget {
    /// Adds one allowance, and returns how much is left to spend.
    fn earn(&mut self) -> Duration {
        let used = processor_time();
        // A debt is forgiven, or many records that are not samples would put an end to tracing.
        self.earned = (self.earned.max(used) + self.allowance).min(used + self.allowance * MAX_SAVINGS);
        self.earned - used
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// Reads `source` until its threads have ended or the other end of `stopped` is closed.
pub fn run(source: &Source, shared: &Shared, stopped: &PipeReader) -> Outcome {
    let mut tracer = (shared.attributes.method == Method::Traces).then(Tracer::new);
    if tracer.is_some() {
        take_precedence_on(source.processor);
    }
    let (layout, own_pid) = (shared.attributes.layout(), std::process::id());
    let (mut outcome, mut records) = (Outcome::default(), Vec::new());
    let mut budget = Budget { allowance: shared.allowance, earned: processor_time() };
    // Any event of a ring reports its data, but one whose threads have ended reports only that.
    let mut living = &source.events[..];
    while let [event, others @ ..] = living {
        let mut waits = [PollFd::new(event, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        if poll(&mut waits, Some(&READ_INTERVAL)).is_ok() {
            if !waits[1].revents().is_empty() {
                living = &[];
            } else if waits[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
                living = others;
            }
        }
        let mut journal = shared.journal();
        journal.take_samples(source.ring, &mut records);
        let (mut rest, mut samples) = (&records[..], Vec::new());
        while let Some(record) = Record::take(&mut rest) {
            // We may be in the cgroup ourselves.
            let Some(sample) = layout.sample(record.body).filter(|it| it.pid != own_pid) else { continue };
            journal.young.remove(sample.tid);
            if record.is_in_kernel() {
                outcome.kernel_samples += 1;
            } else {
                samples.push((journal.placement(&sample), sample));
            }
        }
        drop(journal);
        for (placement, sample) in &samples {
            outcome.sampled.add(sample, &layout, placement);
        }
        // The memory has moved on from all earlier samples.
        if let Some((tracer, (placement, sample))) = tracer.as_mut().zip(samples.last()) {
            let (savings, now) = (budget.earn(), Instant::now());
            let familiar = now + savings.saturating_sub(shared.allowance * RESERVE);
            tracer.follow(sample, placement, Deadlines { familiar, last: now + savings });
        }
    }
    shared.journal().close_ring(source.ring);
    shared.active.fetch_sub(1, Ordering::Relaxed);
    if let Some(tracer) = tracer {
        outcome.was_refused = tracer.was_refused();
        tracer.report(&mut outcome.sampled.events);
    }
    outcome
}

/// Has the [young](super::young) threads that are running sampled once in each `period`, until `stopped` is closed.
pub fn watch_young(sources: &[Source], period: Duration, shared: &Shared, stopped: &PipeReader) {
    let Ok(period) = Timespec::try_from(period) else { return };
    let mut single_events = Vec::new();
    while !matches!(poll(&mut [PollFd::new(stopped, PollFlags::IN)], Some(&period)), Ok(1..)) {
        single_events.clear();
        let mut journal = shared.journal();
        journal.catch_up();
        let threads = journal.young.youngest(YOUNG_PER_PROCESSOR * sources.len(), journal::now());
        drop(journal);
        let mut free: Vec<_> = sources.iter().collect();
        for tid in threads {
            let Some(processor) = system::processor_of_runnable(tid) else { continue };
            // Of those that wait for one processor, only one runs.
            if let Some(index) = free.iter().position(|source| source.processor == processor) {
                let owner = &free.swap_remove(index).events[0];
                single_events.extend(shared.attributes.open_single(tid, processor, owner));
            }
        }
    }
}

/// Moves this thread to `processor`, and asks to run there as soon as it wakes. If either is refused,
/// traces see memory that is a little newer than their registers.
fn take_precedence_on(processor: usize) {
    if processor < CpuSet::MAX_CPU {
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(None, &only).ok();
    }
    // From Linux 6.12 on, a waking thread displaces one with a longer slice. Before, having slept does that.
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SHORT_SLICE,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the call only reads `attributes`, which states its own size.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
