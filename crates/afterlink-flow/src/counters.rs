//! Counting every edge with few counters.
//!
//! If one node stands for the outside world, flow is conserved at every node. The counts of the edges of
//! a spanning forest then follow from the others, so only those others need counters.
//!
//! ```
//! use afterlink_flow::counters;
//!
//! // Node 0 is the outside. Node 1 branches to a hot node 2 and a cold node 3, which both return.
//! let edges = [(0, 1), (1, 2), (1, 3), (2, 0), (3, 0)];
//! let counted = counters::place(4, &edges, &[1.0, 0.9, 0.1, 0.9, 0.1]);
//! assert_eq!(counted, [false, true, true, false, false]);
//! let counts = counters::derive(4, &edges, &[None, Some(95), Some(5), None, None]);
//! assert_eq!(counts, [100, 95, 5, 95, 5]);
//! ```

use crate::union_find::UnionFind;

/// Says for each edge whether it needs a counter, so that the counters' total cost is least.
///
/// The edges with counters are those outside a maximum spanning forest. Of two edges with equal cost the
/// later goes into the forest. A missing or NaN cost counts as 0, and an edge with an end that is not
/// below `node_count` gets a counter.
pub fn place(node_count: usize, edges: &[(u32, u32)], cost: &[f64]) -> Vec<bool> {
    let key = |edge: usize| u128::from(rank(cost.get(edge).copied().unwrap_or(0.0))) << 64 | edge as u128;
    let mut by_cost: Vec<u128> = (0..edges.len()).map(key).collect();
    by_cost.sort_unstable();
    let mut trees = UnionFind::new(node_count);
    let mut counted = vec![true; edges.len()];
    for edge in by_cost.into_iter().rev().map(|key| key as u64 as usize) {
        let (from, to) = edges[edge];
        if (from.max(to) as usize) < node_count {
            let (from, to) = (trees.find(from), trees.find(to));
            trees.attach(from.max(to), from.min(to));
            counted[edge] = from == to;
        }
    }
    counted
}

/// An integer that sorts as the cost does.
fn rank(cost: f64) -> u64 {
    if cost < 0.0 { !cost.to_bits() } else { cost.max(0.0).to_bits() | 1 << 63 }
}

/// The measured surplus at a node, and its edges that still have no count.
#[derive(Clone, Default)]
struct Balance {
    surplus: i128,
    open_count: u32,
    /// The XOR of the open edges' indices, which names the edge when one is left.
    open_edges: u32,
}

/// Completes the counts of the edges from those that were measured, in linear time.
///
/// Sums are signed and are clamped to the range of `u64` only at the end, so one bad counter does not
/// distort more edges than it must. An unmeasured edge that conservation does not determine, or that has
/// an end out of range, gets 0. [`infer`](crate::infer) repairs what is left unbalanced.
pub fn derive(node_count: usize, edges: &[(u32, u32)], measured: &[Option<u64>]) -> Vec<u64> {
    let mut counts = vec![0; edges.len()];
    let mut nodes = vec![Balance::default(); node_count];
    for (edge, &(from, to)) in edges.iter().enumerate() {
        let count = measured.get(edge).copied().flatten();
        counts[edge] = count.unwrap_or(0);
        let Ok([from, to]) = nodes.get_disjoint_mut([from as usize, to as usize]) else { continue };
        from.surplus -= i128::from(counts[edge]);
        to.surplus += i128::from(counts[edge]);
        if count.is_none() {
            for end in [from, to] {
                end.open_count += 1;
                end.open_edges ^= edge as u32;
            }
        }
    }
    for start in 0..node_count {
        let mut leaf = start;
        while nodes[leaf].open_count == 1 {
            let Balance { surplus, open_edges: edge, .. } = std::mem::take(&mut nodes[leaf]);
            let (from, to) = edges[edge as usize];
            let (other, count) = if from as usize == leaf { (to, surplus) } else { (from, -surplus) };
            counts[edge as usize] = count.clamp(0, u64::MAX.into()) as u64;
            leaf = other as usize;
            nodes[leaf].surplus += surplus;
            nodes[leaf].open_count -= 1;
            nodes[leaf].open_edges ^= edge;
        }
    }
    counts
}
