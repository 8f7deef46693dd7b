//! The origin of every new instruction, which the rewriter hands to those who describe its code.
//!
//! It is the [address map](crate::map) in full detail, and is never stored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::{InputAddress, OutputAddress};

/// What the new code of an output stands for.
#[derive(Debug, Default)]
pub struct InstructionMap {
    /// All new code by rising address. Empty ranges come before the one that has their address.
    pub ranges: Vec<MappedRange>,
    /// For each function that was folded into another, by its entry: the ranges of the copy that they share, as if it
    /// had been made from this function.
    pub twins: BTreeMap<InputAddress, Vec<MappedRange>>,
    /// Where original code now has a jump to its copy, by rising address.
    pub patches: Vec<InputAddress>,
    /// The size of each such jump.
    pub patch_size: u64,
}

/// New code that stands for consecutive original instructions: byte for byte if the sizes are equal, and else
/// for one instruction. An instruction that needed no copy has an empty range.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The registers that do not have the original's values here.
    pub stale: Option<Arc<StaleRegisters>>,
    /// If it is inlined, those that do not have the values that they had at the call.
    pub stale_in_caller: Option<Arc<StaleRegisters>>,
}

/// Where a call or a jump leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Always to this address.
    Direct(OutputAddress),
    /// To an address that it reads.
    Indirect,
}

/// The registers that lack their values, since moves and saves were removed. All are named by their DWARF numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StaleRegisters {
    /// Each one, with what it holds in the original.
    pub values: Vec<(u8, TrueValue)>,
    /// The canonical frame address of inlined code, which the CFI does not give.
    pub frame_address: Option<TrueValue>,
}

/// What a stale register should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrueValue {
    /// Nothing tells any more.
    Unknown,
    /// This number.
    Constant(i64),
    /// The sum of a register and an addend.
    Sum((u8, i32)),
    /// The word at such a sum.
    Stored((u8, i32)),
    /// The frame address that the CFI gives, plus this addend.
    InFrame(i64),
    /// The low bytes of another register, extended with zeros.
    Register {
        /// Its DWARF number.
        register: u8,
        /// How many bytes.
        size: u8,
    },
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
