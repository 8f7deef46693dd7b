//! Counts from plain samples.

use afterlink_binary::Function;
use afterlink_binary::x86::Control;
use afterlink_flow::Cfg;
use afterlink_flow::dominators::Dominators;
use afterlink_flow::frequency::block_frequencies_from;

use super::{Expected, knob};

const SAMPLE: f64 = 65536.0;

/// The graph with its edges turned round.
struct Backward {
    /// Every block is an entry, and the entries lead to a last block.
    cfg: Cfg,
    /// For each block, where all paths from it meet again, unless that is past the exit.
    joins: Vec<Option<u32>>,
}

impl Backward {
    fn new(cfg: &Cfg) -> Self {
        let extra = cfg.block_count() as u32;
        let mut lists: Vec<Vec<u32>> = cfg.blocks().map(|block| cfg.predecessors(block).collect()).collect();
        lists.push(cfg.blocks().filter(|&block| cfg.successors(block).is_empty()).collect());
        let dominators = Dominators::new(&Cfg::from_lists(&[extra], &lists));
        let joins = cfg.blocks().map(|block| dominators.immediate(block).filter(|&it| it != extra)).collect();
        lists[extra as usize].clear();
        cfg.entries().iter().for_each(|&entry| lists[entry as usize].push(extra));
        Self { cfg: Cfg::from_lists(&cfg.blocks().collect::<Vec<_>>(), &lists), joins }
    }

    /// For each block, how much of `amounts` follows from one execution of it.
    fn downstream(&self, cfg: &Cfg, expected: &Expected, amounts: [&[f64]; 2]) -> [Vec<f64>; 2] {
        let mut weights = Vec::with_capacity(self.cfg.edge_count());
        for block in cfg.blocks() {
            weights.extend(cfg.in_edges(block).iter().map(|&edge| expected.edges[edge as usize]));
            weights.extend(cfg.entries().binary_search(&block).ok().map(|entry| expected.entries[entry]));
        }
        amounts.map(|amounts| {
            let visits = block_frequencies_from(&self.cfg, &weights, amounts);
            visits.iter().zip(&expected.blocks).map(|(visits, &count)| if count > 0.0 { visits / count } else { 0.0 }).collect()
        })
    }
}

