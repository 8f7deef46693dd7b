//! Splitting flow evenly through acyclic regions in which nothing is known.
//!
//! A region starts at a known block, runs through unknown ones, and ends either at one known block or
//! at unknown exits. With no evidence about its branches, each is taken to be even.

use super::{Observed, Weight};
use crate::{Cfg, Flow};

/// Regions may overlap, so together they may read each edge only this often.
const VISITS_PER_EDGE: usize = 64;

pub(super) fn rebalance(cfg: &Cfg, observed: &Observed, flow: &mut Flow) {
    // Moving flow around cannot overflow a block if all of it would fit in one.
    if flow.blocks.iter().try_fold(0_u64, |total, &count| total.checked_add(count)).is_none() {
        return;
    }
    let mut region = Region {
        cfg,
        observed,
        flow,
        root: 0,
        sink: None,
        blocks: Vec::new(),
        waiting: vec![None; cfg.block_count()],
        budget: VISITS_PER_EDGE * cfg.edge_count(),
    };
    for root in cfg.blocks() {
        if !region.is_unknown(root) && region.flow.blocks[root as usize] > 0 {
            (region.root, region.sink) = (root, None);
            if let Some(order) = region.explore().and_then(|()| region.sort()) {
                order.into_iter().for_each(|block| region.share_out(block));
            }
            region.blocks.drain(..).for_each(|block| region.waiting[block as usize] = None);
        }
    }
}

struct Region<'a> {
    cfg: &'a Cfg,
    observed: &'a Observed,
    flow: &'a mut Flow,
    root: u32,
    sink: Option<u32>,
    /// The root, then the unknown blocks.
    blocks: Vec<u32>,
    /// For each unknown block of the region, its edges from blocks that are not yet sorted.
    waiting: Vec<Option<u32>>,
    budget: usize,
}

impl Region<'_> {
    fn is_unknown(&self, block: u32) -> bool {
        self.observed.blocks[block as usize] == Weight::Unknown
    }

    /// Whether the edge, which leaves a block of the region, takes part.
    fn counts(&self, edge: u32) -> bool {
        let target = self.cfg.target(edge);
        let shunned = matches!(self.observed.edges[edge as usize], Weight::Unlikely | Weight::Known(0));
        let may_end_here = self.cfg.source(edge) != self.root && self.flow.blocks[target as usize] > 0;
        !(shunned && self.flow.edges[edge as usize] == 0)
            && (self.is_unknown(target) || self.sink == Some(target) || may_end_here)
    }

    fn counted_edges(&self, block: u32) -> impl Iterator<Item = u32> {
        self.cfg.out_edges(block).filter(|&edge| self.counts(edge))
    }

    /// Finds the blocks and the sink, unless the region has the wrong shape.
    fn explore(&mut self) -> Option<()> {
        self.blocks.push(self.root);
        let mut has_exit = false;
        let mut position = 0;
        while let Some(&block) = self.blocks.get(position) {
            position += 1;
            let edges = self.cfg.out_edges(block);
            self.budget = self.budget.checked_sub(edges.len())?;
            has_exit |= edges.is_empty();
            if !edges.is_empty()
                && (self.counted_edges(block).count() == 0 || self.flow.stops(self.cfg, block) > 0)
            {
                return None;
            }
            for edge in edges {
                let target = self.cfg.target(edge);
                if !self.counts(edge) {
                    continue;
                } else if self.is_unknown(target) {
                    let waiting = self.waiting[target as usize].get_or_insert_with(|| {
                        self.blocks.push(target);
                        0
                    });
                    *waiting += 1;
                } else if target == self.root || *self.sink.get_or_insert(target) != target {
                    return None;
                }
            }
        }
        let mut edges = self.blocks.iter().flat_map(|&block| self.counted_edges(block));
        let unmeasured = edges.all(|edge| !matches!(self.observed.edges[edge as usize], Weight::Known(_)));
        (self.blocks.len() > 1 && unmeasured && !(has_exit && self.sink.is_some())).then_some(())
    }

    /// The blocks in topological order, unless they have a cycle.
    fn sort(&mut self) -> Option<Vec<u32>> {
        let mut order = vec![self.root];
        let mut position = 0;
        while let Some(&block) = order.get(position) {
            position += 1;
            for edge in self.cfg.out_edges(block) {
                let target = self.cfg.target(edge);
                if self.counts(edge)
                    && let Some(waiting) = &mut self.waiting[target as usize]
                {
                    *waiting -= 1;
                    order.extend((*waiting == 0).then_some(target));
                }
            }
        }
        (order.len() == self.blocks.len()).then_some(order)
    }

    fn share_out(&mut self, block: u32) {
        let edges: Vec<u32> = self.counted_edges(block).collect();
        let mut left = match block == self.root {
            true => edges.iter().map(|&edge| self.flow.edges[edge as usize]).sum(),
            false => self.flow.blocks[block as usize],
        };
        let share = left.div_ceil(edges.len().max(1) as u64);
        for edge in edges {
            let count = share.min(left);
            left -= count;
            let old = std::mem::replace(&mut self.flow.edges[edge as usize], count);
            let target = self.cfg.target(edge);
            if self.is_unknown(target) {
                self.flow.blocks[target as usize] = self.flow.blocks[target as usize] - old + count;
            }
        }
    }
}
