//! Carries the counts of a sketch over to the blocks and edges that its nodes were paired with.

use std::collections::BTreeMap;

use afterlink_flow::infer::{Observed, Weight};
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{Exit, Outline};
use super::pairing::Pairing;
use super::{Node, Sketch};
use crate::IndirectCount;

/// The most new blocks that an edge may have come to pass through.
const MAX_DETOUR: usize = 3;

pub(super) fn counts(sketch: &Sketch, outline: &Outline, pairing: &Pairing, observed: &mut Observed) {
    let mut cases = FxHashMap::default();
    for (index, junction) in outline.stretches.iter().enumerate().skip(outline.len()) {
        cases.extend(junction.exits.iter().map(|exit| ((index, exit.to), exit)));
    }
    let router = Router { sketch, outline, pairing, cases };
    let mut add = |exit: &Exit, count: u64| {
        for &edge in &exit.edges {
            let weight = &mut observed.edges[edge as usize];
            *weight = Weight::Known(weight.count().unwrap_or(0).saturating_add(count));
        }
    };
    // Whether each stretch has a count for all of its exits that ran.
    let mut is_complete = vec![None; outline.stretches.len()];
    let mut blocks = Vec::new();
    for (index, (node, [into, out])) in sketch.nodes.iter().zip(sketch.traffic()).enumerate() {
        let Some(place) = pairing.stretch_of(index) else { continue };
        let routes = router.routes(node, index, place);
        let is_routed = routes.iter().all(|route| !route.is_empty()) && out > 0;
        for (route, exit) in routes.iter().zip(&node.exits) {
            // An exit whose way is not known may share the first steps of another.
            let own = if is_routed { 0 } else { route.len().saturating_sub(1) };
            route[own..].iter().for_each(|step| add(step, exit.count));
        }
        let exits = &outline.stretches[place].exits;
        // What came in and left by no edge has left the symbol.
        let has_left = into > out + out / 64;
        exits.iter().filter(|it| is_routed && (it.to.is_some() || !has_left)).for_each(|it| add(it, 0));
        if let Some(junction) = outline.junction_after(place).and(exits.first().and_then(|it| it.to)) {
            is_complete[junction] = Some(is_routed && is_complete[junction] != Some(false));
        }
        // Compilers merge and duplicate epilogues freely, so the count of one says little about its partner.
        let is_epilogue = node.exits.is_empty() && node.calls.is_empty();
        if pairing.is_recognised(index) && into.max(out) > 0 && (pairing.is_exact || !is_epilogue) {
            blocks.push((outline.stretches[place].first, into.max(out)));
        }
    }
    for (junction, _) in outline.stretches.iter().zip(is_complete).filter(|it| it.1 == Some(true)) {
        junction.exits.iter().for_each(|case| add(case, 0));
    }
    for (block, count) in blocks {
        observed.blocks[block as usize] = Weight::Known(count);
    }
}

struct Router<'a> {
    sketch: &'a Sketch,
    outline: &'a Outline,
    pairing: &'a Pairing,
    /// The exit of each junction to each target.
    cases: FxHashMap<(usize, Option<usize>), &'a Exit>,
}

impl<'a> Router<'a> {
    /// For each exit of a node, the exits that it has become. None are given where that is not known.
    fn routes(&self, node: &Node, index: usize, place: usize) -> Vec<Vec<&'a Exit>> {
        let route =
            |to| (0..=MAX_DETOUR).find_map(|detour| self.route(place, self.pairing.stretch_of(to)?, detour));
        let mut routes: Vec<_> = node.exits.iter().map(|exit| route(exit.to).unwrap_or_default()).collect();
        let sides = &self.outline.stretches[place].exits;
        if self.outline.junction_after(place).is_some() || routes.len() > 2 {
            return routes;
        }
        if routes.iter().any(Vec::is_empty) && self.guards_new_call(node, sides) {
            return vec![Vec::new(); routes.len()];
        }
        if !self.pairing.is_recognised(index) {
            return routes;
        }
        // A block that is still there has most likely kept the sides of its branch, wherever they lead now.
        for (position, exit) in node.exits.iter().enumerate() {
            let is_taken =
                |side: &Exit| routes.iter().flat_map(|it| it.first()).any(|it| std::ptr::eq(*it, side));
            let free: Vec<&Exit> = sides.iter().filter(|side| !is_taken(side)).collect();
            let side = free.iter().find(|side| free.len() == 1 || exit.falls == Some(side.falls));
            if let Some(&side) = side.filter(|_| routes[position].is_empty()) {
                routes[position].push(side);
            }
        }
        routes
    }

    /// Whether one of two `sides` leads to a call that has no partner, and that nothing after `node` made.
    ///
    /// Such a branch is new, as for an added check or trace, so the node's counts say nothing about it.
    fn guards_new_call(&self, node: &Node, sides: &[Exit]) -> bool {
        let is_new_call =
            |to: usize| !self.pairing.is_paired(to) && !self.outline.stretches[to].calls.is_empty();
        sides.len() == 2
            && node.fanout.unwrap_or(2) == node.exits.len()
            && node.exits.iter().all(|exit| self.sketch.nodes[exit.to].calls.is_empty())
            && sides.iter().filter_map(|side| side.to).any(is_new_call)
    }

    /// A way from one stretch to another through at most `detour` stretches that have no partner.
    fn route(&self, from: usize, to: usize, detour: usize) -> Option<Vec<&'a Exit>> {
        if self.outline.stretches[from].is_junction() {
            let case = |to: usize| self.cases.get(&(from, Some(to))).copied();
            let mut free =
                self.outline.stretches[to].predecessors.iter().filter(|&&it| !self.pairing.is_paired(it));
            let by_way_of = |&next: &usize| {
                Some([vec![case(next)?], self.route(next, to, detour.checked_sub(1)?)?].concat())
            };
            return case(to).map(|it| vec![it]).or_else(|| free.find_map(by_way_of));
        }
        self.outline.stretches[from].exits.iter().find_map(|exit| {
            let next = exit.to?;
            let mut rest = if next == to {
                Vec::new()
            } else if self.outline.stretches[next].is_junction() {
                self.route(next, to, detour)?
            } else if self.pairing.is_paired(next) {
                return None;
            } else {
                self.route(next, to, detour.checked_sub(1)?)?
            };
            rest.insert(0, exit);
            Some(rest)
        })
    }
}

