//! The two files, and what all proofs of new code look up in them.

use afterlink_elf::file::Section;
use afterlink_elf::{AddressSet, Binary};

use crate::memo::Memo;
use crate::pieces::Pieces;

pub struct Context<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    pub pieces: Pieces,
    /// The pieces that old code, a call or a pointer leads to, where nothing is known of the registers.
    pub entries: AddressSet,
    /// The tables of labels that the program may write to, though they are read-only.
    pub changeable_tables: Vec<u64>,
    /// Whether the loader writes to the input's code.
    pub has_text_relocations: bool,
    /// The registers that code reads, and those that it returns untouched.
    pub register_uses: Memo<(u64, u64)>,
    /// The registers in which a function returns garbage.
    pub garbage: Memo<u64>,
    inside_patches: AddressSet,
}

impl<'a> Context<'a> {
    /// `covered` gives the bytes of all patches but the first of each.
    pub fn new(
        input: &'a Binary<'a>,
        output: &'a Binary<'a>,
        pieces: Pieces,
        covered: impl Iterator<Item = u64>,
    ) -> Self {
        let inside_patches = AddressSet::new(input.code.span.clone());
        for address in covered {
            inside_patches.insert(address);
        }
        let is_relocated = |code: &&Section| !input.relocations_in(code.range()).is_empty();
        Self {
            input,
            output,
            entries: AddressSet::new(pieces.code.clone()),
            pieces,
            changeable_tables: Vec::new(),
            has_text_relocations: input.code_sections().iter().any(is_relocated),
            register_uses: Memo::default(),
            garbage: Memo::default(),
            inside_patches,
        }
    }

    /// Whether `address` lies in a code section of the input.
    pub fn is_old_code(&self, address: u64) -> bool {
        self.input.code.contains(address)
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
