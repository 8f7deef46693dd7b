//! The threads that have not yet run for one period.
//!
//! A new thread inherits a timer with a whole period to go, so one that ends sooner would never be sampled. Until its
//! first sample it is therefore watched by the clock on the wall: once in each period, those that are running are
//! interrupted once. That gives them as many samples for their time as any other thread gets.

use std::collections::BTreeSet;

use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;

use crate::record::Record;

/// After this many nanoseconds without a sample, a thread is taken to be one of a pool, which its timer will reach.
const MAX_AGE: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Young {
    /// When each thread started.
    births: FxHashMap<u32, u64>,
    by_age: BTreeSet<(u64, u32)>,
}

impl Young {
    /// Follows the starts and ends of threads. An end that is read before its start leaves an entry that expires.
    pub fn note(&mut self, record: &Record) {
        let Some((tid, time)) = record.task() else { return };
        self.remove(tid);
        if record.kind == abi::PERF_RECORD_FORK {
            self.births.insert(tid, time);
            self.by_age.insert((time, tid));
            self.expire(time);
        }
    }

    pub fn contains(&self, tid: u32) -> bool {
        self.births.contains_key(&tid)
    }

    pub fn remove(&mut self, tid: u32) {
        if let Some(birth) = self.births.remove(&tid) {
            self.by_age.remove(&(birth, tid));
        }
    }

    /// Up to `count` threads that are young at `time`, the youngest first.
    pub fn youngest(&mut self, count: usize, time: u64) -> Vec<u32> {
        self.expire(time);
        self.by_age.iter().rev().take(count).map(|&(_, tid)| tid).collect()
    }

    fn expire(&mut self, time: u64) {
        while let Some(&(_, tid)) = self.by_age.first().filter(|(birth, _)| birth + MAX_AGE < time) {
            self.remove(tid);
        }
    }
}
