//! Pairs the functions of a profile with those of another build.
//!
//! Names and contents that are unique on both sides give the first pairs. The rest grow from those: a function
//! is sought among the callees of its callers' partners, the callers of its callees' partners, the neighbours
//! of its neighbours' partners, and the holders of its rare tokens. The surest pairs are made first, so that
//! they can vouch for others.

use std::hash::Hash;

use afterlink_analysis::FunctionId;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::digest::{Digest, Rarity};

/// The score that a pair needs in each round.
const THRESHOLDS: [f32; 8] = [1.3, 1.1, 0.95, 0.85, 0.75, 0.65, 0.55, 0.5];
/// What calls and addresses add at most to a similarity of up to 1, and what an equal name adds.
const CALL_BONUS: f32 = 0.5;
const PLACE_BONUS: f32 = 0.3;
const NAME_BONUS: f32 = 1.0;
/// No context makes a pair of functions that are less alike than this.
const LEAST_SIMILARITY: f32 = 0.1;
/// Below this similarity, blocks that look equal are so by chance.
const ALIKE: f32 = 0.2;
/// Small functions are equal by chance.
const DISTINCTIVE_INSTRUCTIONS: u32 = 16;
/// A token with more holders, or a function with more callers or callees, suggests no candidates.
const RARE: u16 = 4;
const FEW_CALLS: usize = 200;
/// How many functions on either side of an expected address are candidates.
const NEIGHBOURS: usize = 12;

/// What an old function became.
#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub function: FunctionId,
    /// Whether their contents agree, and not only their names or surroundings. Any two programs have a `main`.
    pub is_alike: bool,
}

/// For each of `old`, its partner in `new`. Both are sorted by address.
pub(super) fn pair(old: &[Digest], new: &[Digest]) -> Vec<Option<Partner>> {
    let mut search = Search::new(old, new);
    search.pair_unique(|function| function.name);
    search.pair_unique(|it| (it.instructions >= DISTINCTIVE_INSTRUCTIONS).then_some(it.content));
    for threshold in THRESHOLDS {
        search.pair_best(threshold);
    }
    let partner = |(function, index): (&Digest, &Option<usize>)| {
        index.map(|index| Partner {
            function: FunctionId::new(index),
            is_alike: search.rarity.similarity(function, &new[index]) >= ALIKE,
        })
    };
    old.iter().zip(&search.old.partners).map(partner).collect()
}

/// One build's call graph, and what is paired so far.
struct Side<'a> {
    functions: &'a [Digest],
    /// The callees and the callers of each function, sorted.
    calls: [Vec<Vec<u32>>; 2],
    partners: Vec<Option<usize>>,
}

impl<'a> Side<'a> {
    fn new(functions: &'a [Digest]) -> Self {
        let mut side = Self { functions, calls: Default::default(), partners: vec![None; functions.len()] };
        let callees = functions.par_iter().map(|function| {
            let mut callees: Vec<_> =
                function.callees.iter().filter_map(|&it| Some(side.at(it)? as u32)).collect();
            callees.sort_unstable();
            callees.dedup();
            callees
        });
        let callees: Vec<_> = callees.collect();
        let mut callers = vec![Vec::new(); functions.len()];
        for (caller, callees) in (0..).zip(&callees) {
            callees.iter().for_each(|&callee| callers[callee as usize].push(caller));
        }
        side.calls = [callees, callers];
        side
    }

    fn at(&self, address: u64) -> Option<usize> {
        self.functions.binary_search_by_key(&address, |function| function.address).ok()
    }

    fn unpaired(&self) -> impl Iterator<Item = (usize, &'a Digest)> {
        self.functions.iter().enumerate().filter(|&(index, _)| self.partners[index].is_none())
    }

    /// The unpaired function with each key, or `None` if several have it.
    fn by_key<K: Hash + Eq>(&self, key: impl Fn(&Digest) -> Option<K>) -> FxHashMap<K, Option<usize>> {
        let mut holders = FxHashMap::default();
        for (index, key) in self.unpaired().filter_map(|(index, function)| Some((index, key(function)?))) {
            holders.entry(key).and_modify(|holder| *holder = None).or_insert(Some(index));
        }
        holders
    }
}

struct Search<'a> {
    old: Side<'a>,
    new: Side<'a>,
    rarity: Rarity,
    /// The rare tokens and the names of the new functions, each with its holder, sorted.
    clues: Vec<(u64, u32)>,
}

impl<'a> Search<'a> {
    fn new(old: &'a [Digest], new: &'a [Digest]) -> Self {
        let rarity = Rarity::among(new);
        let clues = new.par_iter().enumerate().flat_map_iter(|(index, function)| {
            Self::clues_of(function, &rarity).map(move |clue| (clue, index as u32))
        });
        let mut clues: Vec<_> = clues.collect();
        clues.par_sort_unstable();
        Self { old: Side::new(old), new: Side::new(new), rarity, clues }
    }

    fn clues_of(function: &Digest, rarity: &Rarity) -> impl Iterator<Item = u64> {
        let rare = function.tokens.iter().filter(|&&token| rarity.holders(token) <= RARE);
        rare.map(|&token| token.into()).chain(function.name).chain([function.content])
    }

    fn pair_unique(&mut self, key: impl Fn(&Digest) -> Option<u64>) {
        let new = self.new.by_key(&key);
        let pairs =
            self.old.by_key(&key).into_iter().filter_map(|(key, old)| Some((old?, (*new.get(&key)?)?)));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        self.accept(pairs);
    }

