//! Counts from pieces of paths.

use afterlink_binary::Function;
use afterlink_flow::Cfg;
use afterlink_flow::infer::{Costs, Observed, Weight, infer};

use super::evidence::Evidence;
use super::{Expected, knob};

/// The count that one observation stands for.
pub const UNIT: u64 = 64;

pub fn complete(function: &Function, cfg: &Cfg, prior: &[f64], evidence: &Evidence) -> Option<Expected> {
    let known = |&count: &u64| Weight::Known(count);
    let mut observed = Observed::unknown(cfg);
    observed.edges = evidence.edges.iter().map(known).collect();
    observed.entries = evidence.entries.iter().map(known).collect();
    for edge in cfg.edges().filter(|&edge| evidence.edges[edge as usize] == 0) {
        if cfg.successors(cfg.source(edge)).len() == 1 {
            observed.edges[edge as usize] = Weight::Unknown;
        } else if prior[edge as usize] < 0.01 {
            observed.edges[edge as usize] = Weight::Unlikely;
        }
    }
    if function.entries[0].is_called && evidence.entries[0] == 0 {
        observed.entries[0] = Weight::Unknown;
    }
    let costs = Costs { zero_edge: knob("ZE", 40.0) as u32, unlikely: 400, ..Costs::COUNTERS };
    let flow = infer(cfg, &observed, &costs).ok()?;
    let total: f64 = flow.blocks.iter().map(|&it| it as f64).sum();
    if total == 0.0 {
        return None;
    }
    let alpha = knob("PA", 0.3);
    let mut weights: Vec<f64> = flow.edges.iter().zip(prior).map(|(&count, prior)| count as f64 + alpha * prior).collect();
    let entries: Vec<f64> = flow.entries.iter().map(|&it| it as f64).collect();
    let first = Expected::new(cfg, &weights, entries.clone());
    let floor = knob("PF", 0.1);
    let keep: Vec<bool> = cfg.edges().map(|e| flow.edges[e as usize] > 0 || first.edges[e as usize] >= floor).collect();
    super::fit::prune(cfg, &mut weights, &keep);
    let mut expected = Expected::new(cfg, &weights, entries);
    expected.scale(UNIT as f64 * total / expected.blocks.iter().sum::<f64>());
    Some(expected)
}
