//! Finds the blocks of a sketch in an outline.
//!
//! One block's length and callees say little, so a pair is judged together with the blocks that follow and precede
//! it. Pairs that have no close rival are made first. Each pair then proposes its neighbours, also across a block that
//! an edit has added or removed, and the best proposal is always taken next.

use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::outline::{Outline, Stretch};
use super::{Node, Sketch};

/// A score counts in tenths of what one block of exactly the right length is worth.
type Score = i32;

/// How many edges away a block still speaks for a pair.
const DEPTH: u32 = 3;
/// A block with more neighbours than this is a switch or a join, and says nothing about any one of them.
const MAX_NEIGHBOURS: usize = 3;
/// The most stretches of one length or with one callee that are tried for a node: the nearest.
const MAX_CANDIDATES: usize = 48;
/// What it is worth to lie beside a pair, and what each block between takes from that.
const BESIDE: Score = 20;
const DETOUR: Score = 8;
/// The least that a pair must score.
const THRESHOLD: Score = 10;
/// The most pairs that are judged for each node. Many jumps to one table would take quadratic time.
const EFFORT: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Forward,
    Backward,
}

/// A neighbour, and whether one falls into the other, if that is known.
type Neighbours = SmallVec<[(usize, Option<bool>); 2]>;

pub(super) struct Pairing {
    stretch_of: Vec<Option<usize>>,
    node_of: Vec<Option<usize>>,
    /// For each node, whether its partner resembles it, and does not only lie in the right place.
    is_recognised: Vec<bool>,
    /// Whether the sketch is of this very code.
    pub is_exact: bool,
}

impl Pairing {
    pub fn new(sketch: &Sketch, outline: &Outline) -> Self {
        let mut pairing = Self {
            stretch_of: vec![None; sketch.nodes.len()],
            node_of: vec![None; outline.stretches.len()],
            is_recognised: vec![false; sketch.nodes.len()],
            is_exact: false,
        };
        if let Some(places) = unchanged_places(sketch, outline) {
            places.into_iter().enumerate().for_each(|(node, stretch)| pairing.join(node, stretch, true));
            return Self { is_exact: true, ..pairing };
        }
        let judge = Judge::new(sketch, outline);
        let mut proposals: BinaryHeap<_> = judge.seeds().collect();
        let mut proposed = FxHashSet::default();
        while let Some((_, node, stretch)) = proposals.pop() {
            if pairing.stretch_of[node].is_some() || pairing.node_of[stretch].is_some() {
                continue;
            }
            pairing.join(node, stretch, judge.likeness(node, stretch) >= 0);
            for direction in [Direction::Forward, Direction::Backward] {
                if proposed.len() > EFFORT * sketch.nodes.len() {
                    break;
                }
                for (old, new, bonus) in judge.near(node, stretch, direction, &pairing) {
                    if proposed.insert((old, new, bonus, direction)) {
                        let likeness = judge.likeness(old, new) + judge.context(old, new, direction, DEPTH);
                        let score = bonus + likeness - judge.displacement(old, new);
                        proposals.extend((score >= THRESHOLD).then_some((score, old, new)));
                    }
                }
            }
        }
        pairing
    }

    pub fn stretch_of(&self, node: usize) -> Option<usize> {
        self.stretch_of[node]
    }

    pub fn is_paired(&self, stretch: usize) -> bool {
        self.node_of[stretch].is_some()
    }

    pub fn is_recognised(&self, node: usize) -> bool {
        self.is_recognised[node]
    }

    fn join(&mut self, node: usize, stretch: usize, is_recognised: bool) {
        (self.stretch_of[node], self.node_of[stretch]) = (Some(stretch), Some(node));
        self.is_recognised[node] = is_recognised;
    }
}

/// The stretch of each node, if all lie where they lay, have as many instructions, and lead where they led.
fn unchanged_places(sketch: &Sketch, outline: &Outline) -> Option<Vec<usize>> {
    let place = |node: &Node| {
        let place = match node.offset {
            Some(offset) => outline.at(sketch.start.checked_add(offset)?)?,
            None => node.position.filter(|&position| position < outline.len())?,
        };
        let stretch = &outline.stretches[place];
        // BOLT counts a prefix as an instruction.
        let extra = node.instructions?.checked_sub(stretch.instructions)?;
        (extra <= u64::from(node.offset.is_some()) && !stretch.is_gap()).then_some(place)
    };
    let places: Vec<usize> = sketch.nodes.iter().map(place).collect::<Option<_>>()?;
    let has_exits = |(node, &place): (&Node, &usize)| {
        let leads_to = |to: usize| outline.stretches[place].exits.iter().any(|exit| exit.to == Some(to));
        outline.junction_after(place).is_some() || node.exits.iter().all(|exit| leads_to(places[exit.to]))
    };
    sketch.nodes.iter().zip(&places).all(has_exits).then_some(places)
}

