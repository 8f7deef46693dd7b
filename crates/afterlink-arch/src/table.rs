//! Jump tables, and the instructions that read them.

use crate::{Mask, Register};

/// How a table stores its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// As 32-bit offsets from the table.
    Relative,
    /// As 64-bit addresses.
    Absolute,
    /// As scaled offsets from a label of their function.
    FromLabel(LabelOffsets),
}

/// The entries of a table that counts from a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelOffsets {
    /// Where an entry of zero leads.
    pub label: u64,
    /// The bytes in an entry.
    pub size: u8,
    /// Whether an entry has a sign.
    pub is_signed: bool,
    /// How far an entry is shifted to the left.
    pub shift: u8,
}

impl LabelOffsets {
    /// Where the entries in `bytes` lead.
    pub fn targets(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        bytes.chunks_exact(self.size.into()).map(move |entry| {
            let is_negative = self.is_signed && entry[entry.len() - 1] >= 0x80;
            let mut word = [if is_negative { u8::MAX } else { 0 }; 8];
            word[..entry.len()].copy_from_slice(entry);
            self.label.wrapping_add(u64::from_le_bytes(word) << self.shift)
        })
    }
}

impl TableKind {
    /// The size of an entry.
    pub fn entry_size(self) -> u64 {
        match self {
            Self::Relative => 4,
            Self::Absolute => 8,
            Self::FromLabel(offsets) => offsets.size.into(),
        }
    }
}

/// The load from which an indirect jump takes its target. Positions count from the start of their block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableLoad {
    /// The position of the load, which may be the jump itself.
    pub position: u32,
    /// How many instructions from there on make up the load. A private table replaces them all.
    pub length: u32,
    /// What it reads.
    pub kind: TableKind,
    /// The table lies at the value of this register, if there is one, plus `displacement`.
    pub base: Option<Register>,
    /// See `base`.
    pub displacement: u64,
    /// The register that selects the entry.
    pub index: Register,
    /// The highest value that the block lets the index have, if it shows one.
    pub limit: Option<u64>,
    /// The register that the jump goes through, unless it reads the table itself.
    pub target: Option<Register>,
    /// The register that the load sets.
    pub entry: Option<Register>,
    /// Any other registers that a private table leaves with other values.
    pub temporaries: Mask,
    /// The position of an instruction that adds the entry to its base, and sets flags by the result.
    pub flag_setter: Option<u32>,
    /// Whether the instructions from the load to the jump change no register but `target` and `temporaries`.
    pub is_compact: bool,
}
