//! The origin of every new instruction, which the rewriter hands to those who describe its code.
//!
//! It is the [address map](crate::map) in full detail, and is never stored.

use std::ops::Range;

use crate::{InputAddress, OutputAddress};

/// What the new code of an output stands for.
#[derive(Debug, Default)]
pub struct InstructionMap {
    /// All new code by rising address. Empty ranges come before the one that has their address.
    pub ranges: Vec<MappedRange>,
    /// Where original code now has a jump to its copy, by rising address.
    pub patches: Vec<InputAddress>,
    /// The size of each such jump.
    pub patch_size: u64,
}

/// New code that stands for consecutive original instructions: byte for byte if the sizes are equal, and else
/// for one instruction. An instruction that needed no copy has an empty range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MappedRange {
    /// Where it starts in the output.
    pub start: OutputAddress,
    /// Its size in the output.
    pub size: u32,
    /// Where it starts in the input.
    pub origin: InputAddress,
    /// Its size in the input.
    pub origin_size: u32,
    /// The last byte of the input's call in whose place this code of the callee runs.
    pub inlined_at: Option<InputAddress>,
    /// Whether control arrives here without the original arriving anew at `origin`, as at an added jump.
    pub is_synthetic: bool,
    /// Where it leads, if it is a call or a jump.
    pub transfer: Option<Transfer>,
}

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Always to this address.
    Direct(OutputAddress),
    /// To an address that it reads.
    Indirect,
}

impl MappedRange {
    /// Where it ends in the output.
    pub fn end(&self) -> OutputAddress {
        self.start + self.size
    }

    /// The original instructions.
    pub fn original(&self) -> Range<InputAddress> {
        self.origin..self.origin + self.origin_size
    }

    /// The original code whose stack frame this runs in.
    pub fn frame(&self) -> Range<InputAddress> {
        self.inlined_at.map_or(self.original(), |call| call..call + 1)
    }
}
