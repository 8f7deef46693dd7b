//! Counts from plain samples.
//!
//! The unknowns are the number of calls and the chances at each branch. From those follow the counts, and
//! from a cost for each block, the samples that are *due* there. Each round compares the samples due with
//! those *seen*, on each side of each branch up to where the sides meet, and shifts the chances towards
//! agreement. The static estimate counts as a fraction of a sample at every branch.
//!
//! So a side without samples becomes unlikely only as far as samples were due on it. A short block in a
//! function that has few samples keeps its static estimate.

use afterlink_analysis::Function;
use afterlink_analysis::function::Block;
use afterlink_arch::Instruction;
use afterlink_flow::{Cfg, Flow};

use super::expected::{Backward, Expected};

/// What draws timer samples, against 1 for an instruction. They are rounded from a regression of samples on the
/// exact counts of two compilers.
const MEMORY_COST: f64 = 4.0;
const JUMP_COST: f64 = 7.0;
const ENTRY_COST: f64 = 30.0;
/// The weight of the static estimate at one branch, in samples.
const PRIOR_WEIGHT: f64 = 0.5;
/// Stalls make the cost of any one block uncertain, so it never weighs more than this many samples.
const MAX_BLOCK_WEIGHT: f64 = 3.0;
/// All branches move at once and would overshoot, so each takes a part of its step, of bounded size.
const DAMPING: f64 = 0.7;
const MAX_STEP: f64 = 20.0;
const MIN_ROUNDS: u32 = 4;
const MAX_ROUNDS: u32 = 14;
/// The first guess at how often a landing pad or second entry is used, for each call.
const SIDE_ENTRY_SHARE: f64 = 1e-4;
/// An edge is cold if an instruction that ran as often would be due fewer samples than this,
const COLD_SAMPLES: f64 = 0.005;
/// and it is taken in less than this share of the function's calls.
const COLD_SHARE: f64 = 0.05;
/// The count of an instruction that is due one sample.
const UNIT: f64 = 65536.0;

/// The counts that best explain the `samples` of each block; `None` if there are none.
pub fn explain(function: &Function, cfg: &Cfg, prior: &[f64], samples: &[u64]) -> Option<Flow> {
    let model = Model {
        cfg,
        backward: Backward::new(cfg),
        prior,
        costs: function.blocks.iter().map(|block| cost(function, block)).collect(),
        samples: samples.iter().map(|&count| count as f64).collect(),
    };
    let mut chances = prior.to_vec();
    let mut entries = vec![SIDE_ENTRY_SHARE; cfg.entries().len()];
    entries[0] = 1.0;
    let (mut expected, mut due) = model.expect(&chances, entries)?;
    let total = samples.iter().copied().fold(0, u64::saturating_add);
    for _ in 0..(MIN_ROUNDS + total.checked_ilog2()?).min(MAX_ROUNDS) {
        let entries = model.improve(&mut chances, expected, &due);
        (expected, due) = model.expect(&chances, entries)?;
    }
    let floor = COLD_SAMPLES.min(COLD_SHARE * expected.entries[0]);
    let mut expected = expected.without_rare(cfg, floor, |block| samples[block as usize] > 0);
    expected.scale(UNIT);
    Some(expected.round_up())
}

fn cost(function: &Function, block: &Block) -> f64 {
    let may_miss = |it: &&Instruction| {
        let base = it.accessed_memory().and_then(|memory| memory.base);
        base.is_some_and(|base| base != function.program.abi.stack_pointer)
            || it.accessed_memory().and(it.relative_address()).is_some()
    };
    let body = function.body(block);
    body.len() as f64 + MEMORY_COST * body.iter().filter(may_miss).count() as f64
}

/// What stays the same in all rounds.
struct Model<'a> {
    cfg: &'a Cfg,
    backward: Backward,
    prior: &'a [f64],
    costs: Vec<f64>,
    samples: Vec<f64>,
}

impl Model<'_> {
    /// The counts and the samples due in each block, scaled so that as many are due as were seen.
    fn expect(&self, chances: &[f64], entries: Vec<f64>) -> Option<(Expected, Vec<f64>)> {
        let cfg = self.cfg;
        let mut expected = Expected::new(cfg, chances, entries);
        let mut due: Vec<f64> =
            expected.blocks.iter().zip(&self.costs).map(|(count, cost)| count * cost).collect();
        due[0] += ENTRY_COST * expected.entries[0];
        for (edge, count) in cfg.edges().zip(&expected.edges) {
            let target = cfg.target(edge);
            if target != cfg.source(edge) + 1 && self.costs[target as usize] > 0.0 {
                due[target as usize] += JUMP_COST * count;
            }
        }
        let factor = self.samples.iter().sum::<f64>() / due.iter().sum::<f64>();
        expected.scale(factor);
        due.iter_mut().for_each(|samples| *samples *= factor);
        factor.is_normal().then_some((expected, due))
    }

    /// Moves `chances` one step, and returns the new counts of the entries.
    fn improve(&self, chances: &mut [f64], expected: Expected, due: &[f64]) -> Vec<f64> {
        let cfg = self.cfg;
        let [seen, due] = [&self.samples[..], due].map(|amounts| -> Vec<f64> {
            amounts
                .iter()
                .zip(due)
                .map(|(it, due)| it * MAX_BLOCK_WEIGHT / (MAX_BLOCK_WEIGHT + due))
                .collect()
        });
        let [seen, due] = self.backward.downstream(cfg, &expected, [&seen, &due]);
        let step = |ratio: f64| {
            if ratio.is_nan() { 1.0 } else { ratio.clamp(1.0 / MAX_STEP, MAX_STEP).powf(DAMPING) }
        };
        for block in cfg.blocks().filter(|&block| cfg.successors(block).len() > 1) {
            let side = |amounts: &[f64], edge: u32| {
                let shared = self.backward.joins[block as usize].map_or(0.0, |join| amounts[join as usize]);
                expected.edges[edge as usize] * (amounts[cfg.target(edge) as usize] - shared).max(0.0)
            };
            let edges = cfg.out_edges(block);
            let [all_seen, all_due] =
                [&seen, &due].map(|it| edges.clone().map(|edge| side(it, edge)).sum::<f64>());
            let mut total = 0.0;
            for edge in edges.clone() {
                // The positive over the negative terms of the posterior's gradient: 1 at its peak.
                let chance = &mut chances[edge as usize];
                let rise = side(&seen, edge) + PRIOR_WEIGHT * self.prior[edge as usize] + *chance * all_due;
                *chance *= step(rise / (side(&due, edge) + *chance * (all_seen + PRIOR_WEIGHT)));
                total += *chance;
            }
            edges.for_each(|edge| chances[edge as usize] /= total);
        }
        let entries = expected.entries.iter().zip(cfg.entries());
        entries.map(|(count, &block)| count * step(seen[block as usize] / due[block as usize])).collect()
    }
}
