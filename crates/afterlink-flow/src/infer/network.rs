//! The circulation problem behind inference.
//!
//! Block `b` is an arc from node `2b` to node `2b + 1`, and one more node stands for the outside. Edges,
//! entries and the places where execution can end are arcs too. Each has a convex cost that is least at
//! its observed count.

use super::{Costs, Observed, Slopes, Weight};
use crate::components::Components;
use crate::groups::Groups;
use crate::search::Reached;
use crate::{Cfg, Flow};

/// The largest flow on an arc. The room above it is for joining islands, which adds 1 for each.
const CEILING: u64 = u64::MAX - (1 << 32);

/// The cost of a move that has no room.
pub(super) const BLOCKED: i64 = i64::MAX / 2;

#[derive(Clone, Debug)]
pub(super) struct Arc {
    pub(super) flow: u64,
    pub(super) observed: u64,
    pub(super) slopes: Slopes,
}

/// A way to change an arc: twice its index to raise the flow, and one more to lower it.
pub(super) type Move = u32;

pub(super) struct Network {
    /// Blocks, then edges, then entries, then stops.
    pub(super) arcs: Vec<Arc>,
    /// The moves that send flow away from each node.
    pub(super) moves: Groups,
    /// Node prices under which no possible move has a negative cost.
    pub(super) potentials: Vec<i64>,
    /// For each move, the node that it leads to and the cost of its next unit. Searches read only these.
    heads: Vec<u32>,
    slopes: Vec<i64>,
    erase: i64,
}

impl Network {
    pub(super) fn new(cfg: &Cfg, observed: &Observed, costs: &Costs) -> Network {
        let outside = 2 * cfg.block_count() as u32;
        let live = Reached::new(cfg, cfg.entries().iter().copied(), |_| true);
        let mut is_entry = vec![false; cfg.block_count()];
        cfg.entries().iter().for_each(|&entry| is_entry[entry as usize] = true);

        let mut arcs = Vec::with_capacity(cfg.block_count() + cfg.edge_count() + cfg.entries().len() + 1);
        let mut heads = Vec::with_capacity(2 * arcs.capacity());
        let mut add = |block: u32, ends: [u32; 2], weight, known: Slopes, zero, unknown| {
            let (observed, increase) = match weight {
                Weight::Known(0) => (0, zero),
                Weight::Known(count) => (count.min(CEILING), known.increase),
                Weight::Unknown => (0, unknown),
                Weight::Unlikely => (0, costs.unlikely),
            };
            // No entry can feed dead code, so its arcs are emptied and cut off.
            let (ends, observed) = if live.has(block) { (ends, observed) } else { ([outside; 2], 0) };
            heads.extend([ends[1], ends[0]]);
            arcs.push(Arc { flow: observed, observed, slopes: Slopes { increase, ..known } });
        };
        for (block, &weight) in cfg.blocks().zip(&observed.blocks) {
            let (known, zero) = match is_entry[block as usize] {
                true => (costs.entry, costs.entry.increase),
                false => (costs.block, costs.zero_block),
            };
            add(block, [2 * block, 2 * block + 1], weight, known, zero, costs.unknown_block);
        }
        for (edge, &weight) in cfg.edges().zip(&observed.edges) {
            let (source, target) = (cfg.source(edge), cfg.target(edge));
            let unknown = if target == source + 1 { costs.unknown_fall_through } else { costs.unknown_edge };
            add(source, [2 * source + 1, 2 * target], weight, costs.edge, costs.zero_edge, unknown);
        }
        for (&block, &weight) in cfg.entries().iter().zip(&observed.entries) {
            add(
                block,
                [outside, 2 * block],
                weight,
                costs.entry,
                costs.entry.increase.max(costs.zero_edge),
                0,
            );
        }
        let components = Components::new(cfg);
        for block in cfg.blocks().filter(|&block| components.is_terminal(components.of(block))) {
            add(block, [2 * block + 1, outside], Weight::Unknown, costs.edge, 0, 0);
        }

        let moves = moves_by_node(outside as usize + 1, &heads);
        let potentials = vec![0; outside as usize + 1];
        let mut network =
            Network { arcs, moves, potentials, heads, slopes: Vec::new(), erase: costs.erase.into() };
        network.slopes = (0..network.heads.len() as Move).map(|step| network.segment(step).0).collect();
        network
    }

