//! Pairs the blocks of two builds of a function.
//!
//! Keys are tried from the most telling to the least. Blocks that share a key with no others form a pair, and
//! each pair then looks for equal blocks among its successors and predecessors. In the end, blocks that are not
//! equal are paired by their position in the graph.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::matching::fingerprint::mix;
use crate::{BlockShape, FunctionProfile, Referent};

/// Blocks with fewer instructions are often equal by chance.
const DISTINCTIVE_INSTRUCTIONS: u32 = 4;
/// The most rounds of pairing by position, each of which may lead to more equal blocks.
const POSITION_ROUNDS: usize = 3;

type Key<'a> = fn(&Blocks<'a>, u32) -> Option<u64>;

/// One build's graph.
pub(super) struct Blocks<'a> {
    pub function: &'a FunctionProfile,
    /// The edges out of each block. A branch has the side where its condition holds first.
    exits: Vec<SmallVec<[usize; 2]>>,
    /// The successors, in that order, and the predecessors of each block.
    neighbours: [Vec<SmallVec<[u32; 2]>>; 2],
    counts: Vec<u64>,
    /// A hash of the names and the paired functions that each block uses; 0 for none.
    uses: Vec<u64>,
}

impl<'a> Blocks<'a> {
    /// `callee` gives the address in the new build of a function that is paired.
    pub fn new(function: &'a FunctionProfile, callee: impl Fn(u64) -> Option<u64>) -> Self {
        let blocks = &function.blocks;
        let mut exits = vec![SmallVec::<[usize; 2]>::new(); blocks.len()];
        let mut predecessors = vec![SmallVec::new(); blocks.len()];
        for (index, edge) in function.edges.iter().enumerate() {
            if let Some((from, to)) = edge.from.zip(edge.to) {
                exits[from as usize].push(index);
                predecessors[to as usize].push(from);
            }
        }
        let target = |edge: &usize| function.edges[*edge].to.unwrap_or_default();
        for (block, exits) in
            blocks.iter().zip(&mut exits).filter(|(it, exits)| it.is_code() && exits.len() == 2)
        {
            let falls_first = blocks[target(&exits[0]) as usize].address == block.end();
            if falls_first != block.is_negated() {
                exits.reverse();
            }
        }
        let uses = blocks.iter().map(|block| {
            let used = function.references_in(block).iter().filter_map(|reference| match reference.to {
                Referent::Code(address) => callee(address),
                Referent::Name(name) => Some(name.into()),
                Referent::Computed => None,
            });
            used.map(mix).fold(0, u64::wrapping_add)
        });
        let successors = exits.iter().map(|exits| exits.iter().map(target).collect()).collect();
        Self {
            function,
            exits,
            neighbours: [successors, predecessors],
            counts: function.block_counts(),
            uses: uses.collect(),
        }
    }

    pub fn shape(&self, block: u32) -> &BlockShape {
        &self.function.blocks[block as usize]
    }

    pub fn count(&self, block: u32) -> u64 {
        self.counts[block as usize]
    }

    /// The indices of the edges to [`successors`](Self::successors).
    pub fn exits(&self, block: u32) -> &[usize] {
        &self.exits[block as usize]
    }

    pub fn successors(&self, block: u32) -> &[u32] {
        &self.neighbours[0][block as usize]
    }

    fn all(&self) -> std::ops::Range<u32> {
        0..self.function.blocks.len() as u32
    }

    /// Whether `other` has the same blocks in the same order, with the same edges.
    fn has_graph_of(&self, other: &Self) -> bool {
        self.neighbours[0] == other.neighbours[0]
            && self.all().all(|block| self.shape(block).loose_hash() == other.shape(block).loose_hash())
    }

    fn strict(&self, block: u32) -> Option<u64> {
        let hash = mix(self.shape(block).strict_hash().into()) ^ self.uses[block as usize];
        Some(hash.wrapping_add(self.successors(block).len().min(3) as u64))
    }

    fn loose(&self, block: u32) -> Option<u64> {
        Some(u64::from(self.shape(block).loose_hash()) << 2 | self.successors(block).len().min(3) as u64)
    }

    fn used(&self, block: u32) -> Option<u64> {
        Some(self.uses[block as usize]).filter(|&uses| uses != 0)
    }

    fn distinctive(&self, block: u32) -> Option<u64> {
        let size = self.shape(block).instructions;
        self.strict(block).filter(|_| size >= DISTINCTIVE_INSTRUCTIONS || self.used(block).is_some())
    }

    /// The `key` of `block` together with those of its neighbours.
    fn surrounded(&self, block: u32, key: Key<'a>) -> Option<u64> {
        self.neighbours.iter().try_fold(key(self, block)?, |hash, neighbours| {
            let keys = neighbours[block as usize].iter().filter_map(|&neighbour| key(self, neighbour));
            Some(keys.map(mix).fold(mix(mix(hash)), u64::wrapping_add))
        })
    }
}

/// Which block became which.
pub(super) struct Pairing {
    new_of: Vec<Option<u32>>,
    old_of: Vec<Option<u32>>,
    /// For each old block, whether its partner has its content too, and not only its position.
    is_recognised: Vec<bool>,
    /// The pairs whose neighbours have not been looked at.
    pending: Vec<(u32, u32)>,
}

