//! Minimum-cost circulation by successive shortest paths, in an order that keeps the searches local.
//!
//! Every arc starts at its observed count, which is optimal but unbalanced. Nodes are then balanced one
//! at a time, and a node that has not had its turn is *open*: it takes any surplus or deficit. A search
//! therefore ends at the nearest open node. Open nodes thin out evenly, so most searches are tiny and few
//! cross the graph, as in a merge sort. Potentials keep the flow optimal throughout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::network::{BLOCKED, Move, Network};
use crate::NONE;
use crate::union_find::UnionFind;

/// The distance of a node that the search has not found. A blocked move leads farther still.
const FAR: i64 = BLOCKED / 2;
/// A node with more moves than this is too costly to read again for each path through it.
const HUB_DEGREE: usize = 16;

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
        reverse: 0,
        touched: Vec::new(),
        level: Vec::new(),
        farther: BinaryHeap::new(),
        path: Vec::new(),
    };
    order.into_iter().for_each(|node| solver.balance(node));
}

/// Orders the nodes by the size of the closed region that each one's turn completes, smallest first.
fn balancing_order(network: &Network) -> Vec<u32> {
    let count = network.node_count();
    let mut regions = UnionFind::new(count);
    // The moves in a region, kept at its representative; 0 while a node is open.
    let mut sizes = vec![0_usize; count];
    let mut counted_for = vec![NONE; count];
    let mut order = Vec::with_capacity(count);
    let mut waiting: Vec<u32> = (0..count as u32).collect();
    let mut limit = 4;
    while !waiting.is_empty() {
        waiting.retain(|&node| {
            let moves = network.moves.get(node);
            let mut size = moves.len();
            if size > limit {
                return true;
            }
            for &step in moves {
                let region = regions.find(network.head(step)) as usize;
                if std::mem::replace(&mut counted_for[region], node) != node {
                    size += sizes[region];
                }
            }
            for &step in moves {
                let region = regions.find(network.head(step));
                counted_for[region as usize] = NONE;
                if size <= limit && sizes[region as usize] > 0 {
                    regions.attach(region, node);
                }
            }
            if size <= limit {
                sizes[node as usize] = size;
                order.push(node);
            }
            size > limit
        });
        limit *= 2;
    }
    order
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
    path: Vec<Frame>,
}

impl Solver<'_> {
    fn balance(&mut self, start: u32) {
        self.open[start as usize] = false;
        let sign = self.surpluses[start as usize].signum();
        self.reverse = u32::from(sign < 0);
        while self.surpluses[start as usize] != 0 {
            let reach = self.search(start);
            for &id in &self.touched {
                self.network.potentials[id as usize] +=
                    sign as i64 * (self.nodes[id as usize].distance - reach).min(0);
            }
            for position in 0..self.found.len() {
                let end = self.found[position];
                let wanted = u64::try_from(self.surpluses[start as usize].abs()).unwrap_or(u64::MAX);
                let sent = sign * i128::from(self.send(start, end, wanted));
                self.surpluses[start as usize] -= sent;
                self.surpluses[end as usize] += sent;
            }
            for id in self.touched.drain(..) {
                self.nodes[id as usize] = Node::UNSEEN;
            }
        }
    }

    /// Dijkstra's search for the distance to the nearest open node.
    ///
    /// One is always in reach: the zero flow is balanced, so what `start` has too much of came from a
    /// node that has too little, and only open nodes do.
    fn search(&mut self, start: u32) -> i64 {
        self.farther.clear();
        self.found.clear();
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
        let moves = self.network.moves.get(id);
        for &step in moves {
            let head = self.network.head(step);
            let node = &mut self.nodes[head as usize];
            let price = self.network.price(step ^ self.reverse);
            if distance + price >= node.distance {
                continue;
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
        moves.len()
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
