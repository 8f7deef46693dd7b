//! Choosing among solutions of equal cost.
//!
//! The solver returns an arbitrary one, which may idle round a loop that nothing was known about, or
//! send everything down one of two equal arms. Sending flow round a cycle of free moves changes that
//! and leaves the cost as it is.

use super::network::{Move, Network};
use crate::{Cfg, NONE};

/// The searches of [`distribute`] may look at this many moves for each arc of the network.
const WORK_PER_ARC: usize = 32;
/// What a single search may look at, however much the others have used.
const LOCAL_WORK: usize = 64;

/// Removes flow from cycles on which every arc is above its observed count at no cost.
pub(super) fn cancel_idle_cycles(network: &mut Network) {
    let idle = |network: &Network, step: Move| {
        let arc = &network.arcs[step as usize / 2];
        if step & 1 == 0 && arc.slopes.increase == 0 { arc.flow.saturating_sub(arc.observed) } else { 0 }
    };
    // The moves before a node's cursor lie on no idle cycle.
    let mut cursors = vec![0; network.node_count()];
    let mut depths = vec![NONE; network.node_count()];
    let mut path: Vec<Move> = Vec::new();
    for root in 0..network.node_count() as u32 {
        loop {
            let node = path.last().map_or(root, |&step| network.head(step));
            depths[node as usize] = path.len() as u32;
            let Some(&step) = network.moves.get(node).get(cursors[node as usize]) else {
                depths[node as usize] = NONE;
                if path.pop().is_none() {
                    break;
                }
                continue;
            };
            let head = network.head(step);
            if idle(network, step) == 0 || cursors[head as usize] == network.moves.get(head).len() {
                cursors[node as usize] += 1;
                continue;
            }
            path.push(step);
            let Some(cycle) = path.get(depths[head as usize] as usize..) else { continue };
            let (amount, emptied) =
                cycle.iter().map(|&step| idle(network, step)).zip(0..).min().unwrap_or_default();
            cycle.iter().for_each(|&step| network.apply(step ^ 1, amount));
            let kept = path.len() - cycle.len() + emptied;
            path.pop();
            path.drain(kept..).for_each(|step| depths[network.head(step) as usize] = NONE);
        }
    }
}

/// Evens out how far the edges of each branch are from their observed counts, from the entries down.
pub(super) fn distribute(network: &mut Network, cfg: &Cfg) {
    let mut spreader = Spreader {
        settled: vec![false; network.node_count()],
        visits: vec![Visit::default(); network.node_count()],
        search: 0,
        budget: WORK_PER_ARC * network.arcs.len(),
        queues: [Vec::new(), Vec::new()],
        cycle: Vec::new(),
        network,
        cfg,
    };
    let mut choices = Vec::new();
    for block in cfg.reverse_postorder().into_iter().filter(|&block| cfg.successors(block).len() > 1) {
        let network = &*spreader.network;
        let raises = cfg.out_edges(block).map(|edge| Network::raise_edge(cfg, edge));
        choices.clear();
        choices.extend(raises.filter(|&step| network.free_room(step) > 0 || network.free_room(step ^ 1) > 0));
        spreader.even_out(&mut choices);
    }
}

#[derive(Clone, Copy, Default)]
struct Visit {
    search: usize,
    side: usize,
    /// The move by which the search came, which leads away from that side's start.
    step: Move,
}

struct Spreader<'a> {
    network: &'a mut Network,
    cfg: &'a Cfg,
    /// Branches that have had their turn. Later cycles avoid them, so they stay even.
    settled: Vec<bool>,
    visits: Vec<Visit>,
    search: usize,
    budget: usize,
    queues: [Vec<u32>; 2],
    cycle: Vec<Move>,
}

impl Spreader<'_> {
    /// How far an edge is above its observed count, or above that of a block that only it leads to.
    fn deviation(&self, step: Move) -> i128 {
        let edge = &self.network.arcs[step as usize / 2];
        let target = self.network.head(step) / 2;
        let speaks_for_target = edge.observed == 0 && self.cfg.in_edges(target).len() == 1;
        let measured = if speaks_for_target { &self.network.arcs[target as usize] } else { edge };
        i128::from(edge.flow) - i128::from(measured.observed)
    }

    /// Takes the moves that raise the edges of one branch.
    fn even_out(&mut self, choices: &mut [Move]) {
        let [first, _, ..] = *choices else { return };
        self.settled[self.network.head(first ^ 1) as usize] = true;
        let total: i128 = choices.iter().map(|&step| self.deviation(step)).sum();
        let count = choices.len() as i128;
        // The remainder goes to the edges that are highest already.
        let share = |rank: usize| (total + rank as i128).div_euclid(count);
        choices.sort_unstable_by_key(|&step| (self.deviation(step), step));
        let (mut low, mut high) = (0, choices.len() - 1);
        while low < high {
            let lack = share(low) - self.deviation(choices[low]);
            let excess = self.deviation(choices[high]) - share(high);
            let (raise, lower) = (choices[low], choices[high] ^ 1);
            if excess <= 0 || self.network.free_room(lower) == 0 {
                high -= 1;
            } else if lack <= 0 || self.network.free_room(raise) == 0 || !self.find_cycle(raise, lower) {
                low += 1;
            } else {
                let wanted = u64::try_from(lack.min(excess)).unwrap_or(u64::MAX);
                let amount =
                    self.cycle.iter().map(|&step| self.network.free_room(step)).fold(wanted, u64::min);
                self.cycle.iter().for_each(|&step| self.network.apply(step, amount));
            }
        }
    }

    /// Looks for free moves from the end of `first` to the start of `last`, searching from both sides
    /// so that they meet at a join without reading its many edges.
    fn find_cycle(&mut self, first: Move, last: Move) -> bool {
        self.search += 1;
        self.cycle.clear();
        self.queues.iter_mut().for_each(Vec::clear);
        if self.visit(0, first) || self.visit(1, last ^ 1) {
            return true;
        }
        let mut positions = [0; 2];
        let mut work = [0; 2];
        while let [Some(&forward), Some(&backward)] =
            [0, 1].map(|side| self.queues[side].get(positions[side]))
        {
            let nodes = [forward, backward];
            let degrees = nodes.map(|node| self.network.moves.get(node).len());
            let side = usize::from(work[1] + degrees[1] < work[0] + degrees[0]);
            positions[side] += 1;
            work[side] += degrees[side];
            if work[0] + work[1] > LOCAL_WORK {
                let Some(left) = self.budget.checked_sub(degrees[side]) else { break };
                self.budget = left;
            }
            for position in 0..degrees[side] {
                let step = self.network.moves.get(nodes[side])[position];
                let usable = !self.settled[self.network.head(step) as usize]
                    && self.network.free_room(step ^ side as u32) > 0;
                if usable && self.visit(side, step) {
                    return true;
                }
            }
        }
        false
    }

    /// Follows a move for one side. If the other side has been there, records the cycle and says so.
    fn visit(&mut self, side: usize, step: Move) -> bool {
        let node = self.network.head(step);
        let earlier = self.visits[node as usize];
        if earlier.search != self.search {
            self.visits[node as usize] = Visit { search: self.search, side, step };
            self.queues[side].push(node);
            return false;
        }
        if earlier.side == side {
            return false;
        }
        for (side, mut step) in [(side, step), (earlier.side, earlier.step)] {
            loop {
                self.cycle.push(step ^ side as u32);
                let previous = self.network.head(step ^ 1) as usize;
                if self.settled[previous] {
                    break;
                }
                step = self.visits[previous].step;
            }
        }
        true
    }
}
