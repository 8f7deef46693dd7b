//! Counts from pieces of paths.
//!
//! A piece starts and ends anywhere, so its edges do not balance. Flow inference extends each to an entry
//! and an exit, over edges that other pieces have shown if it can, and else over the likelier ones.

use afterlink_analysis::Function;
use afterlink_flow::infer::{Costs, Observed, Weight, infer};
use afterlink_flow::{Cfg, Flow};

use super::evidence::Evidence;

/// An edge that the prior puts below this, such as one to `abort`, is the last resort.
const UNLIKELY: f64 = 0.01;
/// Unlike one that a counter never counted, an edge that no piece shows may well have run.
const COSTS: Costs = Costs { zero_edge: 40, unlikely: 400, ..Costs::COUNTERS };

/// Returns `None` if no piece passes through the function.
pub fn join(function: &Function, cfg: &Cfg, prior: &[f64], evidence: &Evidence) -> Option<Flow> {
    let edges = cfg.edges().zip(&evidence.edges).zip(prior).map(|((edge, &count), &prior)| match count {
        0 if cfg.successors(cfg.source(edge)).len() == 1 => Weight::Unknown,
        0 if prior < UNLIKELY => Weight::Unlikely,
        _ => Weight::Known(count),
    });
    let entries = function.entries.iter().zip(&evidence.entries).map(|(entry, &count)| match count {
        0 if entry.block == 0 => Weight::Unknown,
        0 => Weight::Unlikely,
        _ => Weight::Known(count),
    });
    let observed = Observed { edges: edges.collect(), entries: entries.collect(), ..Observed::unknown(cfg) };
    infer(cfg, &observed, &COSTS).ok().filter(|flow| flow.blocks.iter().any(|&count| count > 0))
}