/// The targets of indirect calls. Within paired blocks, calls are paired in order or else by their offsets. Those
/// that are left over are paired in order if they are equally many.
pub(super) fn indirect_calls(sketch: &Sketch, outline: &Outline, pairing: &Pairing) -> Vec<IndirectCount> {
    let new_calls = || outline.stretches.iter().flat_map(|stretch| &stretch.calls);
    let direct: FxHashSet<u64> = new_calls().filter_map(|&(.., callee)| callee).collect();
    let (mut paired, mut left_over) = (BTreeMap::new(), Vec::new());
    for (index, node) in sketch.nodes.iter().enumerate() {
        let stretch = pairing.stretch_of(index).map(|place| &outline.stretches[place]);
        let sites: Vec<_> = node.calls.chunk_by(|a, b| a.offset == b.offset).collect();
        for (position, &calls) in sites.iter().enumerate() {
            let found = stretch.and_then(|stretch| {
                let address = stretch.address.wrapping_add(calls[0].offset);
                let in_order = (sites.len() == stretch.calls.len()).then_some(position);
                let by_offset = || stretch.calls.binary_search_by_key(&address, |it| it.1).ok();
                Some(stretch.calls[in_order.or_else(by_offset)?])
            });
            if let Some((_, site, None)) = found {
                paired.insert(site, calls);
            } else if calls.iter().any(|call| call.callee.is_some_and(|it| !direct.contains(&it))) {
                left_over.push(calls);
            }
        }
    }
    let is_free = |site: &u64| !paired.contains_key(site);
    let free: Vec<u64> = new_calls().filter(|it| it.2.is_none()).map(|it| it.1).filter(is_free).collect();
    if free.len() == left_over.len() {
        paired.extend(free.into_iter().zip(left_over));
    }
    let counts = paired.into_iter().flat_map(|(site, calls)| {
        calls.iter().map(move |call| IndirectCount { site, target: call.callee, count: call.count })
    });
    counts.collect()
}

#[cfg(test)]
mod tests {
    use super::super::outline::Stretch;
    use super::*;

    /// A block of the old build, with the target and the count of its taken side and then of its other one.
    fn node(instructions: u64, exits: &[(usize, u64)]) -> Node {
        let exit =
            |(side, &(to, count))| super::super::Exit { to, count, falls: Some(side + 1 == exits.len()) };
        Node {
            instructions: Some(instructions),
            fanout: Some(exits.len()),
            exits: exits.iter().enumerate().map(exit).collect(),
            ..Node::default()
        }
    }

    /// The new build, from the length and the targets of each block. Side `s` of block `b` is edge `2 * b + s`.
    fn outline(blocks: &[(u64, &[usize])]) -> Outline {
        let stretch = |(&(instructions, targets), block): (&(u64, &[usize]), u32)| Stretch {
            first: block,
            last: block,
            size: instructions,
            instructions,
            exits: (targets.iter().zip(2 * block..))
                .map(|(&to, edge)| Exit {
                    to: Some(to),
                    edges: [edge].into_iter().collect(),
                    falls: to == block as usize + 1,
                })
                .collect(),
            ..Stretch::default()
        };
        Outline { stretches: blocks.iter().zip(0..).map(stretch).collect() }
    }

    #[test]
    fn the_guard_of_a_new_call_takes_no_counts_from_an_old_branch() {
        // The edit puts `if (hook) hook();` first. The old first branch is then block 2, which looks like the cold node 2.
        let nodes = vec![
            node(6, &[(2, 10), (1, 990)]),
            node(20, &[]),
            node(3, &[(3, 4), (4, 6)]),
            node(2, &[]),
            node(2, &[]),
        ];
        let sketch = Sketch { start: 0, entries: 1000, nodes, has_padding: false };
        let mut outline = outline(&[(6, &[2, 1]), (2, &[2]), (3, &[4, 3]), (2, &[]), (2, &[])]);
        outline.stretches[1].calls.push((1, 0, None));
        let pairing = Pairing::new(&sketch, &outline);
        assert_eq!([pairing.stretch_of(0), pairing.stretch_of(2)], [Some(0), Some(2)]);

        let unknown = |count| vec![Weight::Unknown; count];
        let mut observed = Observed { blocks: unknown(5), edges: unknown(10), entries: unknown(1) };
        counts(&sketch, &outline, &pairing, &mut observed);
        assert_eq!(observed.edges[..2], unknown(2));
        assert_eq!(observed.edges[4..6], [Weight::Known(4), Weight::Known(6)]);
    }
}
