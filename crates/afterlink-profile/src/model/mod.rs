//! What a profile holds, and how profiles add up.

pub(crate) mod counts;
pub(crate) mod merge;
mod uncounted;

use afterlink_elf::{Binary, Processor};
pub use uncounted::Uncounted;

/// How often each part of one binary ran. All addresses are link-time addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The identity of the binary's code.
    pub binary: u128,
    /// The processor that it is for.
    pub processor: Processor,
    /// Whether any counts come from samples or from another build. A count of zero then means unseen, not never.
    pub is_estimate: bool,
    /// The functions that ran, by strictly ascending address.
    pub functions: Vec<FunctionProfile>,
}

/// The shape of one function, and its counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FunctionProfile {
    /// The entry point.
    pub address: u64,
    /// The symbol, if the binary has one.
    pub name: Option<String>,
    /// Every block, whether it ran or not. Ascending, adjacent blocks take the least space.
    pub blocks: Vec<BlockShape>,
    /// The edges between `blocks`, parallel ones included. Sorted by source, they take the least space.
    pub edges: Vec<EdgeCount>,
    /// The targets of indirect calls and jumps.
    pub indirect: Vec<IndirectCount>,
    /// The functions and strings that the code names, by rising site. They identify it in a later build.
    pub references: Vec<Reference>,
}

/// An instruction that names something outside its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// The address of the instruction.
    pub site: u64,
    /// What it names.
    pub to: Referent,
}

/// What a [`Reference`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Referent {
    /// The function at this address, by a direct call or tail call.
    Code(u64),
    /// A string or an imported function, by a hash of its text or name.
    Name(u32),
    /// Whatever an indirect call or jump reaches.
    Computed,
}

/// Enough about a basic block to recognise it in a later build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockShape {
    /// The first instruction, or the table of a jump table's node.
    pub address: u64,
    /// The size in bytes; 0 marks a jump table's node.
    pub size: u32,
    /// The number of instructions.
    pub instructions: u32,
    /// A hash of the instructions; 0 if it is unknown.
    pub hash: u32,
}

/// How often control passed between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EdgeCount {
    /// The index of the source block; `None` is outside the function.
    pub from: Option<u32>,
    /// The index of the target block; `None` is outside the function.
    pub to: Option<u32>,
    /// The number of passes.
    pub count: u64,
}

/// How often an indirect call or jump reached one target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndirectCount {
    /// The address of the instruction.
    pub site: u64,
    /// Where it went; `None` stands for all targets in other files.
    pub target: Option<u64>,
    /// The number of transfers.
    pub count: u64,
}

impl Profile {
    /// The profile of `binary` in which nothing ran.
    pub fn empty(binary: &Binary) -> Self {
        Self { binary: binary.identity(), processor: binary.machine.processor, ..Self::default() }
    }

    /// Fails unless it is for the processor that `binary` is for.
    pub fn check_processor(&self, binary: &Binary) -> Result<(), crate::Error> {
        let (profile, binary) = (self.processor, binary.machine.processor);
        if profile == binary { Ok(()) } else { Err(crate::Error::OtherProcessor { profile, binary }) }
    }

    /// Whether nothing ran.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }
}

impl FunctionProfile {
    /// How many instructions ran in this function.
    pub fn executed_instructions(&self) -> u64 {
        let size = |block: u32| self.blocks.get(block as usize).map_or(0, |block| block.instructions.into());
        let arrivals = self.edges.iter().filter_map(|edge| Some(edge.count.saturating_mul(size(edge.to?))));
        arrivals.fold(0, u64::saturating_add)
    }

    /// How often this function was entered.
    pub fn entries(&self) -> u64 {
        self.edges.iter().filter(|edge| edge.from.is_none()).map(|it| it.count).fold(0, u64::saturating_add)
    }

    /// How often each block ran.
    pub fn block_counts(&self) -> Vec<u64> {
        let mut counts = vec![0u64; self.blocks.len()];
        for edge in &self.edges {
            if let Some(count) = edge.to.map(|block| &mut counts[block as usize]) {
                *count = count.saturating_add(edge.count);
            }
        }
        counts
    }

    /// The references that the instructions of `block` make.
    pub(crate) fn references_in(&self, block: &BlockShape) -> &[Reference] {
        let rest = &self.references[self.references.partition_point(|it| it.site < block.address)..];
        &rest[..rest.partition_point(|it| it.site < block.end())]
    }
}

impl BlockShape {
    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.size.into())
    }

    pub(crate) fn is_code(&self) -> bool {
        self.size > 0
    }
}
