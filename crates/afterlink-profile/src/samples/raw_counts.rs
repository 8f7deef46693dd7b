//! Events as they were recorded, tied to blocks and edges, to hold against the counts inferred from them.

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::Cfg;
use afterlink_flow::infer::{Observed, Weight};
use rustc_hash::FxHashMap;

use super::edge_matching::{EdgeMatch, Sources, Transfer};
use super::evidence::{self, Evidence, Located};
use super::{Events, Source};
use crate::model::counts::accumulate;

/// The events of a program, sorted by function.
pub struct RawCounts {
    source: Source,
    /// Samples and ranges.
    located: Vec<Located>,
    /// The branches that leave from each function.
    branches: FxHashMap<FunctionId, Vec<Transfer>>,
}

impl RawCounts {
    /// Sorts `events`, which must be in the addresses of `program`.
    pub fn new(mut events: Events, program: &Program) -> Self {
        let source = events.best_source();
        let mut branches = FxHashMap::<FunctionId, Vec<Transfer>>::default();
        for ((from, to), count) in std::mem::take(&mut events.branches) {
            if let Some(index) = from.and_then(|from| program.function_at(from)) {
                branches.entry(index).or_default().push(Transfer { from, to, count });
            }
        }
        Self { source, located: evidence::locate(events, program), branches }
    }

    /// Whether counts are inferred from plain samples, rather than from branches.
    pub fn is_plain(&self) -> bool {
        self.source == Source::Samples
    }

    /// What was seen of `function`, the one at `index`: plain samples in each block, or else passes over each
    /// edge that is one of several out of its block. Not every format records the other edges.
    pub fn observed(&self, index: FunctionId, function: &Function, cfg: &Cfg) -> Observed {
        let rest = &self.located[self.located.partition_point(|it| it.function < index)..];
        let own = &rest[..rest.partition_point(|it| it.function == index)];
        let Evidence { samples, mut edges, .. } = Evidence::gather(function, cfg, own);
        let mut observed = Observed::unknown(cfg);
        if self.is_plain() {
            observed.blocks = samples.into_iter().map(Weight::Known).collect();
            return observed;
        }
        for transfer in self.branches.get(&index).into_iter().flatten() {
            if let Some(EdgeMatch::Edges(route)) = EdgeMatch::of(function, cfg, transfer, Sources::Blocks) {
                route.iter().for_each(|&edge| accumulate(&mut edges[edge as usize], transfer.count, 1));
            }
        }
        for edge in cfg.edges().filter(|&edge| cfg.successors(cfg.source(edge)).len() > 1) {
            observed.edges[edge as usize] = Weight::Known(edges[edge as usize]);
        }
        observed
    }
}
