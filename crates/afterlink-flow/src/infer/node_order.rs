//! The order in which the solver balances nodes.
//!
//! A search stays within the connected region of nodes that have had their turn. Keeping those regions
//! small for as long as possible keeps searches cheap, and leaves hubs and bottlenecks for last.

use super::network::Network;
use crate::NONE;
use crate::union_find::UnionFind;

/// Orders the nodes by the size of the region that each one's turn completes, smallest first.
pub(super) fn balancing_order(network: &Network) -> Vec<u32> {
    let count = network.node_count();
    let mut regions = UnionFind::new(count);
    // The moves in a region, kept at its representative; 0 until a node has had its turn.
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