    /// Makes those of `pairs` whose functions are still free. Then equal callers pair their callees in order.
    fn accept(&mut self, mut pairs: Vec<(usize, usize)>) {
        let mut next = 0;
        while let Some(&(old, new)) = pairs.get(next) {
            next += 1;
            if self.old.partners[old].is_some() || self.new.partners[new].is_some() {
                continue;
            }
            (self.old.partners[old], self.new.partners[new]) = (Some(new), Some(old));
            let (before, after) = (&self.old.functions[old], &self.new.functions[new]);
            if before.content == after.content {
                let callees = before.callees.iter().zip(&after.callees);
                let callees = callees.filter_map(|(&old, &new)| self.old.at(old).zip(self.new.at(new)));
                let is_equal = |old: usize, new: usize| {
                    self.old.functions[old].content == self.new.functions[new].content
                };
                pairs.extend(callees.filter(|&(old, new)| is_equal(old, new)));
            }
        }
    }

    fn pair_best(&mut self, threshold: f32) {
        let pairs: Vec<(usize, usize)> =
            (0..).zip(&self.old.partners).filter_map(|(old, new)| Some((old, (*new)?))).collect();
        let unpaired: Vec<usize> = self.old.unpaired().map(|(index, _)| index).collect();
        let scored = unpaired.into_par_iter().flat_map_iter(|old| {
            let after = pairs.partition_point(|pair| pair.0 < old);
            let context = self.context(old, &pairs[after.saturating_sub(1)..pairs.len().min(after + 1)]);
            let scored = self
                .candidates(old, &context)
                .into_iter()
                .map(|new| (self.score(old, new, &context), old, new));
            scored.filter(|&(score, ..)| score >= threshold).collect::<Vec<_>>()
        });
        let mut scored: Vec<_> = scored.collect();
        scored.par_sort_by(|a, b| b.0.total_cmp(&a.0));
        self.accept(scored.into_iter().map(|(_, old, new)| (old, new)).collect());
    }

    /// `neighbours` are the nearest pairs before and after `old`.
    fn context(&self, old: usize, neighbours: &[(usize, usize)]) -> Context {
        let partners = |calls: &Vec<Vec<u32>>| {
            calls[old].iter().filter_map(|&other| self.old.partners[other as usize]).collect()
        };
        let expected = neighbours.iter().map(|&(neighbour, partner)| {
            let distance =
                self.old.functions[old].address.wrapping_sub(self.old.functions[neighbour].address);
            (self.new.functions[partner].address.wrapping_add(distance), (distance as i64).unsigned_abs())
        });
        Context { calls: self.old.calls.each_ref().map(partners), expected: expected.collect() }
    }

    fn candidates(&self, old: usize, context: &Context) -> Vec<usize> {
        let mut candidates = Vec::new();
        for (partners, opposite) in context.calls.iter().zip(self.new.calls.iter().rev()) {
            let lists = partners.iter().map(|&partner| &opposite[partner]).filter(|it| it.len() <= FEW_CALLS);
            candidates.extend(lists.flatten().map(|&new| new as usize));
        }
        for &(address, _) in &context.expected {
            let nearest = self.new.functions.partition_point(|function| function.address < address);
            candidates.extend(
                nearest.saturating_sub(NEIGHBOURS)..self.new.functions.len().min(nearest + NEIGHBOURS),
            );
        }
        for clue in Self::clues_of(&self.old.functions[old], &self.rarity) {
            let holders = &self.clues[self.clues.partition_point(|it| it.0 < clue)..];
            candidates.extend(
                holders.iter().take_while(|it| it.0 == clue).take(NEIGHBOURS).map(|it| it.1 as usize),
            );
        }
        candidates.retain(|&new| self.new.partners[new].is_none());
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }

    fn score(&self, old: usize, new: usize, context: &Context) -> f32 {
        let (before, after) = (&self.old.functions[old], &self.new.functions[new]);
        let same_name = before.name.is_some() && before.name == after.name;
        let sizes = [before.instructions, after.instructions].map(u64::from);
        if !same_name && (sizes[0] > 3 * sizes[1] + 8 || sizes[1] > 3 * sizes[0] + 8) {
            return 0.0;
        }
        let similarity = self.rarity.similarity(before, after);
        if !same_name && similarity < LEAST_SIMILARITY {
            return 0.0;
        }
        let kept_calls = context.calls.iter().zip(&self.new.calls).map(|(partners, calls)| {
            let kept =
                partners.iter().filter(|&&partner| calls[new].binary_search(&(partner as u32)).is_ok());
            kept.count() as f32 / (partners.len() as f32 + 0.5)
        });
        // The further off a neighbour is, the more may have come or gone in between.
        let closeness = context.expected.iter().map(|&(address, distance)| {
            let tolerance = 64.0 + distance as f32 / 4.0;
            tolerance / (tolerance + address.abs_diff(after.address) as f32)
        });
        // Equal bodies say little when they are small.
        let certainty = before.instructions as f32 / (before.instructions as f32 + 8.0);
        similarity * certainty
            + CALL_BONUS * kept_calls.sum::<f32>()
            + PLACE_BONUS * closeness.fold(0.0, f32::max)
            + if same_name { NAME_BONUS } else { 0.0 }
    }
}

/// What the pairs so far say about one old function.
struct Context {
    /// The partners of its callees, and those of its callers.
    calls: [Vec<usize>; 2],
    /// Where each neighbour suggests that it now lies, and how far off that neighbour was.
    expected: Vec<(u64, u64)>,
}
