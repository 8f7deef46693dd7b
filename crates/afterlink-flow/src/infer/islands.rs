//! Connecting hot cycles that no flow enters.
//!
//! A loop that ran a million times in one call balances perfectly with the call left out. Each such
//! island gets one unit of flow from an entry to a place where execution can end. All islands share
//! two shortest-path trees, so the work is near linear however many there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Observed, Weight};
use crate::components::Components;
use crate::{Cfg, Flow, NONE};

/// Takes a balanced flow in which only reachable blocks ran.
pub(super) fn join(cfg: &Cfg, observed: &Observed, flow: &mut Flow) {
    let mut reached = flow.reached(cfg);
    let islands: Vec<u32> =
        cfg.blocks().filter(|&block| flow.blocks[block as usize] > 0 && !reached.has(block)).collect();
    if islands.is_empty() {
        return;
    }
    let length = |edge: u32| {
        let through = observed.blocks[cfg.target(edge) as usize];
        let weight = if through == Weight::Unlikely { through } else { observed.edges[edge as usize] };
        Length::of(weight, flow.edges[edge as usize])
    };
    let entry_length = |slot: usize| Length::of(observed.entries[slot], flow.entries[slot]);
    let entries = cfg.entries().iter().enumerate().map(|(slot, &block)| (entry_length(slot), block));
    let mut inward = Tree::new(cfg, entries, length, |block| cfg.out_edges(block), Cfg::target);
    let components = Components::new(cfg);
    let ends = cfg.blocks().filter(|&block| components.is_terminal(components.of(block)));
    let ends = ends.map(|block| (Length::default(), block));
    let mut outward = Tree::new(cfg, ends, length, |block| cfg.in_edges(block).iter().copied(), Cfg::source);

    let mut slots: Vec<usize> = (0..cfg.entries().len()).collect();
    slots.sort_by_key(|&slot| entry_length(slot));
    for island in islands {
        if !reached.has(island) {
            let mut path = inward.claim(cfg, island, Cfg::source);
            path.extend(outward.claim(cfg, island, Cfg::target));
            reached.extend(cfg, path, |edge| flow.edges[edge as usize] > 0);
        }
    }
    inward.add_paths(cfg, &mut flow.edges, Cfg::source);
    outward.add_paths(cfg, &mut flow.edges, Cfg::target);
    for slot in slots {
        let block = cfg.entries()[slot] as usize;
        if inward.parents[block] == NONE {
            flow.entries[slot] += std::mem::take(&mut inward.loads[block]);
        }
    }
    flow.blocks = flow.inflows(cfg).into_iter().map(|count| count as u64).collect();
}

/// The length of a path. It avoids unlikely edges above all, then edges without flow, then cool ones.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Length(u128);

impl Length {
    fn of(weight: Weight, flow: u64) -> Length {
        const STEP: u64 = 10_000;
        Length(match (weight, flow) {
            (Weight::Unlikely, _) => 1 << 96,
            (Weight::Known(0), 0) => 1 << 72,
            (_, 0) => 1 << 48,
            _ => (STEP + STEP / flow).into(),
        })
    }
}

/// Shortest paths between each block and the nearest root, and the units of flow that are to take them.
struct Tree {
    /// Each block's edge towards the root.
    parents: Vec<u32>,
    /// Blocks by rising distance.
    order: Vec<u32>,
    loads: Vec<u64>,
    claimed: Vec<bool>,
}

type End = fn(&Cfg, u32) -> u32;

impl Tree {
    fn new<Edges: Iterator<Item = u32>>(
        cfg: &Cfg,
        roots: impl Iterator<Item = (Length, u32)>,
        length: impl Fn(u32) -> Length,
        edges: impl Fn(u32) -> Edges,
        far_end: End,
    ) -> Tree {
        let count = cfg.block_count();
        let mut tree = Tree {
            parents: vec![NONE; count],
            order: Vec::new(),
            loads: vec![0; count],
            claimed: vec![false; count],
        };
        let mut done = vec![false; count];
        let mut queue: BinaryHeap<_> =
            roots.map(|(distance, block)| Reverse((distance, block, NONE))).collect();
        while let Some(Reverse((distance, block, parent))) = queue.pop() {
            if !std::mem::replace(&mut done[block as usize], true) {
                tree.parents[block as usize] = parent;
                tree.order.push(block);
                let onward = edges(block).filter(|&edge| !done[far_end(cfg, edge) as usize]);
                queue
                    .extend(onward.map(|edge| {
                        Reverse((Length(distance.0 + length(edge).0), far_end(cfg, edge), edge))
                    }));
            }
        }
        tree
    }

    /// Books one unit on the block's path, and returns the blocks on it that no earlier path had.
    fn claim(&mut self, cfg: &Cfg, mut block: u32, near_end: End) -> Vec<u32> {
        self.loads[block as usize] += 1;
        let mut path = Vec::new();
        while !std::mem::replace(&mut self.claimed[block as usize], true) {
            path.push(block);
            if self.parents[block as usize] != NONE {
                block = near_end(cfg, self.parents[block as usize]);
            }
        }
        path
    }

    /// Adds the booked units to the edges. Each root's load becomes the total of its paths.
    fn add_paths(&mut self, cfg: &Cfg, edges: &mut [u64], near_end: End) {
        for &block in self.order.iter().rev() {
            let (edge, load) = (self.parents[block as usize], self.loads[block as usize]);
            if edge != NONE {
                edges[edge as usize] += load;
                self.loads[near_end(cfg, edge) as usize] += load;
            }
        }
    }
}
