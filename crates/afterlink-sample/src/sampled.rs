//! Adds up samples.

use afterlink_profile::samples::Events;
use perf_event_open_sys::bindings as abi;

use crate::record::{Layout, Sample};
use crate::spaces::Placement;

/// What a recording holds about one binary.
#[derive(Clone, Debug, Default)]
pub struct Sampled {
    /// The evidence, in the binary's link-time addresses.
    pub events: Events,
    /// The number of samples in the recording.
    pub total: u64,
    /// The number of those that fell in the binary, or whose branch records reach into it.
    pub matched: u64,
    /// The number of records that the kernel dropped because they were not read in time.
    pub lost: u64,
}

impl Sampled {
    /// Adds a sample's program counter and its branch records, given where the binary lay.
    pub(crate) fn add(&mut self, sample: &Sample, layout: &Layout, placement: &Placement) {
        self.total += 1;
        let address = placement.translate(sample.address);
        let mut is_matched = address.is_some();
        if let Some(address) = address {
            *self.events.samples.entry(address).or_default() += 1;
        }
        // Only if every branch is kept does the code between two records run straight.
        let is_complete = layout.has_branch(abi::PERF_SAMPLE_BRANCH_ANY);
        let mut last_target = None;
        for (from, to) in sample.branches() {
            let (from, to) = (placement.translate(from), placement.translate(to));
            if let Some(range) = last_target.zip(from).filter(|(first, last)| is_complete && first <= last) {
                *self.events.ranges.entry(range).or_default() += 1;
            }
            if from.is_some() || to.is_some() {
                is_matched = true;
                if is_complete {
                    *self.events.branches.entry((from, to)).or_default() += 1;
                }
            }
            last_target = to;
        }
        self.matched += u64::from(is_matched);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.events.merge(other.events);
        self.total += other.total;
        self.matched += other.matched;
        self.lost += other.lost;
    }
}