pub fn explain(function: &Function, cfg: &Cfg, prior: &[f64], samples: &[u64]) -> Option<Expected> {
    let (c0, cc, ct, ce) = (knob("C0", 1.0), knob("CC", 4.0), knob("CT", 4.0), knob("CE", 8.0));
    let base: Vec<f64> = function.blocks.iter().enumerate().map(|(id, block)| {
        let calls = function.body(block).iter().filter(|it| Control::of(it).is_call()).count();
        if block.is_code() { c0 + block.instructions.len() as f64 + cc * calls as f64 + if id == 0 { ce } else { 0.0 } } else { 0.0 }
    }).collect();
    let power = knob("POW", 1.0);
    let samples: Vec<f64> = samples.iter().map(|&it| (it as f64).powf(power)).collect();
    let (alpha, shape, step) = (knob("A", 2.0), knob("SHAPE", 2.0), knob("STEP", 0.7));
    let backward = Backward::new(cfg);
    let mut chances = prior.to_vec();
    let mut entries: Vec<f64> = function.entries.iter().map(|it| if it.block == 0 { 1.0 } else { 1e-4 }).collect();
    let rounds = knob("ROUNDS", 12.0) as usize;
    let mut round = 0;
    let expected = loop {
        let mut expected = Expected::new(cfg, &chances, entries);
        let mut means: Vec<f64> = expected.blocks.iter().zip(&base).map(|(count, cost)| count * cost).collect();
        for edge in cfg.edges().filter(|&it| cfg.target(it) != cfg.source(it) + 1 && base[cfg.target(it) as usize] > 0.0) {
            means[cfg.target(edge) as usize] += ct * expected.edges[edge as usize];
        }
        let factor = samples.iter().sum::<f64>() / means.iter().sum::<f64>();
        if !factor.is_finite() || factor == 0.0 {
            return None;
        }
        expected.scale(factor);
        means.iter_mut().for_each(|mean| *mean *= factor);
        if round == rounds {
            break expected;
        }
        round += 1;
        let trust: Vec<f64> = means.iter().map(|mean| shape / (shape + mean)).collect();
        let trusted = |values: &[f64]| values.iter().zip(&trust).map(|(value, trust)| value * trust).collect::<Vec<_>>();
        let [seen, due] = backward.downstream(cfg, &expected, [&trusted(&samples), &trusted(&means)]);
        for block in cfg.blocks().filter(|&block| cfg.successors(block).len() > 1) {
            let arm = |amounts: &[f64], edge: u32| {
                let shared = backward.joins[block as usize].map_or(0.0, |join| amounts[join as usize]);
                expected.edges[edge as usize] * (amounts[cfg.target(edge) as usize] - shared).max(0.0)
            };
            let [all_seen, all_due] = [&seen, &due].map(|it| cfg.out_edges(block).map(|edge| arm(it, edge)).sum::<f64>());
            let mut total = 0.0;
            for edge in cfg.out_edges(block) {
                let chance = &mut chances[edge as usize];
                let ratio = (arm(&seen, edge) + alpha * prior[edge as usize] + *chance * all_due)
                    / (arm(&due, edge) + *chance * (all_seen + alpha));
                *chance *= ratio.clamp(0.05, 20.0).powf(step);
                total += *chance;
            }
            cfg.out_edges(block).for_each(|edge| chances[edge as usize] /= total);
        }
        entries = expected.entries;
        for (count, &block) in entries.iter_mut().zip(cfg.entries()) {
            *count *= ((seen[block as usize] + 1e-12) / (due[block as usize] + 1e-12)).clamp(0.05, 20.0).powf(step);
        }
    };
    let floor = knob("F", 0.003);
    let mut keep: Vec<bool> = expected.edges.iter().map(|&it| it >= floor).collect();
    // The likeliest way to each sample stays.
    let mut pending: Vec<u32> = cfg.blocks().filter(|&it| samples[it as usize] > 0.0).collect();
    let mut done = vec![false; cfg.block_count()];
    while let Some(block) = pending.pop() {
        if std::mem::replace(&mut done[block as usize], true) {
            continue;
        }
        if let Some(&edge) = cfg.in_edges(block).iter().max_by(|&&a, &&b| expected.edges[a as usize].total_cmp(&expected.edges[b as usize])) {
            keep[edge as usize] = true;
            pending.push(cfg.source(edge));
        }
    }
    prune(cfg, &mut chances, &keep);
    let total: f64 = expected.blocks.iter().sum();
    let entries = expected.entries.iter().enumerate().map(|(i, &it)| if i == 0 || it >= floor { it } else { 0.0 }).collect();
    let mut expected = Expected::new(cfg, &chances, entries);
    expected.scale(SAMPLE * total / expected.blocks.iter().sum::<f64>());
    Some(expected)
}

/// Sets the weights of edges to zero, but for those in `keep` and each block's likeliest way towards an exit.
pub(super) fn prune(cfg: &Cfg, weights: &mut [f64], keep: &[bool]) {
    let mut heap: std::collections::BinaryHeap<(u64, u32)> = Default::default();
    let mut done = vec![false; cfg.block_count()];
    let chances = afterlink_flow::frequency::edge_probabilities(cfg, weights);
    let mut keep = keep.to_vec();
    let push = |heap: &mut std::collections::BinaryHeap<(u64, u32)>, keep: &[bool], block: u32, chance: f64| {
        heap.extend(cfg.in_edges(block).iter().map(|&e| ((chance * if keep[e as usize] { 1.0 } else { 0.5 * chances[e as usize] }).to_bits(), e)));
    };
    for block in cfg.blocks().filter(|&it| cfg.successors(it).is_empty()) {
        push(&mut heap, &keep, block, 1.0);
    }
    while let Some((chance, edge)) = heap.pop() {
        if !std::mem::replace(&mut done[cfg.source(edge) as usize], true) {
            keep[edge as usize] = true;
            push(&mut heap, &keep, cfg.source(edge), f64::from_bits(chance));
        }
    }
    for edge in cfg.edges().filter(|&it| !keep[it as usize] && done[cfg.source(it) as usize]) {
        weights[edge as usize] = 0.0;
    }
}
