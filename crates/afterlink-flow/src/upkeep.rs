//! Keeping a function's branch profile consistent while it is read, merged and cleared.
//!
//! [`Records`] gathers raw counts, and a record that does not fit the graph costs only itself.
//! [`Records::finish`] hands them to [`crate::infer`], which supplies block counts and missing fall-throughs
//! and is the one step that restores conservation. The resulting [`Profile`] stays conserved.
//!
//! Put every way of leaving a block into the graph: an edge from each thrower to its landing pad, and an
//! edge to a block with no successors for a conditional tail call. A landing pad that several blocks
//! share is then charged once among them, and a fall-through gets what is truly left.
//!
//! ```
//! use afterlink_flow::{Cfg, infer::Costs, upkeep::Records};
//!
//! // Block 0 falls through to 1 or branches to 2. Only taken branches were recorded.
//! let cfg = Cfg::from_lists(&[0], &[vec![1, 2], vec![2], vec![]]);
//! let mut records = Records::new(&cfg);
//! records.add_entry(0, 100);
//! records.add_branch(0, 2, 30, Some(4));
//! assert!(!records.add_branch(2, 1, 9, None));
//! let profile = records.finish(|edge| cfg.target(edge) == cfg.source(edge) + 1, &Costs::COUNTERS);
//! assert_eq!(profile.flow().blocks, [100, 70, 100]);
//! assert_eq!([0, 1].map(|edge| profile.mispredictions(edge)), [None, Some(4)]);
//! ```

use rustc_hash::FxHashMap;

use crate::infer::{Costs, Observed, Weight, infer_fitting};
use crate::{Cfg, Flow, FlowError};

/// The raw counts of one function. Repeated records add up, saturating at `u64::MAX`.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    cfg: &'a Cfg,
    observed: Observed,
    mispredictions: Vec<Option<u64>>,
    entry_slots: FxHashMap<u32, usize>,
    rejected: usize,
}

impl<'a> Records<'a> {
    /// Starts with no records.
    pub fn new(cfg: &'a Cfg) -> Self {
        let entry_slots =
            cfg.entries().iter().enumerate().rev().map(|(slot, &block)| (block, slot)).collect();
        let mispredictions = vec![Some(0); cfg.edge_count()];
        Records { cfg, observed: Observed::unknown(cfg), mispredictions, entry_slots, rejected: 0 }
    }

    /// Records arrivals from outside. Returns false, and drops the record, if the block is no entry.
    pub fn add_entry(&mut self, block: u32, count: u64) -> bool {
        let weight = self.entry_slots.get(&block).map(|&slot| &mut self.observed.entries[slot]);
        add(weight, count, &mut self.rejected)
    }

    /// Records executions of a block, such as a landing pad's arrivals or the count of a call in it.
    /// Returns false, and drops the record, if there is no such block.
    pub fn add_block(&mut self, block: u32, count: u64) -> bool {
        add(self.observed.blocks.get_mut(block as usize), count, &mut self.rejected)
    }

    /// Records a branch, on the first edge between the blocks. `mispredictions` is `None` if they were
    /// not measured. Returns false, and drops the record, if there is no such edge.
    pub fn add_branch(&mut self, from: u32, to: u32, count: u64, mispredictions: Option<u64>) -> bool {
        let edge = self.cfg.blocks().contains(&to).then(|| self.cfg.find_edge(from, to)).flatten();
        if let Some(edge) = edge {
            let total = &mut self.mispredictions[edge as usize];
            *total = sum_if_measured(*total, mispredictions);
        }
        add(edge.map(|edge| &mut self.observed.edges[edge as usize]), count, &mut self.rejected)
    }

    /// The number of records that did not fit.
    pub fn rejected(&self) -> usize {
        self.rejected
    }

    /// Infers the whole profile.
    ///
    /// `unrecorded` names the edges that the profile's source does not see, such as fall-throughs and
    /// edges to landing pads. Those are inferred if they have no record. Any other edge without a record
    /// did not run, and neither did an entry without one if some other entry has one.
    pub fn finish(mut self, unrecorded: impl Fn(u32) -> bool, costs: &Costs) -> Profile {
        for (edge, weight) in self.cfg.edges().zip(&mut self.observed.edges) {
            if *weight == Weight::Unknown && unrecorded(edge) {
                self.mispredictions[edge as usize] = None;
            } else if *weight == Weight::Unknown {
                *weight = Weight::Known(0);
            }
        }
        if self.observed.entries.iter().any(|&weight| weight != Weight::Unknown) {
            let silent = self.observed.entries.iter_mut().filter(|weight| **weight == Weight::Unknown);
            silent.for_each(|weight| *weight = Weight::Known(0));
        }
        Profile::settle(self.cfg, &self.observed, self.mispredictions, costs)
    }
}

