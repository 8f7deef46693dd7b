//! Jump tables, and the instructions that read them.

use crate::Register;

/// How a table stores its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// As 32-bit offsets from the table.
    Relative,
    /// As 64-bit addresses.
    Absolute,
}

impl TableKind {
    /// The size of an entry.
    pub fn entry_size(self) -> u64 {
        match self {
            Self::Relative => 4,
            Self::Absolute => 8,
        }
    }
}

/// The load from which an indirect jump takes its target. Positions count from the start of their block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableLoad {
    /// The position of the load, which may be the jump itself.
    pub position: u32,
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
    /// The position of an instruction that adds the entry to its base, and sets flags by the result.
    pub flag_setter: Option<u32>,
    /// Whether the instructions from the load to the jump change no register but `target`.
    pub is_compact: bool,
}