    /// Runs a solver on the network without the free arcs that only continue a block, which is most
    /// edges when just blocks were measured. Each such block reaches to the far end of that arc instead.
    pub(super) fn solve_shortened(&mut self, solve: impl FnOnce(&mut Network)) {
        let heads = self.heads.clone();
        let mut bypassed = Vec::new();
        for node in 0..self.node_count() as u32 - 1 {
            let &[block, other] = self.moves.get(node) else { continue };
            let (arc, far_end) = (&self.arcs[other as usize / 2], self.head(other));
            if arc.observed == 0 && arc.slopes.increase == 0 && far_end != node {
                self.heads[block as usize ^ 1] = far_end;
                self.heads[other as usize ^ 1] = far_end;
                bypassed.push((node, far_end, block, other));
            }
        }
        let shortened = moves_by_node(self.node_count(), &self.heads);
        let moves = std::mem::replace(&mut self.moves, shortened);
        solve(self);
        (self.heads, self.moves) = (heads, moves);
        for (node, far_end, block, other) in bypassed {
            self.potentials[node as usize] = self.potentials[far_end as usize];
            self.apply(other & !1, self.arcs[block as usize / 2].flow);
        }
    }

    pub(super) fn node_count(&self) -> usize {
        self.potentials.len()
    }

    /// The move that raises an edge of the graph.
    pub(super) fn raise_edge(cfg: &Cfg, edge: u32) -> Move {
        2 * (cfg.block_count() as u32 + edge)
    }

    /// The node to which the move sends flow.
    #[inline]
    pub(super) fn head(&self, step: Move) -> u32 {
        self.heads[step as usize]
    }

    /// The cost of the move's next unit, or `BLOCKED`, and how many units have that cost.
    #[inline]
    fn segment(&self, step: Move) -> (i64, u64) {
        let &Arc { flow, observed, slopes } = &self.arcs[step as usize / 2];
        let (increase, decrease) = (i64::from(slopes.increase), i64::from(slopes.decrease));
        let last_unit = u64::from(self.erase > 0);
        let (cost, room) = match step & 1 == 0 {
            true if flow >= observed => (increase, CEILING - flow),
            true if flow < last_unit => (-decrease - self.erase, 1),
            true => (-decrease, observed - flow),
            false if flow > observed => (-increase, flow - observed),
            false if flow <= last_unit => (decrease + self.erase, flow),
            false => (decrease, flow - last_unit),
        };
        (if room == 0 { BLOCKED } else { cost }, room)
    }

    /// The cost of the move's next unit under the potentials. It is near `BLOCKED` if there is no room.
    #[inline]
    pub(super) fn price(&self, step: Move) -> i64 {
        let potential = |step| self.potentials[self.head(step) as usize];
        self.slopes[step as usize] + potential(step ^ 1) - potential(step)
    }

    /// Whether the potentials prove that no cycle of moves lowers the cost.
    pub(super) fn is_optimal(&self) -> bool {
        (0..self.heads.len() as Move).all(|step| self.price(step) >= 0)
    }

    /// How many units the move can take for nothing. Cycles of such moves keep a solution optimal.
    #[inline]
    pub(super) fn free_room(&self, step: Move) -> u64 {
        if self.price(step) == 0 { self.segment(step).1 } else { 0 }
    }

    #[inline]
    pub(super) fn apply(&mut self, step: Move, amount: u64) {
        let flow = &mut self.arcs[step as usize / 2].flow;
        *flow = if step & 1 == 0 { *flow + amount } else { *flow - amount };
        for step in [step, step ^ 1] {
            self.slopes[step as usize] = self.segment(step).0;
        }
    }

    pub(super) fn to_flow(&self, cfg: &Cfg) -> Flow {
        let mut flows = self.arcs.iter().map(|arc| arc.flow);
        let mut take = |count| flows.by_ref().take(count).collect();
        Flow {
            blocks: take(cfg.block_count()),
            edges: take(cfg.edge_count()),
            entries: take(cfg.entries().len()),
        }
    }
}

/// Leaves out arcs from a node to itself, which stay at their observed counts.
fn moves_by_node(node_count: usize, heads: &[u32]) -> Groups {
    let usable = (0..heads.len()).filter(|&step| heads[step] != heads[step ^ 1]);
    Groups::new(node_count, usable.map(|step| (heads[step ^ 1], step as Move)))
}
