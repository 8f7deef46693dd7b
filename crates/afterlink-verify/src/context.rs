//! The two files, and what all proofs of new code look up in them.

use std::ops::Range;

use afterlink_elf::{AddressSet, Binary};

use crate::pieces::Pieces;

pub struct Context<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    pub pieces: Pieces,
    /// The pieces that old code, a call or a pointer leads to, where nothing is known of the registers.
    pub entries: AddressSet,
    /// Where the input's FDEs start.
    pub fde_starts: AddressSet,
    /// Whether the loader writes to the input's code.
    pub has_text_relocations: bool,
    inside_patches: AddressSet,
    old_code: Vec<Range<u64>>,
}

impl<'a> Context<'a> {
    /// `covered` gives the bytes of all patches but the first of each.
    pub fn new(
        input: &'a Binary<'a>,
        output: &'a Binary<'a>,
        pieces: Pieces,
        covered: impl Iterator<Item = u64>,
    ) -> Self {
        let [fde_starts, inside_patches] = [(); 2].map(|()| AddressSet::new(input.contents()));
        for fde in &input.unwind.fdes {
            fde_starts.insert(fde.range.start);
        }
        for address in covered {
            inside_patches.insert(address);
        }
        let old_code: Vec<_> = input.code_sections().iter().map(|section| section.range()).collect();
        Self {
            input,
            output,
            entries: AddressSet::new(pieces.code.clone()),
            pieces,
            fde_starts,
            has_text_relocations: old_code.iter().any(|code| !input.relocations_in(code.clone()).is_empty()),
            inside_patches,
            old_code,
        }
    }

    /// Whether `address` lies in a code section of the input.
    pub fn is_old_code(&self, address: u64) -> bool {
        let index = self.old_code.partition_point(|range| range.end <= address);
        self.old_code.get(index).is_some_and(|range| range.contains(&address))
    }

    /// The input's address that the output's `address` stands for, and the call that is pending there. `None` if
    /// control must not arrive there, or only in a state that a record of claims describes.
    #[inline]
    pub fn plain_origin(&self, address: u64) -> Option<(u64, Option<u64>)> {
        if !self.pieces.code.contains(&address) {
            return (!self.inside_patches.contains(address)).then_some((address, None));
        }
        let index = self.pieces.starting_at(address).filter(|&index| self.pieces.record(index).is_none())?;
        let piece = self.pieces.get(index);
        Some((piece.origin, piece.inlined_at.map(Into::into)))
    }
}
