//! Counts for code that is known to run, but not how.

use afterlink_analysis::Function;
use afterlink_flow::infer::{Observed, Weight};
use afterlink_flow::{Cfg, Flow, frequency};

use crate::{attach, estimate};

/// An edge that is expected in fewer of a function's calls than this is taken to be cold.
const RAREST: f64 = 1.0 / 256.0;
/// Guesses about nested loops multiply, so counts are scaled until no block runs more often in a call.
const BUSIEST: f64 = 8.0;

/// The flow of `calls` calls that branch as code usually does.
pub(crate) fn statically(function: &Function, cfg: &Cfg, calls: u64) -> Flow {
    by_weights(cfg, &estimate::branch_probabilities(function, cfg), calls, &Flow::zero(cfg))
}

/// Adds to `base` the flow of `calls` calls that leave each block in proportion to the `weights` of its edges.
pub(crate) fn by_weights(cfg: &Cfg, weights: &[f64], calls: u64, base: &Flow) -> Flow {
    let blocks = frequency::block_frequencies(cfg, weights);
    let calls = calls as f64 * (BUSIEST / blocks.iter().copied().fold(BUSIEST, f64::max));
    let probabilities = frequency::edge_probabilities(cfg, weights);
    let edges = cfg.edges().zip(probabilities).zip(&base.edges).map(|((edge, probability), count)| {
        let per_call = blocks[cfg.source(edge) as usize] * probability;
        let added = if per_call < RAREST { 0 } else { (per_call * calls).ceil() as u64 };
        Weight::Known(count.saturating_add(added))
    });
    let mut entries: Vec<_> = base.entries.iter().copied().map(Weight::Known).collect();
    entries[0] = Weight::Known(base.entries[0].saturating_add(calls.ceil() as u64));
    let observed = Observed { edges: edges.collect(), entries, ..Observed::unknown(cfg) };
    attach::conserved(cfg, &observed).unwrap_or_else(|_| base.clone())
}