struct Judge<'a> {
    sketch: &'a Sketch,
    outline: &'a Outline,
    /// The neighbours of each node and of each stretch, in each [`Direction`].
    old: [Vec<Neighbours>; 2],
    new: [Vec<Neighbours>; 2],
}

impl<'a> Judge<'a> {
    fn new(sketch: &'a Sketch, outline: &'a Outline) -> Self {
        fn both_ways(
            count: usize,
            edges: impl Iterator<Item = (usize, usize, Option<bool>)>,
        ) -> [Vec<Neighbours>; 2] {
            let (mut forward, mut backward) =
                (vec![Neighbours::new(); count], vec![Neighbours::new(); count]);
            for (from, to, falls) in edges {
                forward[from].push((to, falls));
                backward[to].push((from, falls));
            }
            [forward, backward]
        }
        let nodes = sketch.nodes.iter().enumerate();
        let old = nodes.flat_map(|(from, node)| node.exits.iter().map(move |it| (from, it.to, it.falls)));
        let stretches = outline.stretches.iter().enumerate();
        let new = stretches.flat_map(|(from, stretch)| {
            stretch.exits.iter().filter_map(move |it| Some((from, it.to?, Some(it.falls))))
        });
        Self {
            sketch,
            outline,
            old: both_ways(sketch.nodes.len(), old),
            new: both_ways(outline.stretches.len(), new),
        }
    }

    /// How alike two blocks are by themselves.
    fn likeness(&self, node: usize, stretch: usize) -> Score {
        let (old, new) = (&self.sketch.nodes[node], &self.outline.stretches[stretch]);
        if new.is_junction() {
            return 0;
        }
        // Other registers make an instruction a byte longer or shorter. A near branch may become a far one.
        let lengths =
            [(old.span, new.span, 1), (old.size, new.size, 4), (old.instructions, new.instructions, 0)];
        let (mut sum, mut known) = (0, 0);
        for (old, new, slack) in lengths {
            let Some(old) = old else { continue };
            sum += match old.abs_diff(new) {
                0 => 7 + old.min(24) as Score / 4,
                difference if difference <= slack + old / 8 => 4,
                difference if difference <= 2 * slack + 1 + old / 3 => 0,
                _ => -6,
            };
            known += 1;
        }
        let is_switch = self.outline.junction_after(stretch).is_some();
        let exits = match old.fanout.unwrap_or(old.exits.len()) {
            3.. if is_switch => 10,
            _ if is_switch => -3,
            0 if new.exits.iter().all(|it| it.to.is_none()) => 4,
            0 if new.exits.iter().all(|it| it.to.is_some()) => -2,
            count if count > new.exits.len() => -10,
            count
                if old.fanout.is_some() && count < new.exits.iter().filter(|it| it.to.is_some()).count() =>
            {
                -6
            }
            _ => 0,
        };
        sum / known.max(1) + exits + calls_alike(old, new)
    }

    /// What speaks against a pair in how far the block would have moved, for the size of its function.
    fn displacement(&self, node: usize, stretch: usize) -> Score {
        let Some(old) = self.sketch.nodes[node].offset else { return 0 };
        let [new, size] = [stretch, self.outline.len() - 1]
            .map(|it| self.outline.stretches[it].address - self.sketch.start);
        (old.abs_diff(new).min(size) * 16 / size.max(256)) as Score
    }

    /// What the neighbours in one direction say for a pair, up to `depth` edges away.
    fn context(&self, node: usize, stretch: usize, direction: Direction, depth: u32) -> Score {
        let (old, new) = (&self.old[direction as usize][node], &self.new[direction as usize][stretch]);
        if depth == 0 || old.len().max(new.len()) > MAX_NEIGHBOURS {
            return 0;
        }
        let mut sum = 0;
        for &(next, falls) in old {
            let scores = new.iter().map(|&(other, other_falls)| {
                let is_turned = falls.is_some_and(|falls| Some(falls) != other_falls);
                self.likeness(next, other) + self.context(next, other, direction, depth - 1)
                    - 3 * Score::from(is_turned)
            });
            // An edit nearby must not undo a pair.
            sum += scores.fold(-4, Score::max);
        }
        sum * 3 / (3 + old.len() as Score)
    }

