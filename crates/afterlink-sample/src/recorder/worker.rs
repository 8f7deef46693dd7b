//! Reads the samples of one processor.
//!
//! A trace needs the heap as it was at the sample, and a sample does not hold it. So the worker runs on the
//! processor whose samples it reads: when a sample wakes it, the scheduler takes that processor from the
//! sampled thread, which then stands still, without a signal or `ptrace`, until the trace is done.

use std::io::PipeReader;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use afterlink_elf::Binary;
use perf_event_open_sys::bindings as abi;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::Method;
use super::ring::Ring;
use super::system::FileOnDisk;
use crate::Sampled;
use crate::record::{Layout, Notice, Record};
use crate::spaces::{Spaces, Step};
use crate::trace::Tracer;

/// Time that short traces leave over goes to later ones, up to this many allowances.
const MAX_SAVINGS: u32 = 3;
/// The least time slice that the scheduler grants, in nanoseconds.
const SHORT_SLICE: u64 = 100_000;

/// The events of one processor, which share a ring.
pub struct Source {
    pub processor: usize,
    pub ring: Ring,
    pub events: Vec<OwnedFd>,
}

/// What all workers use.
pub struct Shared<'a> {
    pub binary: &'a Binary<'a>,
    pub file: FileOnDisk,
    pub method: Method,
    pub layout: Layout,
    /// The time for tracing that each sample earns.
    pub allowance: Duration,
    pub spaces: Mutex<Spaces>,
    /// The number of workers that still have threads to sample.
    pub active: AtomicUsize,
}

impl Shared<'_> {
    fn spaces(&self) -> MutexGuard<'_, Spaces> {
        self.spaces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, notice: &Notice) {
        self.spaces().add(Step::new(notice, self.binary, |mapped| self.file.is(mapped)));
    }
}

pub struct Outcome {
    pub sampled: Sampled,
    /// Whether the kernel forbade reading the memory of some process.
    pub was_refused: bool,
}

/// Reads `source` until its threads have ended or the other end of `stopped` is closed.
pub fn run(mut source: Source, shared: &Shared, stopped: &PipeReader) -> Outcome {
    let mut tracer = (shared.method == Method::Traces).then(|| Tracer::new(shared.binary));
    if tracer.is_some() {
        take_precedence_on(source.processor);
    }
    let (mut sampled, mut records, mut savings) = (Sampled::default(), Vec::new(), Duration::ZERO);
    // Any event of a ring reports its data, but one whose threads have ended reports only that.
    let mut living = &source.events[..];
    while let [event, others @ ..] = living {
        let mut waits = [PollFd::new(event, PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        if poll(&mut waits, None).is_ok() {
            if !waits[1].revents().is_empty() {
                living = &[];
            } else if waits[0].revents().intersects(PollFlags::HUP | PollFlags::ERR) {
                living = others;
            }
        }
        source.ring.drain(&mut records);
        let (mut rest, mut latest) = (&records[..], None);
        while let Some(record) = Record::take(&mut rest) {
            if let Some(notice) = shared.layout.notice(&record) {
                shared.note(&notice);
            } else if record.kind == abi::PERF_RECORD_SAMPLE
                && let Some(sample) = shared.layout.sample(record.body)
            {
                let placement = shared.spaces().placement(sample.pid, sample.time).clone();
                sampled.add(&sample, &shared.layout, &placement);
                latest = (!placement.is_empty()).then_some((sample, placement));
            }
        }
        // The memory has moved on from all earlier samples.
        if let Some((tracer, (sample, placement))) = tracer.as_mut().zip(latest) {
            let deadline = Instant::now() + (savings + shared.allowance).min(shared.allowance * MAX_SAVINGS);
            tracer.follow(&sample, &placement, deadline);
            savings = deadline.saturating_duration_since(Instant::now());
        }
    }
    shared.active.fetch_sub(1, Ordering::Relaxed);
    let was_refused = tracer.as_ref().is_some_and(Tracer::was_refused);
    tracer.into_iter().for_each(|tracer| tracer.report(&mut sampled.events));
    Outcome { sampled, was_refused }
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
