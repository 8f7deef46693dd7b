//! Reads the rings of all processors, so that no sample is looked at before what led up to it.
//!
//! A file is mapped on one processor and runs on another, whose ring may fill far sooner. So whoever wants the
//! samples of one ring first empties them all, and leaves the other rings' samples for their own readers.

use std::sync::Arc;

use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashSet;
use rustix::time::{ClockId, clock_gettime};

use super::ring::Ring;
use super::system;
use super::young::Young;
use crate::files::FileTable;
use crate::record::{Change, Layout, Notice, Record, Sample};
use crate::spaces::{Placement, Spaces, Step};

/// How many nanoseconds of history gather before they are forgotten.
const MEMORY: u64 = 5_000_000_000;

struct Inbox {
    ring: Ring,
    /// Whole records of samples that have left the ring.
    samples: Vec<u8>,
    /// When its reader last came; that reader looks up nothing earlier.
    read_at: u64,
}

pub struct Journal {
    layout: Layout,
    inboxes: Vec<Inbox>,
    records: Vec<u8>,
    spaces: Spaces,
    forgotten_at: u64,
    /// The processes whose mappings have been listed since samples were last taken.
    listed: FxHashSet<u32>,
    pub files: FileTable,
    pub young: Young,
    /// The records that the kernel has said it dropped.
    pub lost: u64,
}

impl Journal {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            inboxes: Vec::new(),
            records: Vec::new(),
            spaces: Spaces::default(),
            forgotten_at: now(),
            listed: FxHashSet::default(),
            files: FileTable::default(),
            young: Young::default(),
            lost: 0,
        }
    }

    /// Returns the number by which to [take its samples](Self::take_samples).
    pub fn add_ring(&mut self, ring: Ring) -> usize {
        self.inboxes.push(Inbox { ring, samples: Vec::new(), read_at: 0 });
        self.inboxes.len() - 1
    }

    /// Takes in all that the kernel has written.
    pub fn catch_up(&mut self) {
        let mut records = std::mem::take(&mut self.records);
        for index in 0..self.inboxes.len() {
            self.inboxes[index].ring.drain(&mut records);
            let mut rest = &records[..];
            let mut before = rest;
            while let Some(record) = Record::take(&mut rest) {
                if record.kind == abi::PERF_RECORD_SAMPLE {
                    self.inboxes[index].samples.extend(&before[..before.len() - rest.len()]);
                } else {
                    self.lost += record.lost();
                    self.young.note(&record);
                    self.layout.notice(&record).inspect(|notice| self.note(notice));
                }
                before = rest;
            }
        }
        self.records = records;
    }

    /// Replaces the contents of `samples` with the records of the samples that have come in one ring.
    pub fn take_samples(&mut self, ring: usize, samples: &mut Vec<u8>) {
        let settled = self.inboxes.iter().map(|it| it.read_at).min().unwrap_or(0).saturating_sub(MEMORY);
        if settled > self.forgotten_at + MEMORY {
            self.spaces.forget_until(settled);
            self.forgotten_at = settled;
        }
        self.listed.clear();
        self.catch_up();
        samples.clear();
        std::mem::swap(samples, &mut self.inboxes[ring].samples);
        self.inboxes[ring].read_at = now();
        // A ring that was read early in the first round may have got what precedes a sample of a later one.
        self.catch_up();
    }

    /// Says that the samples of a ring will not be taken again.
    pub fn close_ring(&mut self, ring: usize) {
        self.inboxes[ring].read_at = u64::MAX;
    }

    /// The executable memory of the process of `sample`, which is in user code.
    pub fn placement(&mut self, sample: &Sample) -> Arc<Placement> {
        let is_known = self.spaces.placement(sample.pid, sample.time).window(sample.address).is_some();
        // The announcement was lost, or the process has joined a cgroup after it mapped its files.
        if !is_known && self.listed.insert(sample.pid) {
            self.list_mappings(sample.pid, sample.tid, sample.time).ok();
        }
        self.spaces.placement(sample.pid, sample.time).clone()
    }

    /// Takes what a thread of process `pid` has mapped now to have been there since `time`.
    pub fn list_mappings(&mut self, pid: u32, tid: u32, time: u64) -> Result<(), crate::Error> {
        system::for_each_mapping(tid, |mapped| self.note(&Notice { pid, time, change: Change::Map(mapped) }))
    }

    fn note(&mut self, notice: &Notice) {
        self.spaces.add(Step::new(notice, |mapped| self.files.bias(notice.pid, mapped)));
    }
}

/// The time by the clock of the records.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