    /// The entries, and each node's best partner if it stands out, by how far it does.
    fn seeds(&self) -> impl Iterator<Item = (Score, usize, usize)> {
        #[derive(PartialEq, Eq, Hash)]
        enum Key {
            Span(u64),
            Instructions(u64),
            Callee(u64),
        }
        let mut holders = FxHashMap::<Key, Vec<usize>>::default();
        for (index, stretch) in self.outline.stretches[..self.outline.len()].iter().enumerate() {
            if stretch.is_gap() {
                continue;
            }
            let callees = stretch.calls.iter().filter_map(|&(.., callee)| callee.map(Key::Callee));
            for key in callees.chain([Key::Span(stretch.span), Key::Instructions(stretch.instructions)]) {
                holders.entry(key).or_default().push(index);
            }
        }
        let whole = move |node, stretch| {
            let contexts =
                [Direction::Forward, Direction::Backward].map(|it| self.context(node, stretch, it, DEPTH));
            self.likeness(node, stretch) + contexts[0] + contexts[1] - self.displacement(node, stretch)
        };
        let others = self.sketch.nodes.iter().enumerate().filter_map(move |(index, node)| {
            let callee = node.calls.iter().filter_map(|call| holders.get(&Key::Callee(call.callee?)));
            let lengths = [node.span.map(Key::Span), node.instructions.map(Key::Instructions)];
            let all = callee
                .min_by_key(|it| it.len())
                .or_else(|| lengths.iter().flatten().find_map(|it| holders.get(it)))?;
            let address = self.sketch.start.saturating_add(node.offset.unwrap_or(0));
            let nearest = all.partition_point(|&it| self.outline.stretches[it].address < address);
            let candidates = all[nearest.saturating_sub(MAX_CANDIDATES / 2)..].iter().take(MAX_CANDIDATES);
            let mut scores: Vec<_> = candidates.map(|&stretch| (whole(index, stretch), stretch)).collect();
            scores.sort_unstable();
            scores.dedup();
            let (best, stretch) = scores.pop()?;
            let lead = best - scores.last().map_or(0, |it| it.0).max(THRESHOLD);
            (lead >= THRESHOLD / 2).then_some((THRESHOLD + lead, index, stretch))
        });
        let entry = (!self.sketch.nodes.is_empty()).then(|| ((BESIDE + whole(0, 0)).max(THRESHOLD), 0, 0));
        others.chain(entry)
    }

    /// The free blocks that lie beside a pair or nearly so, each pair of them with what its place is worth.
    fn near(
        &self,
        node: usize,
        stretch: usize,
        direction: Direction,
        pairing: &Pairing,
    ) -> Vec<(usize, usize, Score)> {
        let is_junction = |index: usize| self.outline.stretches[index].is_junction();
        let old = within_reach(
            &self.old[direction as usize],
            node,
            |it| pairing.stretch_of[it].is_none(),
            |_| false,
        );
        let new =
            within_reach(&self.new[direction as usize], stretch, |it| !pairing.is_paired(it), is_junction);
        let mut pairs = Vec::new();
        for &(node, old_detours, old_falls) in &old {
            for &(stretch, new_detours, new_falls) in new.iter().filter(|it| it.1 == 0 || old_detours == 0) {
                let is_turned = old_falls.is_some() && old_falls != new_falls;
                pairs.push((
                    node,
                    stretch,
                    BESIDE - DETOUR * (old_detours + new_detours) - 4 * Score::from(is_turned),
                ));
            }
        }
        pairs
    }
}

/// The blocks that are `free` and can be reached from `start` through up to two such, with the number of those, and with
/// whether the first edge falls. A junction counts for nothing.
fn within_reach(
    neighbours: &[Neighbours],
    start: usize,
    free: impl Fn(usize) -> bool,
    is_junction: impl Fn(usize) -> bool,
) -> Vec<(usize, Score, Option<bool>)> {
    /// No more cases of one switch are tried.
    const MAX_REACHED: usize = 512;
    let mut pending: Vec<_> = neighbours[start].iter().map(|&(next, falls)| (next, 0, falls)).collect();
    let mut reached = Vec::new();
    let mut visited = 0;
    while let Some(&(block, detours, falls)) = pending.get(visited).filter(|_| reached.len() < MAX_REACHED) {
        visited += 1;
        let onward = |detours| neighbours[block].iter().map(move |&(next, _)| (next, detours, falls));
        if is_junction(block) {
            pending.extend(onward(detours).filter(|_| detours == 0));
        } else if free(block) {
            reached.push((block, detours, falls));
            let is_narrow = neighbours[block].len() <= MAX_NEIGHBOURS && pending.len() <= 8 * MAX_NEIGHBOURS;
            pending.extend(onward(detours + 1).filter(|_| detours < 2 && is_narrow));
        }
    }
    reached
}

/// What the calls of two blocks say. A callee outside the file has no name in all formats.
fn calls_alike(old: &Node, new: &Stretch) -> Score {
    /// Only the first calls are compared, which keeps long blocks cheap.
    const COMPARED: usize = 4;
    let new_calls = &new.calls[..new.calls.len().min(2 * COMPARED)];
    let mut score = if old.calls.is_empty() && !new.calls.is_empty() { -6 } else { 0 };
    for site in old.calls.chunk_by(|a, b| a.offset == b.offset).take(COMPARED) {
        let has = |callee: Option<u64>| new_calls.iter().any(|call| call.2 == callee);
        score += match site[0].callee {
            Some(callee) if has(Some(callee)) => 12,
            _ if site.len() > 1 && has(None) => 12,
            None if !new_calls.is_empty() => 3,
            Some(_) if has(None) => 3,
            _ => -10,
        };
    }
    score
}
