//! What the passes did to one function. The summary adds these up, and a report shows each.

use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use crate::Pass;
use crate::emit::{Emitted, FragmentId};
use crate::ids::Id;
use crate::ir::{BlockId, Body, Sequence, Target};

/// How many places each pass changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes([u64; Pass::ALL.len()]);

impl Index<Pass> for Changes {
    type Output = u64;

    fn index(&self, pass: Pass) -> &u64 {
        &self.0[pass as usize]
    }
}

impl IndexMut<Pass> for Changes {
    fn index_mut(&mut self, pass: Pass) -> &mut u64 {
        &mut self.0[pass as usize]
    }
}

/// How the copy of one function came about. Addresses are those of the input.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// The original's main entry.
    pub address: u64,
    /// The main entries of the other functions that share the copy. Its counts include theirs.
    pub twins: Vec<u64>,
    /// What the passes changed.
    pub changes: Changes,
    /// Taken direct jumps by the profile, before and after.
    pub taken_branches: (u64, u64),
    /// The callee and the count of each call that is inlined.
    pub inlined: Vec<(u64, u64)>,
    /// The callee and the count of each test for the target of an indirect call.
    pub promoted: Vec<(u64, u64)>,
    /// The copy's pieces, by rising address. The entry's comes first.
    pub pieces: Vec<PlacedPiece>,
    /// For each block of the original, the position in `pieces` at which its copy starts, if it has one.
    pub starts: Vec<Option<u32>>,
    /// Its IR after each pass, if that was asked for.
    pub(crate) listing: String,
}

/// A piece of a copy: straight-line code with the jumps that end it.
#[derive(Clone, Debug, Default)]
pub struct PlacedPiece {
    /// Its position in the output's address map, which gives its address and its origin.
    pub in_map: usize,
    /// Its size in bytes.
    pub size: u32,
    /// How often the profile would run it.
    pub count: u64,
    /// Whether it lies in the cold part.
    pub is_cold: bool,
    /// The origins of the tails that were duplicated into it.
    pub tails: Vec<u64>,
    /// Where its direct jumps and its end lead, and how often.
    pub exits: SmallVec<[(Successor, u64); 2]>,
    /// Whether it ends in a return or an indirect jump.
    pub stops: bool,
}

/// Where a [`PlacedPiece`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    /// To the one at this position in [`Remarks::pieces`].
    Piece(u32),
    /// To this address of the input, or to the copy of the function there.
    Outside(u64),
}

/// The blocks of a body in their final order, kept until emitting has given them sizes.
pub(crate) struct PlacedOrder(Vec<(BlockId, PlacedPiece)>);

impl PlacedOrder {
    pub fn new(body: &Body, sequences: &[Sequence]) -> Self {
        let describe = |&id: &BlockId| {
            let block = &body.blocks[id];
            let exits = block.edges().filter_map(|edge| match edge.target {
                Target::Block(next) => Some((Successor::Piece(next.index() as u32), edge.count)),
                Target::Entry(to) | Target::Original(to) => Some((Successor::Outside(to.0), edge.count)),
                _ => None,
            });
            let placed = PlacedPiece {
                count: block.count,
                tails: block.tails.iter().map(|(_, origin)| origin.0).collect(),
                exits: exits.collect(),
                stops: block.edges().next().is_none(),
                ..PlacedPiece::default()
            };
            (id, placed)
        };
        Self(sequences.iter().flat_map(|sequence| &sequence.blocks).map(describe).collect())
    }

    /// Lists the pieces in `remarks`, of a function with this many `blocks`. Those with no bytes are left out, as in
    /// the address map. Each falls through to the next.
    pub fn finish(self, copy: &Emitted, blocks: usize, remarks: &mut Remarks) {
        let place = |id: BlockId| copy.places[id];
        let following: Vec<_> = self.0.iter().skip(1).map(|&(id, _)| Some(place(id))).chain([None]).collect();
        let (mut pieces, mut positions) = (Vec::with_capacity(self.0.len()), vec![None; copy.places.len()]);
        for ((id, placed), next) in self.0.into_iter().zip(following) {
            let (fragment, start) = (place(id).fragment, place(id).offset);
            let end = next
                .filter(|next| next.fragment == fragment)
                .map_or(copy.fragments[fragment as usize].bytes.len() as u32, |next| next.offset);
            positions[id.index()] = Some(pieces.len() as u32);
            if end > start {
                pieces.push(PlacedPiece { size: end - start, is_cold: fragment > 0, ..placed });
            }
        }
        for (successor, _) in pieces.iter_mut().flat_map(|piece| &mut piece.exits) {
            if let Successor::Piece(id) = successor {
                *id = positions[*id as usize].expect("every piece that is referred to is placed");
            }
        }
        positions.truncate(blocks);
        (remarks.pieces, remarks.starts) = (pieces, positions);
    }
}

/// Tells each piece its position in the address map, which lists the fragments in `order`.
pub(crate) fn number_pieces(all_remarks: &mut [Remarks], order: &[FragmentId]) {
    let mut positions = 0..;
    for id in order {
        let pieces = all_remarks[id.copy.index()].pieces.iter_mut();
        let of_fragment = pieces.filter(|piece| piece.is_cold == (id.fragment > 0));
        of_fragment.zip(&mut positions).for_each(|(piece, position)| piece.in_map = position);
    }
}