fn add(weight: Option<&mut Weight>, count: u64, rejected: &mut usize) -> bool {
    let Some(weight) = weight else {
        *rejected += 1;
        return false;
    };
    *weight = Weight::Known(weight.count().unwrap_or(0).saturating_add(count));
    true
}

fn sum_if_measured(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    Some(first?.saturating_add(second?))
}

/// A conserved flow, with the mispredictions of each edge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    flow: Flow,
    mispredictions: Vec<Option<u64>>,
}

/// What one slot of a jump table was used for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotCount {
    /// The jumps through the slot.
    pub count: u64,
    /// How many of them are known to have been mispredicted.
    pub mispredictions: u64,
}

impl Profile {
    /// Wraps a flow whose mispredictions were not measured.
    ///
    /// # Errors
    /// If the flow does not pass [`Flow::check`].
    pub fn from_flow(cfg: &Cfg, flow: Flow) -> Result<Profile, FlowError> {
        flow.check(cfg)?;
        Ok(Profile { flow, mispredictions: vec![None; cfg.edge_count()] })
    }

    fn settle(
        cfg: &Cfg,
        observed: &Observed,
        mut mispredictions: Vec<Option<u64>>,
        costs: &Costs,
    ) -> Profile {
        let flow = infer_fitting(cfg, observed, costs);
        for (missed, &count) in mispredictions.iter_mut().zip(&flow.edges) {
            *missed = missed.map(|missed| missed.min(count));
        }
        Profile { flow, mispredictions }
    }

    /// The counts of blocks, edges and entries.
    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// How often the edge was mispredicted, at most its count. `None` if that was not measured.
    pub fn mispredictions(&self, edge: u32) -> Option<u64> {
        self.mispredictions[edge as usize]
    }

    /// The counts of the slots of a jump table, given each slot's target and the blocks that jump through it.
    ///
    /// Slots with the same target share its count evenly, so the table's total is that of its edges.
    pub fn jump_table_counts(&self, cfg: &Cfg, dispatchers: &[u32], slots: &[u32]) -> Vec<SlotCount> {
        let mut targets: FxHashMap<u32, (u64, SlotCount)> = FxHashMap::default();
        slots.iter().for_each(|&target| targets.entry(target).or_default().0 += 1);
        for edge in dispatchers.iter().flat_map(|&block| cfg.out_edges(block)) {
            if let Some((_, total)) = targets.get_mut(&cfg.target(edge)) {
                total.count = total.count.saturating_add(self.flow.edges[edge as usize]);
                total.mispredictions =
                    total.mispredictions.saturating_add(self.mispredictions(edge).unwrap_or(0));
            }
        }
        let take_share = |target: &u32| {
            let (sharers, left) = targets.entry(*target).or_default();
            let [count, mispredictions] = [&mut left.count, &mut left.mispredictions].map(|left| {
                let share = left.div_ceil(*sharers);
                *left -= share;
                share
            });
            *sharers -= 1;
            SlotCount { count, mispredictions }
        };
        slots.iter().map(take_share).collect()
    }

    /// Adds the profile of a function with the same graph, as when the two are folded into one.
    ///
    /// An edge's mispredictions stay measured unless it ran without that measurement in either profile.
    ///
    /// # Errors
    /// If either profile belongs to another graph. Nothing changes then.
    pub fn merge(&mut self, cfg: &Cfg, twin: &Profile) -> Result<(), FlowError> {
        self.flow.check(cfg)?;
        twin.flow.check(cfg)?;
        let sums = |ours: &[u64], theirs: &[u64]| {
            ours.iter()
                .zip(theirs)
                .map(|(&ours, &theirs)| Weight::Known(ours.saturating_add(theirs)))
                .collect()
        };
        let observed = Observed {
            blocks: sums(&self.flow.blocks, &twin.flow.blocks),
            edges: sums(&self.flow.edges, &twin.flow.edges),
            entries: sums(&self.flow.entries, &twin.flow.entries),
        };
        let missed = |edge: u32| match (self.flow.edges[edge as usize], twin.flow.edges[edge as usize]) {
            (_, 0) => self.mispredictions(edge),
            (0, _) => twin.mispredictions(edge),
            _ => sum_if_measured(self.mispredictions(edge), twin.mispredictions(edge)),
        };
        // The sums balance already, unless one of them saturated.
        *self = Self::settle(cfg, &observed, cfg.edges().map(missed).collect(), &Costs::COUNTERS);
        Ok(())
    }

    /// Sets every count to 0, those of the entries included.
    pub fn clear(&mut self) {
        [&mut self.flow.blocks, &mut self.flow.edges, &mut self.flow.entries]
            .into_iter()
            .for_each(|counts| counts.fill(0));
        self.mispredictions.fill(Some(0));
    }
}
