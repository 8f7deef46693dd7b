//! Minimum-cost circulation by successive shortest paths, in an order that keeps the searches local.
//!
//! Every arc starts at its observed count, which is optimal but unbalanced. Nodes are then balanced one
//! at a time, and a node that has not had its turn is *open*: it takes any surplus or deficit. A search
//! therefore ends at the nearest open node. Open nodes thin out evenly, so most searches are tiny and few
//! cross the graph, as in a merge sort. Potentials keep the flow optimal throughout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::network::{BLOCKED, Move, Network};
use super::node_order::balancing_order;
use crate::NONE;

/// The distance of a node that the search has not found. A blocked move leads farther still.
const FAR: i64 = BLOCKED / 2;
/// A node with more moves than this is too costly to read again for each path through it.
const HUB_DEGREE: usize = 16;
/// After this many free paths in a row, searches prefer wide paths to short ones. A tangle has a great
/// many narrow ones.
const PATIENCE: u32 = 3;

/// Makes the flow of the network a circulation of least cost.
pub(super) fn solve(network: &mut Network) {
    let nodes = vec![Node::UNSEEN; network.node_count()];
    let mut surpluses = vec![0; network.node_count()];
    for (arc, raise) in network.arcs.iter().zip((0..).step_by(2)) {
        surpluses[network.head(raise ^ 1) as usize] -= i128::from(arc.flow);
        surpluses[network.head(raise) as usize] += i128::from(arc.flow);
    }
    let order = balancing_order(network);
    let mut solver = Solver {
        network,
        open: vec![true; nodes.len()],
        nodes,
        surpluses,
        found: Vec::new(),
        narrow: Vec::new(),
        least_room: 0,
        reverse: 0,
        touched: Vec::new(),
        level: Vec::new(),
        farther: BinaryHeap::new(),
        path: Vec::new(),
    };
    order.into_iter().for_each(|node| solver.balance(node));
}

/// What the current search knows about a node.
#[derive(Clone)]
struct Node {
    distance: i64,
    /// The order in which nodes were settled; `NONE` for the rest, and for dead ends.
    rank: u32,
    /// The move by which the search came.
    arrived_by: Move,
    /// The first of the node's moves that may still lead back to the start.
    cursor: u32,
}

impl Node {
    const UNSEEN: Node = Node { distance: FAR, rank: NONE, arrived_by: NONE, cursor: 0 };
}

/// A node on the path of `Solver::send`.
struct Frame {
    node: u32,
    /// The move from this node to the one before it on the path.
    step: Move,
    wanted: u64,
    sent: u64,
}

struct Solver<'a> {
    network: &'a mut Network,
    nodes: Vec<Node>,
    surpluses: Vec<i128>,
    open: Vec<bool>,
    /// 1 while a deficit is being sent, which is a surplus with every move reversed.
    reverse: u32,
    touched: Vec<u32>,
    /// Open nodes at the least distance.
    found: Vec<u32>,
    /// Nodes at the distance being settled. Taking them in turn makes ties go to the fewest arcs.
    level: Vec<u32>,
    farther: BinaryHeap<Reverse<(i64, u32)>>,
    /// Free moves with less room than `least_room`, which wait until the level has nothing better.
    narrow: Vec<Move>,
    least_room: u64,
    path: Vec<Frame>,
}

