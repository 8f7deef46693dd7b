//! Block order by greedy maximization of the ext-TSP score.

use super::chains::{Chains, Shape};
use super::gain::{Gains, Link};
use super::pairs::Pairs;
use super::{ExtTsp, Jump, Node};
use crate::NONE;
use crate::groups::Groups;

/// A chain with more neighbours than this does not requeue them each time it grows. Each is scored
/// afresh when its old gain comes up, which keeps a wide switch from taking quadratic time.
const EAGER_NEIGHBOURS: usize = 64;

/// Orders the blocks of one function so that hot jumps fall through or are short.
///
/// Returns a permutation of the node indices that starts with node 0. Include the jumps that were never
/// taken: they tell which branches are conditional, and they keep cold code in a sensible order. Jumps
/// that name a node that does not exist are ignored.
pub fn order_blocks(nodes: &[Node], jumps: &[Jump], model: &ExtTsp) -> Vec<u32> {
    if nodes.len() <= 2 {
        return (0..nodes.len() as u32).collect();
    }
    let mut chains = Chains::new(nodes);
    chains.chains[0].count = chains.chains[0].count.max(1.0);
    let mut degrees = vec![Degrees { out: 0, onward: 0, inward: 0, successor: NONE }; nodes.len()];
    for jump in jumps.iter().filter(|jump| jump.fits(nodes)) {
        degrees[jump.from as usize].out += 1;
        if jump.from != jump.to {
            degrees[jump.from as usize].onward += 1;
            degrees[jump.from as usize].successor = jump.to;
            degrees[jump.to as usize].inward += 1;
            for end in [jump.from, jump.to] {
                let count = &mut chains.chains[end as usize].count;
                *count = count.max(jump.count as f64);
            }
        }
    }
    let jumps = jumps.iter().filter(|jump| jump.fits(nodes) && jump.from != jump.to);
    let mut links = Vec::with_capacity(jumps.size_hint().1.unwrap_or(0));
    links.extend(jumps.clone().filter(|jump| jump.count > 0).map(|jump| Link {
        from: jump.from,
        to: jump.to,
        count: jump.count as f64,
        fall_through: model.fall_through(degrees[jump.from as usize].out),
    }));

    join_forced_pairs(&mut chains, &degrees);
    merge_greedily(&mut chains, &links, model);
    if chains.chain(chains.member(0).chain).len as usize != nodes.len() {
        join_leftovers(&mut chains, &Groups::new(nodes.len(), jumps.map(|jump| (jump.from, jump.to))));
    }
    chains.into_order(Some(0))
}

#[derive(Clone)]
struct Degrees {
    out: u32,
    /// Jumps to and from other blocks.
    onward: u32,
    inward: u32,
    successor: u32,
}

/// Joins each block to its only successor if it is that block's only predecessor.
fn join_forced_pairs(chains: &mut Chains, degrees: &[Degrees]) {
    let forced = |block: u32| {
        let Degrees { onward, successor, .. } = degrees[block as usize];
        (onward == 1 && successor != 0 && degrees[successor as usize].inward == 1).then_some(successor)
    };
    let mut follows = vec![false; degrees.len()];
    let blocks = 0..degrees.len() as u32;
    blocks.clone().filter_map(forced).for_each(|successor| follows[successor as usize] = true);
    // Runs are joined from their heads. What is left after that is rings, cut at their lowest block.
    for head in blocks.clone().filter(|&block| !follows[block as usize]).chain(blocks) {
        while chains.chain(head).len > 0
            && let Some(next) = forced(chains.chain(head).tail).filter(|&next| next != head)
        {
            chains.merge(head, next, Shape::Append);
        }
    }
}

fn merge_greedily(chains: &mut Chains, links: &[Link], model: &ExtTsp) {
    let mut gains = Gains::new(chains, links, model);
    let ends = |link: &Link| [link.from, link.to].map(|block| chains.member(block).chain);
    let mut pairs =
        Pairs::new(chains.chains.len(), links.iter().map(|link| (ends(link), gains.best_worth(link))));
    let ids = 0..chains.chains.len() as u32;
    ids.clone()
        .filter(|&chain| chains.chain(chain).len > 1)
        .for_each(|chain| gains.survey(chains, &pairs, chain));
    for chain in ids {
        pairs.requeue(
            chain,
            |pair| if pair.chains[0] == chain { gains.bound(chains, pair) } else { Some(0.0) },
        );
    }
    while let Some((x, y, shape)) = pairs.best(|pairs, pair| gains.best_merge(chains, pairs, pair)) {
        chains.merge(x, y, shape);
        pairs.merge(x, y);
        gains.survey(chains, &pairs, x);
        let lazy = pairs.has_more_neighbours_than(x, EAGER_NEIGHBOURS);
        pairs.requeue(x, |pair| if lazy && pair.is_queued() { Some(0.0) } else { gains.bound(chains, pair) });
    }
}

/// Restores fall-throughs that gained nothing, between chains that are both hot or both cold.
fn join_leftovers(chains: &mut Chains, successors: &Groups) {
    for block in 0..chains.members.len() as u32 {
        for &successor in successors.get(block).iter().rev() {
            let (from, to) = (chains.member(block), chains.member(successor));
            let at_ends =
                from.next == NONE && to.previous == NONE && from.chain != to.chain && successor != 0;
            if at_ends && (chains.chain(from.chain).count > 0.0) == (chains.chain(to.chain).count > 0.0) {
                chains.append(from.chain, to.chain, false);
            }
        }
    }
}