impl Pairing {
    pub fn new<'a>(old: &Blocks<'a>, new: &Blocks<'a>) -> Self {
        let mut pairing = Self {
            new_of: vec![None; old.all().len()],
            old_of: vec![None; new.all().len()],
            is_recognised: vec![false; old.all().len()],
            pending: Vec::new(),
        };
        if old.has_graph_of(new) {
            old.all().for_each(|block| pairing.join(block, block, true));
            return pairing;
        }
        if !old.all().is_empty() {
            let is_alike = [Blocks::loose, Blocks::used]
                .iter()
                .any(|key| key(old, 0).is_some() && key(old, 0) == key(new, 0));
            pairing.join(0, 0, is_alike);
        }
        let keys: [Key; 6] = [
            |blocks, block| blocks.surrounded(block, Blocks::strict),
            Blocks::distinctive,
            Blocks::used,
            |blocks, block| blocks.surrounded(block, Blocks::loose),
            Blocks::strict,
            |blocks, block| blocks.loose(block).filter(|_| blocks.distinctive(block).is_some()),
        ];
        for key in keys {
            pairing.join_by_key((old, old.all()), (new, new.all()), key, false);
            pairing.spread(old, new);
        }
        // What the compiler repeated, it usually repeated in the same order.
        pairing.join_by_key((old, old.all()), (new, new.all()), Blocks::distinctive, true);
        pairing.spread(old, new);
        for _ in 0..POSITION_ROUNDS {
            pairing.join_by_position(old, new);
            pairing.spread(old, new);
        }
        pairing
    }

    pub fn new_of(&self, old: u32) -> Option<u32> {
        self.new_of[old as usize]
    }

    pub fn old_of(&self, new: u32) -> Option<u32> {
        self.old_of[new as usize]
    }

    pub fn is_recognised(&self, old: u32) -> bool {
        self.is_recognised[old as usize]
    }

    fn join(&mut self, old: u32, new: u32, is_recognised: bool) {
        if self.new_of(old).is_none() && self.old_of(new).is_none() {
            (self.new_of[old as usize], self.old_of[new as usize]) = (Some(new), Some(old));
            self.is_recognised[old as usize] = is_recognised;
            self.pending.push((old, new));
        }
    }

    /// Pairs free blocks that alone have a key. With `in_order`, also those that equally many have.
    fn join_by_key<'a, I: Iterator<Item = u32>>(
        &mut self,
        old: (&Blocks<'a>, I),
        new: (&Blocks<'a>, I),
        key: Key<'a>,
        in_order: bool,
    ) {
        let mut holders = FxHashMap::<u64, [SmallVec<[u32; 2]>; 2]>::default();
        for (side, ((blocks, candidates), partners)) in
            [(old, &self.new_of), (new, &self.old_of)].into_iter().enumerate()
        {
            for block in candidates.filter(|&block| partners[block as usize].is_none()) {
                key(blocks, block)
                    .into_iter()
                    .for_each(|key| holders.entry(key).or_default()[side].push(block));
            }
        }
        let groups =
            holders.into_values().filter(|[old, new]| old.len() == new.len() && (in_order || old.len() == 1));
        let mut pairs: SmallVec<[_; 4]> = groups.flat_map(|[old, new]| old.into_iter().zip(new)).collect();
        pairs.sort_unstable();
        pairs.into_iter().for_each(|(old, new)| self.join(old, new, true));
    }

    fn spread<'a>(&mut self, old: &Blocks<'a>, new: &Blocks<'a>) {
        while let Some((before, after)) = self.pending.pop() {
            for (direction, (old_lists, new_lists)) in old.neighbours.iter().zip(&new.neighbours).enumerate()
            {
                let (old_list, new_list) = (&old_lists[before as usize], &new_lists[after as usize]);
                // The two sides of a branch have an order, and so have the cases of a switch.
                let keys: [(Key, bool); 3] =
                    [(Blocks::strict, direction == 0), (Blocks::used, false), (Blocks::loose, false)];
                for (key, in_order) in keys {
                    self.join_by_key(
                        (old, old_list.iter().copied()),
                        (new, new_list.iter().copied()),
                        key,
                        in_order,
                    );
                }
            }
        }
    }

    /// Pairs the free successors of pairs that leave no choice, or that test the same condition.
    fn join_by_position(&mut self, old: &Blocks, new: &Blocks) {
        let pairs: Vec<_> = old.all().filter_map(|block| Some((block, self.new_of(block)?))).collect();
        for (before, after) in pairs {
            let Some(sides) = self.align(old, before, new, after) else { continue };
            for &(old_side, new_side) in sides {
                let (from, to) = (old.successors(before)[old_side], new.successors(after)[new_side]);
                if old.successors(from).len().min(3) == new.successors(to).len().min(3) {
                    self.join(from, to, false);
                }
            }
        }
    }

    /// Which successor of `before` became which of `after`, if both have one or both have two.
    pub fn align(
        &self,
        old: &Blocks,
        before: u32,
        new: &Blocks,
        after: u32,
    ) -> Option<&'static [(usize, usize)]> {
        const STRAIGHT: &[(usize, usize)] = &[(0, 0), (1, 1)];
        const CROSSED: &[(usize, usize)] = &[(0, 1), (1, 0)];
        let (from, to) = (old.successors(before), new.successors(after));
        let votes = |sides: &[(usize, usize)]| {
            sides.iter().filter(|&&(a, b)| self.new_of(from[a]) == Some(to[b])).count()
        };
        match (from.len(), to.len()) {
            (1, 1) => Some(&STRAIGHT[..1]),
            (2, 2) if votes(CROSSED) > votes(STRAIGHT) => Some(CROSSED),
            (2, 2)
                if votes(STRAIGHT) > 0 || old.shape(before).condition() == new.shape(after).condition() =>
            {
                Some(STRAIGHT)
            }
            _ => None,
        }
    }
}
