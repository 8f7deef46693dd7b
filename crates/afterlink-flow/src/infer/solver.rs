//! Minimum-cost circulation by successive shortest paths, in an order that keeps the searches local.
//!
//! Every arc starts at its observed count, which is optimal but unbalanced. Nodes are then balanced one
//! at a time, and a node that has not had its turn is *open*: it takes any surplus or deficit. A search
//! therefore ends at the nearest open node. Open nodes thin out evenly, so most searches are tiny and few
//! cross the graph, as in a merge sort. Potentials keep the flow optimal throughout.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::network::{Move, Network};
use crate::NONE;

/// Makes the flow of the network a circulation of least cost.
pub(super) fn solve(network: &mut Network) {
    let blank = Node { surplus: 0, distance: i64::MAX, rank: NONE, cursor: 0, open: true };
    let mut nodes = vec![blank; network.node_count()];
    for arc in &network.arcs {
        nodes[arc.ends[0] as usize].surplus -= i128::from(arc.flow);
        nodes[arc.ends[1] as usize].surplus += i128::from(arc.flow);
    }
    let order = balancing_order(network);
    let mut solver = Solver {
        network,
        nodes,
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
    let mut regions = crate::union_find::UnionFind::new(count);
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

#[derive(Clone)]
struct Node {
    surplus: i128,
    distance: i64,
    /// The order in which the current search settled the node.
    rank: u32,
    /// The first of the node's moves that may still lead to an open node.
    cursor: u32,
    open: bool,
}

/// A node on the path of `Solver::send`.
struct Frame {
    node: u32,
    arrived_by: Move,
    offered: u64,
    sent: u64,
}

struct Solver<'a> {
    network: &'a mut Network,
    nodes: Vec<Node>,
    /// 1 while a deficit is being sent, which is a surplus with every move reversed.
    reverse: u32,
    touched: Vec<u32>,
    /// Nodes at the distance being settled. Taking them in turn makes ties go to the fewest arcs.
    level: Vec<u32>,
    farther: BinaryHeap<Reverse<(i64, u32)>>,
    path: Vec<Frame>,
}

impl Solver<'_> {
    fn balance(&mut self, node: u32) {
        self.nodes[node as usize].open = false;
        self.reverse = u32::from(self.nodes[node as usize].surplus < 0);
        while self.nodes[node as usize].surplus != 0 {
            let reach = self.search(node);
            let sign = if self.reverse == 0 { 1 } else { -1 };
            for &id in &self.touched {
                self.network.potentials[id as usize] +=
                    sign * (self.nodes[id as usize].distance - reach).min(0);
            }
            self.send(node);
            for id in self.touched.drain(..) {
                let node = &mut self.nodes[id as usize];
                (node.distance, node.rank, node.cursor) = (i64::MAX, NONE, 0);
            }
        }
    }

    /// Dijkstra's search for the distance to the nearest open node.
    ///
    /// One is always in reach: the zero flow is balanced, so what `start` has too much of came from a
    /// node that has too little, and only open nodes do.
    fn search(&mut self, start: u32) -> i64 {
        self.farther.clear();
        self.level.clear();
        self.level.push(start);
        self.touched.push(start);
        self.nodes[start as usize].distance = 0;
        let (mut distance, mut rank, mut work) = (0, 0, 0);
        // After the first open node, as much work again goes into finding more paths of the same length.
        let mut work_limit = usize::MAX;
        loop {
            let mut position = 0;
            while let Some(&id) = self.level.get(position).filter(|_| work <= work_limit) {
                position += 1;
                self.nodes[id as usize].rank = rank;
                rank += 1;
                if self.nodes[id as usize].open {
                    work_limit = work_limit.min(2 * work);
                } else {
                    work += self.relax(id, distance);
                }
            }
            if work_limit != usize::MAX {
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
    fn relax(&mut self, id: u32, distance: i64) -> usize {
        let moves = self.network.moves.get(id);
        for &step in moves {
            let head = self.network.head(step);
            let node = &mut self.nodes[head as usize];
            if node.distance <= distance {
                continue;
            }
            let (cost, room) = self.network.price(step ^ self.reverse);
            if room == 0 || distance + cost >= node.distance {
                continue;
            }
            if node.distance == i64::MAX {
                self.touched.push(head);
            }
            node.distance = distance + cost;
            if cost == 0 {
                self.level.push(head);
            } else {
                self.farther.push(Reverse((node.distance, head)));
            }
        }
        moves.len()
    }

    /// Sends a blocking flow from `start` to open nodes, over free moves that follow the search's order.
    fn send(&mut self, start: u32) {
        let sign = if self.reverse == 0 { 1 } else { -1 };
        let offered = u64::try_from(self.nodes[start as usize].surplus.abs()).unwrap_or(u64::MAX);
        self.path.push(Frame { node: start, arrived_by: NONE, offered, sent: 0 });
        while let Some(frame) = self.path.last_mut() {
            let node = &mut self.nodes[frame.node as usize];
            if node.open {
                node.surplus += sign * i128::from(frame.offered);
                frame.sent = frame.offered;
            }
            let (id, left) = (frame.node, frame.offered - frame.sent);
            if let Some((step, room)) = (left > 0).then(|| self.next_move(id)).flatten() {
                let node = self.network.head(step);
                self.path.push(Frame { node, arrived_by: step, offered: left.min(room), sent: 0 });
                continue;
            }
            let Some(done) = self.path.pop() else { break };
            let Some(parent) = self.path.last_mut() else {
                self.nodes[start as usize].surplus -= sign * i128::from(done.sent);
                break;
            };
            self.network.apply(done.arrived_by ^ self.reverse, done.sent);
            parent.sent += done.sent;
            if done.sent < done.offered {
                self.nodes[done.node as usize].rank = NONE;
            }
        }
    }

    fn next_move(&mut self, id: u32) -> Option<(Move, u64)> {
        let Node { rank, cursor, .. } = self.nodes[id as usize];
        let onward = rank + 1..NONE;
        for (&step, position) in self.network.moves.get(id)[cursor as usize..].iter().zip(cursor..) {
            if onward.contains(&self.nodes[self.network.head(step) as usize].rank) {
                let room = self.network.free_room(step ^ self.reverse);
                if room > 0 {
                    self.nodes[id as usize].cursor = position;
                    return Some((step, room));
                }
            }
        }
        None
    }
}
