//! Chooses the edges to count, and where each counter stands.
//!
//! Counts are conserved at every block, so those of a spanning tree follow from the rest. The tree takes the
//! edges that would cost most to count.

use afterlink_analysis::Function;
use afterlink_analysis::function::{BlockId, Liveness};
use afterlink_arch::Exclusive;
use afterlink_flow::{Cfg, counters, frequency};
use afterlink_profile::{EdgeCount, estimate};

use crate::ids::Id;
use crate::ir::CounterId;

/// The cost of a counter that needs a jump of its own, and of one that must keep the flags, against a plain one.
const DETOUR_COST: f64 = 2.0;
const LIVE_FLAGS_COST: f64 = 4.0;

/// The counters of one function, numbered in the order of their edges.
pub(super) struct Placement {
    pub counters: u32,
    /// The counter at the start of each block.
    pub in_block: Vec<Option<CounterId>>,
    /// For each edge of the function's shape, the counter that needs a block of its own.
    pub on_edge: Vec<Option<CounterId>>,
}

impl Placement {
    /// Sets the count of each of `edges`, which are those of the function's shape, to 1 if it gets a counter.
    pub fn choose(function: &Function, cfg: &Cfg, flags: &Liveness, edges: &mut [EdgeCount]) -> Self {
        let probabilities = estimate::branch_probabilities(function, cfg);
        let frequencies = frequency::block_frequencies(cfg, &probabilities);
        let mut arrivals = vec![0u32; cfg.block_count()];
        edges.iter().filter_map(|edge| edge.to).for_each(|block| arrivals[block as usize] += 1);
        let is_watched = within_exclusive_pairs(function, cfg);
        let can_count = |block: &BlockId| function.block(*block).is_code() && !is_watched[*block as usize];
        // The block that runs exactly when the edge does.
        let host = |edge: &EdgeCount| {
            let entered = edge.to.filter(|&to| arrivals[to as usize] == 1).filter(can_count);
            entered.or(edge.from.filter(|&from| cfg.successors(from).len() <= 1).filter(can_count))
        };
        let costs = edges.iter().enumerate().map(|(index, edge)| {
            let frequency = match (edge.from, edge.to) {
                (Some(from), _) => frequencies[from as usize] * probabilities.get(index).unwrap_or(&1.0),
                (None, to) => f64::from(to == Some(0)),
            };
            // A block of its own needs the CFI row of the edge's target, and so one in this function.
            let Some(place) = host(edge).or(edge.to.filter(can_count)) else { return f64::INFINITY };
            let keeps_flags = flags.at_start(place) & function.program.abi.counter_flags != 0;
            frequency
                * if host(edge).is_none() { DETOUR_COST } else { 1.0 }
                * if keeps_flags { LIVE_FLAGS_COST } else { 1.0 }
        });
        let costs: Vec<f64> = costs.collect();
        let outside = cfg.block_count() as u32;
        let ends: Vec<_> =
            edges.iter().map(|edge| (edge.from.unwrap_or(outside), edge.to.unwrap_or(outside))).collect();
        let counted = counters::place(cfg.block_count() + 1, &ends, &costs);

        let mut placement =
            Self { counters: 0, in_block: vec![None; cfg.block_count()], on_edge: vec![None; edges.len()] };
        for (index, edge) in
            edges.iter_mut().enumerate().filter(|&(index, _)| counted[index] && costs[index].is_finite())
        {
            let slot = match host(edge) {
                Some(block) => &mut placement.in_block[block as usize],
                None => &mut placement.on_edge[index],
            };
            *slot = Some(CounterId::new(placement.counters as usize));
            placement.counters += 1;
            edge.count = 1;
        }
        placement
    }
}

/// Marks the blocks that may start between the halves of an exclusive pair. A counter's store would make it fail for ever.
fn within_exclusive_pairs(function: &Function, cfg: &Cfg) -> Vec<bool> {
    let first_half =
        |block: BlockId| function.body(function.block(block)).iter().find_map(|it| it.exclusive());
    let mut pending: Vec<BlockId> =
        cfg.blocks().filter(|&it| first_half(it) == Some(Exclusive::Store)).collect();
    let mut is_within = vec![false; cfg.block_count()];
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut is_within[block as usize], true) {
            let sources = cfg.in_edges(block).iter().map(|&edge| cfg.source(edge));
            pending.extend(sources.filter(|&source| first_half(source).is_none()));
        }
    }
    is_within
}
