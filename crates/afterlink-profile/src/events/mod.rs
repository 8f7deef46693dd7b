//! Turns sampled evidence into counts.

mod evidence;
mod fit;
mod paths;

use std::hash::Hash;

use afterlink_binary::{Function, Program};
use afterlink_flow::Cfg;
use afterlink_flow::frequency::{block_frequencies_from, edge_probabilities};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::evidence::{Evidence, Located};
use crate::{FunctionProfile, Profile, estimate};

#[doc(hidden)]
pub static KNOBS: std::sync::LazyLock<std::sync::RwLock<Vec<(String, f64)>>> = std::sync::LazyLock::new(|| {
    std::sync::RwLock::new(std::env::vars().filter_map(|(k, v)| Some((k.strip_prefix("K_")?.into(), v.parse().ok()?))).collect())
});
#[doc(hidden)]
pub fn knob(name: &str, default: f64) -> f64 {
    KNOBS.read().unwrap().iter().find(|it| it.0 == name).map_or(default, |it| it.1)
}

/// Address-level evidence, in the link-time addresses of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Events {
    /// Transfers from one instruction to another, usually taken branches. `None` is outside the file.
    pub branches: FxHashMap<(Option<u64>, Option<u64>), u64>,
    /// Straight-line runs, from the first instruction to the last. Each step between the two counts.
    pub ranges: FxHashMap<(u64, u64), u64>,
    /// Plain program counters.
    pub samples: FxHashMap<u64, u64>,
}

impl Events {
    /// Whether there is no evidence at all.
    pub fn is_empty(&self) -> bool {
        self.branches.is_empty() && self.ranges.is_empty() && self.samples.is_empty()
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: Self) {
        fn add<K: Eq + Hash>(sums: &mut FxHashMap<K, u64>, counts: FxHashMap<K, u64>) {
            for (key, count) in counts {
                let sum = sums.entry(key).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        add(&mut self.branches, other.branches);
        add(&mut self.ranges, other.ranges);
        add(&mut self.samples, other.samples);
    }

    /// Estimates how often each edge of `program` ran.
    ///
    /// The profile is empty if the evidence is too thin to improve on the compiler's layout.
    pub fn into_profile(self, program: &Program) -> Profile {
        let has_paths = !self.branches.is_empty() || !self.ranges.is_empty();
        let located = evidence::locate(self, program);
        let functions = located.par_chunk_by(|left, right| left.outline == right.outline);
        let mut functions: Vec<_> = functions.filter_map(|events| infer(program, events, has_paths)).collect();
        functions.sort_by_key(|function| function.address);
        Profile { binary: program.binary.identity(), functions }
    }
}

/// Expected counts, which are conserved.
struct Expected {
    blocks: Vec<f64>,
    edges: Vec<f64>,
    entries: Vec<f64>,
}

impl Expected {
    /// The counts if each block's edges are chosen in proportion to `weights`.
    fn new(cfg: &Cfg, weights: &[f64], entries: Vec<f64>) -> Self {
        let blocks = block_frequencies_from(cfg, weights, &entries);
        let mut edges = edge_probabilities(cfg, weights);
        cfg.edges().for_each(|edge| edges[edge as usize] *= blocks[cfg.source(edge) as usize]);
        Self { blocks, edges, entries }
    }

    fn scale(&mut self, factor: f64) {
        let counts = self.blocks.iter_mut().chain(&mut self.edges).chain(&mut self.entries);
        counts.for_each(|count| *count *= factor);
    }
}

fn infer(program: &Program, events: &[Located], has_paths: bool) -> Option<FunctionProfile> {
    let function = Function::recover(program, &program.outlines[events[0].outline]).ok()?;
    let cfg = function.cfg();
    let evidence = Evidence::gather(&function, &cfg, events);
    let prior = estimate::branch_probabilities(&function, &cfg);
    let expected = if has_paths {
        paths::complete(&function, &cfg, &prior, &evidence)?
    } else {
        fit::explain(&function, &cfg, &prior, &evidence.samples)?
    };
    let mut profile = FunctionProfile::shape_of(&function, &cfg);
    let exits = cfg.blocks().filter(|&block| cfg.successors(block).is_empty());
    let counts = expected.edges.iter().chain(&expected.entries).chain(exits.map(|it| &expected.blocks[it as usize]));
    profile.edges.iter_mut().zip(counts).for_each(|(edge, count)| edge.count = count.ceil() as u64);
    profile.indirect = evidence.indirect;
    profile.indirect.iter_mut().for_each(|it| it.count = it.count.saturating_mul(paths::UNIT));
    Some(profile)
}