impl Solver<'_> {
    fn balance(&mut self, start: u32) {
        self.open[start as usize] = false;
        let sign = self.surpluses[start as usize].signum();
        self.reverse = u32::from(sign < 0);
        let mut free_searches = 0;
        while self.surpluses[start as usize] != 0 {
            self.least_room = if free_searches < PATIENCE { 0 } else { self.unsent(start) };
            let reach = self.search(start);
            free_searches = if reach == 0 { free_searches + 1 } else { 0 };
            for &id in &self.touched {
                self.network.potentials[id as usize] +=
                    sign as i64 * (self.nodes[id as usize].distance - reach).min(0);
            }
            for position in 0..self.found.len() {
                let end = self.found[position];
                let sent = sign * i128::from(self.send(start, end, self.unsent(start)));
                self.surpluses[start as usize] -= sent;
                self.surpluses[end as usize] += sent;
            }
            for id in self.touched.drain(..) {
                self.nodes[id as usize] = Node::UNSEEN;
            }
        }
    }

    fn unsent(&self, start: u32) -> u64 {
        u64::try_from(self.surpluses[start as usize].abs()).unwrap_or(u64::MAX)
    }

    /// Dijkstra's search for the distance to the nearest open node.
    ///
    /// One is always in reach: the zero flow is balanced, so what `start` has too much of came from a
    /// node that has too little, and only open nodes do.
    fn search(&mut self, start: u32) -> i64 {
        self.farther.clear();
        self.found.clear();
        self.narrow.clear();
        self.level.clear();
        self.level.push(start);
        self.touched.push(start);
        self.nodes[start as usize].distance = 0;
        let (mut distance, mut rank) = (0, 0);
        // Reading a hub buys the search more steps after its first find, to collect paths of the same length.
        let mut credit = 0;
        loop {
            let mut position = 0;
            while let Some(&id) = self.level.get(position) {
                position += 1;
                self.nodes[id as usize].rank = rank;
                rank += 1;
                if self.open[id as usize] {
                    self.found.push(id);
                } else {
                    let degree = self.relax(id, distance);
                    credit += if degree > HUB_DEGREE && self.found.is_empty() { 4 * degree } else { 0 };
                }
                if !self.found.is_empty() {
                    let Some(left) = credit.checked_sub(1) else { break };
                    credit = left;
                }
            }
            if !self.found.is_empty() {
                return distance;
            }
            self.level.clear();
            if !self.narrow.is_empty() {
                let mut narrow = std::mem::take(&mut self.narrow);
                narrow.retain(|&step| self.nodes[self.network.head(step) as usize].distance > distance);
                let widest = narrow.iter().map(|&step| self.network.free_room(step ^ self.reverse)).max();
                self.least_room = widest.map_or(self.least_room, |room| room / 4);
                narrow.into_iter().for_each(|step| self.offer(step, distance));
                continue;
            }
            distance = self.farther.peek().expect("an open node is in reach").0.0;
            while let Some(&Reverse((_, id))) = self.farther.peek().filter(|next| next.0.0 == distance) {
                self.farther.pop();
                if self.nodes[id as usize].distance == distance {
                    self.level.push(id);
                }
            }
        }
    }

    /// Offers the node's neighbours a path through it, and returns their number.
    #[inline]
    fn relax(&mut self, id: u32, distance: i64) -> usize {
        let degree = self.network.moves.get(id).len();
        (0..degree).for_each(|position| self.offer(self.network.moves.get(id)[position], distance));
        degree
    }

    /// Offers a path to the end of a move that starts at the given distance.
    #[inline(always)]
    fn offer(&mut self, step: Move, distance: i64) {
        let head = self.network.head(step);
        let node = &mut self.nodes[head as usize];
        let price = self.network.price(step ^ self.reverse);
        if distance + price >= node.distance {
            return;
        }
        if price == 0 && self.least_room > 1 && self.network.free_room(step ^ self.reverse) < self.least_room
        {
            return self.narrow.push(step);
        }
        if node.distance == FAR {
            self.touched.push(head);
        }
        (node.distance, node.arrived_by) = (distance + price, step);
        if price == 0 {
            self.level.push(head);
        } else {
            self.farther.push(Reverse((node.distance, head)));
        }
    }

    /// Sends up to `wanted` from `start` to `end` over free moves that follow the search's order, and says
    /// how much. Walking back from `end` meets no dead ends but those that the flow itself makes.
    fn send(&mut self, start: u32, end: u32, wanted: u64) -> u64 {
        let mut frame = Frame { node: end, step: NONE, wanted, sent: 0 };
        loop {
            if frame.node == start {
                frame.sent = frame.wanted;
            }
            let left = frame.wanted - frame.sent;
            if let Some((step, room)) = (left > 0).then(|| self.next_move(frame.node)).flatten() {
                let next =
                    Frame { node: self.network.head(step), step: step ^ 1, wanted: left.min(room), sent: 0 };
                self.path.push(std::mem::replace(&mut frame, next));
                continue;
            }
            let Some(mut parent) = self.path.pop() else { return frame.sent };
            self.network.apply(frame.step ^ self.reverse, frame.sent);
            if left > 0 {
                self.nodes[frame.node as usize].rank = NONE;
            }
            parent.sent += frame.sent;
            frame = parent;
        }
    }

    /// A move to a node settled earlier, from which flow can come here for free, and how much can.
    fn next_move(&mut self, id: u32) -> Option<(Move, u64)> {
        let Node { rank, arrived_by, cursor, .. } = self.nodes[id as usize];
        let way_back = [arrived_by ^ 1];
        let moves = match self.network.moves.get(id) {
            _ if rank == NONE => return None,
            // Many small searches may end at one hub, and they cannot each afford to read it.
            moves if moves.len() > HUB_DEGREE * self.touched.len() => &way_back,
            moves => moves,
        };
        for (&step, position) in moves[cursor as usize..].iter().zip(cursor..) {
            if self.nodes[self.network.head(step) as usize].rank < rank {
                let room = self.network.free_room(step ^ 1 ^ self.reverse);
                if room > 0 {
                    self.nodes[id as usize].cursor = position;
                    return Some((step, room));
                }
            }
        }
        None
    }
}
