//! One function in full: its blocks, the edges between them, and what unwinders know about it.

mod bases;
mod blocks;
mod body;
mod dispatch;
mod label_offsets;
mod liveness;
mod own_address;
mod patch;
mod return_addresses;
mod table_writes;
mod tables;

use std::ops::Range;

use afterlink_arch::Instruction;
use afterlink_flow::{Cfg, Graph};

pub use self::body::Part;
pub use self::dispatch::{Dispatch, PrivateDispatch};
pub use self::liveness::Liveness;
pub use self::tables::Table;
use crate::program::FunctionExtent;
use crate::{PinReason, Program};

/// An index into [`Function::blocks`].
pub type BlockId = u32;

/// How a block ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Terminator {
    /// It runs into this block.
    Fall(BlockId),
    /// Its last instruction jumps to this block.
    Jump(BlockId),
    /// Its last instruction is a conditional jump.
    Branch {
        /// The block for a true condition.
        taken: BlockId,
        /// The block for a false one.
        fall: BlockId,
    },
    /// Its last instruction is an indirect jump that stays in the function.
    Dispatch(Box<Dispatch>),
    /// Its last instruction is a return, a trap or an indirect tail call.
    Exit,
    /// Its last instruction is a call that seems never to return. Analyses see no successor, so a copy must
    /// go on in the original if it does.
    Abort,
    /// Not code, but the junction between a table's jumps and its targets. It keeps the edges of an
    /// interpreter at the number of handlers, rather than its square.
    Junction(Box<[BlockId]>),
    /// Not code, but the target of a direct branch that leaves the function.
    Outside,
}

/// A run of instructions that is entered only at its start. Calls do not end a block.
#[derive(Clone, Debug)]
pub struct Block {
    /// Where it starts. For a junction this is the address of a table, or zero.
    pub address: u64,
    /// Its size in bytes.
    pub size: u32,
    /// Its instructions in [`Function::instructions`].
    pub instructions: Range<u32>,
    /// Its index in [`Function::parts`].
    pub part: u32,
    /// Whether original code may arrive here other than by falling through.
    pub is_target: bool,
    /// How it ends.
    pub terminator: Terminator,
}

impl Block {
    /// Whether it holds instructions, unlike a junction or an outside target.
    pub fn is_code(&self) -> bool {
        self.size > 0
    }

    /// The blocks that may come next, in the order of their edges.
    pub fn successors(&self) -> impl Iterator<Item = BlockId> {
        let (pair, rest) = match &self.terminator {
            Terminator::Fall(next) | Terminator::Jump(next) => ([Some(*next), None], &[][..]),
            Terminator::Branch { taken, fall } => ([Some(*taken), Some(*fall)], &[][..]),
            Terminator::Dispatch(dispatch) => ([Some(dispatch.junction), None], &[][..]),
            Terminator::Junction(targets) => ([None, None], &targets[..]),
            Terminator::Exit | Terminator::Abort | Terminator::Outside => ([None, None], &[][..]),
        };
        pair.into_iter().flatten().chain(rest.iter().copied())
    }
}

/// A block where control arrives from outside the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The block.
    pub block: BlockId,
    /// Whether other code calls or jumps to it. Otherwise it is only a landing pad.
    pub is_called: bool,
}

/// A recovered function.
pub struct Function<'a> {
    /// The program that holds it.
    pub program: &'a Program<'a>,
    /// Its regions, the one with the main entry first.
    pub parts: Vec<Part<'a>>,
    /// Its instructions, part by part. Where a branch skips a `lock` prefix, both readings are listed.
    pub instructions: Vec<Instruction>,
    /// Its blocks: first those with code, in the order of their instructions. Block 0 is the main entry.
    pub blocks: Vec<Block>,
    /// Its jump and label tables.
    pub tables: Vec<Table>,
    /// Its entries, by rising block. The first is block 0.
    pub entries: Vec<Entry>,
    /// The junction of the indirect jumps that cannot have a private table. They arrive in original code.
    pub open_junction: Option<BlockId>,
    /// Whether an indirect jump may add something to a label, and so land on any instruction.
    computes_with_labels: bool,
}

impl<'a> Function<'a> {
    /// Recovers the function of `extent`, or says why it is not understood.
    ///
    /// A function that the scan has pinned may still be recovered, to be looked at.
    pub fn recover(program: &'a Program<'a>, extent: &FunctionExtent) -> Result<Self, PinReason> {
        let mut function = body::decode(program, extent)?;
        if function.may_seek_own_frame() {
            return Err(PinReason::SeeksOwnFrame);
        }
        if function.names_own_return_address() {
            return Err(PinReason::UsesReturnAddress);
        }
        let labels = tables::find(&mut function).ok_or(PinReason::TooLarge)?;
        blocks::divide(&mut function, &labels)?;
        dispatch::resolve(&mut function, &labels);
        Ok(function)
    }

    /// The address of the main entry.
    pub fn address(&self) -> u64 {
        self.blocks[0].address
    }

    /// One block.
    pub fn block(&self, block: BlockId) -> &Block {
        &self.blocks[block as usize]
    }

    /// The instructions of `block`.
    pub fn body(&self, block: &Block) -> &[Instruction] {
        &self.instructions[block.instructions.start as usize..block.instructions.end as usize]
    }

    /// The block whose instructions include the byte at `address`.
    pub fn block_containing(&self, address: u64) -> Option<BlockId> {
        let part = self.part_index(address)? as u32;
        let after =
            self.blocks.partition_point(|it| it.is_code() && (it.part, it.address) <= (part, address));
        let block = after.checked_sub(1)?;
        (address.wrapping_sub(self.blocks[block].address) < self.blocks[block].size.into())
            .then_some(block as BlockId)
    }

    /// The block of code that starts at `address`.
    pub fn block_at(&self, address: u64) -> Option<BlockId> {
        self.block_containing(address).filter(|&block| self.block(block).address == address)
    }

    /// Whether it may count on a call through a pointer to keep registers that the function at `callee` changes.
    ///
    /// The base of a table is proven on that premise, so a copy that names such a callee would contradict it.
    pub fn is_at_odds_with(&self, callee: u64) -> bool {
        let program = self.program;
        !self.tables.is_empty() && program.crossing_registers.unsaved_by(program, callee) != 0
    }

    /// The graph in the form that the flow algorithms take.
    pub fn cfg(&self) -> Cfg {
        Cfg::new(self)
    }
}

impl Graph for Function<'_> {
    fn block_count(&self) -> usize {
        self.blocks.len()
    }

    fn entries(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().map(|entry| entry.block)
    }

    fn successors(&self, block: u32) -> impl Iterator<Item = u32> {
        self.block(block).successors()
    }
}
