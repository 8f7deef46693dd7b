//! Function order by cache-directed sort.
//!
//! Chains of functions merge greedily. A merge gains by making calls short, and by lowering the misses
//! of a small cache of pages in which dense code stays longest.

use super::chains::{Chain, Chains, Shape};
use super::pairs::{Merge, Pair, Pairs};
use super::{Call, Node};

const CACHE_ENTRIES: i32 = 16;
const CACHE_ENTRY_BYTES: f64 = 2048.0;
const MAX_CHAIN_LEN: u32 = 128;
const MISS_WEIGHT: f64 = 0.25;

/// Orders functions so that hot ones are packed together and callers lie near their callees.
///
/// Returns a permutation of the node indices. Recursive calls, and calls that name a node that does not
/// exist, are ignored. Functions that never ran come last, in their original order.
pub fn order_functions(nodes: &[Node], calls: &[Call]) -> Vec<u32> {
    let counts = |call: &&Call| call.count > 0 && call.caller != call.callee;
    let fits = |call: &&Call| (call.caller.max(call.callee) as usize) < nodes.len();
    let calls: Vec<Call> = calls.iter().filter(counts).filter(fits).copied().collect();
    let mut sorter = Sorter::new(nodes, calls);
    let edges = sorter.calls.iter().map(|call| ([call.caller, call.callee], sorter.nearest_worth(call)));
    let mut pairs = Pairs::new(nodes.len(), edges);
    for chain in 0..nodes.len() as u32 {
        pairs.requeue(chain, |pair| if pair.chains[0] == chain { sorter.bound(pair) } else { Some(0.0) });
    }
    while let Some([first, second]) = pairs.best(|pairs, pair| sorter.score(pairs, pair)) {
        sorter.chains.merge(first, second, Shape::Append);
        sorter.misses[first as usize] = sorter.misses(sorter.chains.chain(first));
        pairs.merge(first, second);
        pairs.requeue(first, |pair| sorter.bound(pair));
    }
    sorter.chains.into_order(None)
}

struct Sorter {
    chains: Chains,
    calls: Vec<Call>,
    /// The expected cache misses of each chain.
    misses: Vec<f64>,
    /// Turns a density into the chance that a given access goes to one page of that density.
    page_share: f64,
    /// The closeness of a call that spans all code that ran.
    least_closeness: f64,
}

impl Sorter {
    fn new(nodes: &[Node], mut calls: Vec<Call>) -> Sorter {
        let total_count: f64 = nodes.iter().map(|node| node.count as f64).sum();
        let hot_bytes: i64 = nodes.iter().filter(|node| node.count > 0).map(Node::bytes).sum();
        let mut totals = vec![[0.0_f64; 2]; nodes.len()];
        for call in &mut calls {
            call.offset = call.offset.min(nodes[call.caller as usize].size);
            totals[call.caller as usize][0] += call.count as f64;
            totals[call.callee as usize][1] += call.count as f64;
        }
        let mut chains = Chains::new(nodes);
        for (chain, [made, received]) in chains.chains.iter_mut().zip(totals) {
            chain.count = chain.count.max(made).max(received);
        }
        // A profile of calls alone has no totals to compare with, so every function counts as hot.
        let hot_bytes = if hot_bytes > 0 { hot_bytes } else { nodes.iter().map(Node::bytes).sum() };
        let page_share = CACHE_ENTRY_BYTES / total_count.max(1.0);
        let mut sorter =
            Sorter { chains, calls, misses: Vec::new(), page_share, least_closeness: closeness(hot_bytes) };
        sorter.misses = sorter.chains.chains.iter().map(|chain| sorter.misses(chain)).collect();
        sorter
    }

    fn misses(&self, chain: &Chain) -> f64 {
        chain.count * (1.0 - self.page_share * chain.density()).max(0.0).powi(CACHE_ENTRIES)
    }

    fn worth(&self, call: &Call, distance: i64) -> f64 {
        call.count as f64 * (closeness(distance) - self.least_closeness)
    }

    /// The call's worth when its two functions are next to each other, the better way round.
    fn nearest_worth(&self, call: &Call) -> f64 {
        let size = |node| i64::from(self.chains.member(node).size);
        let offset = i64::from(call.offset);
        self.worth(call, (size(call.caller) - offset).min(size(call.callee) + offset))
    }

    /// The pair's gain if its calls are worth what they last were. Growing chains only lengthen them.
    #[inline]
    fn bound(&self, pair: &Pair) -> Option<f64> {
        let [x, y] = pair.chains.map(|chain| self.chains.chain(chain));
        if x.len + y.len > MAX_CHAIN_LEN {
            return None;
        }
        let both = Chain { bytes: x.bytes + y.bytes, count: x.count + y.count, ..*x };
        let saved =
            self.misses[pair.chains[0] as usize] + self.misses[pair.chains[1] as usize] - self.misses(&both);
        Some((pair.worth + MISS_WEIGHT * saved) / x.bytes.min(y.bytes) as f64)
    }

    fn score(&self, pairs: &mut Pairs, pair: u32) -> Option<Merge<[u32; 2]>> {
        // A chain's id is its first function, so a tie keeps the original order.
        let mut order = pairs.get(pair).chains;
        order.sort_unstable();
        let mut worths = [0.0; 2];
        for call in pairs.edges(pair).map(|edge| &self.calls[edge as usize]) {
            let (caller, callee) = (self.chains.member(call.caller), self.chains.member(call.callee));
            let gap = callee.start - caller.start - i64::from(call.offset);
            let caller_first = usize::from(caller.chain != order[0]);
            worths[caller_first] += self.worth(call, gap + self.chains.chain(caller.chain).bytes);
            worths[1 - caller_first] += self.worth(call, self.chains.chain(callee.chain).bytes - gap);
        }
        if worths[1] > worths[0] {
            order.reverse();
        }
        pairs.get(pair).worth = worths[0].max(worths[1]);
        Some(Merge { gain: self.bound(pairs.get(pair))?, ids: order, plan: order })
    }
}

/// The distance to the power of -1/4.
fn closeness(distance: i64) -> f64 {
    1.0 / (distance as f64).max(0.1).sqrt().sqrt()
}
