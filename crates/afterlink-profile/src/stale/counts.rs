//! Infers the flow of a function from the counts of the blocks that it has kept.

use afterlink_analysis::Function;
use afterlink_flow::infer::{self, Costs, Observed, Slopes, Weight};
use afterlink_flow::{Cfg, Flow};
use rustc_hash::FxHashMap;

use super::blocks::{Blocks, Pairing};
use crate::estimate;
use crate::matching::static_flow;

/// A function's own count is the surest. New code is cheap to enter, since flow has to pass somewhere.
const COSTS: Costs = Costs {
    entry: Slopes { increase: 1000, decrease: 1000 },
    zero_block: 100,
    zero_edge: 100,
    unknown_edge: 6,
    ..Costs::STALE
};
/// For this many calls, one more is added to explore new code.
const CALLS_PER_EXPLORER: u64 = 8;
/// How much an explorer heeds static estimates, against 1 for the inferred flow.
const DOUBT: f64 = 0.5;

/// The flow of `function`, given the counts that were carried over.
pub(super) fn infer(function: &Function, cfg: &Cfg, observed: &Observed) -> Flow {
    let Ok(flow) = infer::infer(cfg, observed, &COSTS) else { return Flow::zero(cfg) };
    let is_settled = |block| {
        flow.blocks[block as usize] == 0
            || cfg.out_edges(block).len() < 2
            || cfg.out_edges(block).all(|edge| observed.edges[edge as usize] != Weight::Unknown)
    };
    if cfg.blocks().all(is_settled) {
        return flow;
    }

    // The cheapest flow takes one path through new code. A few more calls try the other plausible ones.
    let mut weights = estimate::branch_probabilities(function, cfg);
    for block in cfg.blocks().filter(|&block| flow.blocks[block as usize] > 0) {
        for edge in cfg.out_edges(block).map(|edge| edge as usize) {
            let is_open = observed.edges[edge] == Weight::Unknown
                && observed.blocks[cfg.target(edge as u32) as usize] != Weight::Known(0);
            let doubt = if is_open { weights[edge] * DOUBT } else { 0.0 };
            weights[edge] = flow.edges[edge] as f64 / flow.blocks[block as usize] as f64 + doubt;
        }
    }
    static_flow::by_weights(cfg, &weights, flow.entries[0].div_ceil(CALLS_PER_EXPLORER), &flow)
}

pub(super) fn observe(cfg: &Cfg, old: &Blocks, new: &Blocks, pairing: &Pairing) -> Observed {
    let mut observed = Observed::unknown(cfg);
    for (after, before) in cfg.blocks().filter_map(|after| Some((after, pairing.old_of(after)?))) {
        if pairing.is_recognised(before) {
            observed.blocks[after as usize] = Weight::Known(old.count(before));
        }
        let count = |side: usize| old.function.edges[old.exits(before)[side]].count;
        let mut settle = |side: usize, count| observed.edges[new.exits(after)[side]] = Weight::Known(count);
        if let Some(sides) = pairing.align(old, before, new, after) {
            sides.iter().for_each(|&(old_side, new_side)| settle(new_side, count(old_side)));
        } else {
            let sides = old.successors(before).iter().enumerate();
            let sides: FxHashMap<u32, usize> =
                sides.filter_map(|(side, &it)| Some((pairing.new_of(it)?, side))).collect();
            for (new_side, successor) in new.successors(after).iter().enumerate() {
                sides.get(successor).into_iter().for_each(|&old_side| settle(new_side, count(old_side)));
            }
        }
    }
    observed.entries.fill(Weight::Known(0));
    for edge in old.function.edges.iter().filter(|edge| edge.from.is_none()) {
        let slot = edge.to.and_then(|block| cfg.entries().binary_search(&pairing.new_of(block)?).ok());
        slot.into_iter().for_each(|slot| observed.entries[slot] = Weight::Known(edge.count));
    }
    observed
}
