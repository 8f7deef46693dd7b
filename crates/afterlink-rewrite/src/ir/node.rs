//! One step of a block: what it does, what it stands for, and what an unwinder sees there.

use afterlink_arch::{Code, Condition, Instruction, Mask, Register, Unencodable};
use afterlink_elf::InputAddress;

use super::{BlockId, Body, CounterId, DifferenceId, InlineId, RuleId, TableId};

/// The input's instruction that something stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub address: InputAddress,
    /// Its size in bytes, or 1 for a mere place.
    pub size: u8,
    /// The call in whose place this code of another function runs.
    pub inlined: Option<InlineId>,
    /// Whether control arrives here without the original arriving anew, as at an added jump or a repeated test.
    pub is_synthetic: bool,
    /// How the machine state differs from the original's. Without one, only the return address of an inlined call is
    /// missing. A node has one only where debug information needs it.
    pub difference: Option<DifferenceId>,
}

impl Origin {
    pub fn of(instruction: &Instruction) -> Self {
        Self {
            address: InputAddress(instruction.address()),
            size: instruction.size() as u8,
            ..Self::default()
        }
    }

    /// The place of whatever starts at `address`.
    pub fn at(address: u64) -> Self {
        Self { address: InputAddress(address), size: 1, is_synthetic: true, ..Self::default() }
    }

    /// The place of the next instruction.
    pub fn following(self) -> Self {
        Self { inlined: self.inlined, ..Self::at((self.address + self.size.into()).0) }
    }

    pub fn synthetic(self) -> Self {
        Self { is_synthetic: true, ..self }
    }
}

/// A call whose return address is not on the stack while its callee runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InlineSite {
    /// The call. If that is inlined itself, its origin names the next site of the chain.
    pub call: Origin,
    /// If the callee was folded into another function, whose code runs here: how far after that function it lies.
    pub twin_distance: i64,
}

/// What an unwinder must know about an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameState {
    /// The part of the function whose CIE and LSDA apply.
    pub part: u32,
    /// The row of the CFI; none if the part has no FDE.
    pub rule: Option<RuleId>,
    /// The index of the LSDA's call site.
    pub call_site: Option<u32>,
}

/// Something whose address is known only after linking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A block of the same body.
    Block(BlockId),
    /// The copy of the function entry at this address if there is one, or else the original.
    Entry(InputAddress),
    /// A block of the copy of the function at this address, where a late call goes on.
    Resume(InputAddress, BlockId),
    /// The value that pointers to the function at this address have in the output.
    Pointer(InputAddress),
    /// This address of the input.
    Original(InputAddress),
    Table(TableId),
    Counter(CounterId),
    /// The runtime's hook for arrivals from outside.
    EnterHook,
    /// The runtime's hook for indirect branches.
    RecordHook,
    /// The runtime's hook that adds to a counter, where that takes too many instructions in line.
    CountHook,
}

/// What a node does.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    /// An instruction of the input, which keeps its bytes.
    Original(Instruction),
    /// An instruction that is encoded anew.
    Changed(Instruction),
    /// Nothing. It keeps the place of an instruction that needs no copy, for debug information.
    Removed,
    /// Nothing, at an address of its own.
    Nop,
    /// Nothing, in this many bytes.
    Padding(u8),
    /// Nothing, where an inlined call begins or ends. What lies below the stack pointer is dead, and these registers
    /// hold garbage.
    Discard(Mask),
    Call(Target),
    /// Calls into the middle of an inlined callee. The CFI row is the one that holds once it has returned.
    LateCall(Target, Option<RuleId>),
    /// Calls, or jumps to, the address in a slot.
    CallThrough(InputAddress),
    JumpThrough(InputAddress),
    LoadAddress(Register, Target),
    Compare(Register, u32),
    /// Compares the target of an indirect call with the address of a function.
    CompareCallee(Instruction, InputAddress),
    /// Leaves for the original of this node unless the register is below the limit.
    Guard(Register, u32),
    /// The same, by way of a block that lies within the reach of a short branch.
    NearGuard(Register, u32, BlockId),
    /// Does what the instruction does with a jump table, but with a private one.
    LoadEntry(Instruction, TableId),
    /// Adds one to a counter, and keeps these flags.
    Count(CounterId, Mask),
    /// Lets the runtime map the counters, and notice a new thread or process.
    Enter,
    /// Tells the runtime where an indirect call or jump is about to go.
    Record(Instruction),
}

impl Op {
    /// The instruction, if this is one and nothing else.
    pub fn instruction(&self) -> Option<&Instruction> {
        match self {
            Self::Original(instruction) | Self::Changed(instruction) => Some(instruction),
            _ => None,
        }
    }

    /// Whether it does work that the original does not.
    pub fn is_added(&self) -> bool {
        use Op::*;
        !matches!(
            self,
            Original(_)
                | Changed(_)
                | Removed
                | Nop
                | Padding(_)
                | Discard(_)
                | Call(_)
                | LateCall(..)
                | CallThrough(_)
                | JumpThrough(_)
        )
    }
}

/// One instruction, or a short sequence that acts as one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub origin: Origin,
    pub frame: FrameState,
    /// The size of its code. [`Body::node`] finds it.
    pub size: u8,
}

impl Node {
    /// The same place with no code.
    pub fn removed(self) -> Self {
        Self { op: Op::Removed, size: 0, ..self }
    }

    /// What its code names, other than by the operands of an instruction.
    pub fn target(&self) -> Option<Target> {
        Some(match self.op {
            Op::Original(_)
            | Op::Changed(_)
            | Op::Removed
            | Op::Nop
            | Op::Padding(_)
            | Op::Discard(_)
            | Op::Compare(..) => {
                return None;
            }
            Op::Call(target) | Op::LateCall(target, _) | Op::LoadAddress(_, target) => target,
            Op::CallThrough(slot) | Op::JumpThrough(slot) => Target::Original(slot),
            Op::CompareCallee(_, callee) => Target::Pointer(callee),
            Op::Guard(..) => Target::Original(self.origin.address),
            Op::NearGuard(.., exit) => Target::Block(exit),
            Op::LoadEntry(_, table) => Target::Table(table),
            Op::Count(counter, _) => Target::Counter(counter),
            Op::Enter => Target::EnterHook,
            Op::Record(_) => Target::RecordHook,
        })
    }
}

impl Body<'_, '_> {
    #[inline]
    pub fn node(&self, op: Op, origin: Origin, frame: FrameState) -> Node {
        let mut node = Node { op, origin, frame, size: 0 };
        node.size = match &op {
            Op::Original(instruction) => instruction.copy_size() as u8,
            _ => {
                let mut scratch = self.scratch.borrow_mut();
                scratch.clear();
                // What cannot be encoded now cannot be emitted either, which is where the function is given up.
                self.encode(&node, &mut scratch).map_or(0, |()| scratch.offset() as u8)
            }
        };
        node
    }

    /// Appends the code of `node`. Its references to a target mean [`Node::target`].
    pub fn encode(&self, node: &Node, code: &mut Code) -> Result<(), Unencodable> {
        let program = self.function.program;
        let (arch, binary) = (program.arch, program.binary);
        match &node.op {
            Op::Original(it) => {
                arch.copy(it, binary.bytes_in(it.address()..it.end()).ok_or(Unencodable)?, code)
            }
            Op::Changed(instruction) => arch.encode(instruction, code)?,
            Op::Removed | Op::Discard(_) => {}
            Op::Nop => arch.pad(program.abi.instruction_alignment as usize, code),
            &Op::Padding(size) => arch.pad(size.into(), code),
            Op::Call(_) | Op::LateCall(..) => arch.call(code),
            Op::CallThrough(_) => arch.call_through(code),
            Op::JumpThrough(_) => arch.jump_through(code),
            &Op::LoadAddress(register, _) => arch.load_address(register, code),
            &Op::Compare(register, value) => arch.compare(register, value, code)?,
            Op::CompareCallee(call, callee) => {
                arch.compare_callee(call, binary.fixed_address.then_some(callee.0), code)?
            }
            &Op::Guard(index, limit) => {
                arch.compare(index, limit, code)?;
                arch.jump(Some(Condition::AboveOrEqual), arch.jump_forms(true).len() - 1, code);
            }
            &Op::NearGuard(index, limit, _) => {
                arch.compare(index, limit, code)?;
                arch.jump(Some(Condition::AboveOrEqual), 0, code);
            }
            Op::LoadEntry(load, table) => {
                arch.load_entry(load, self.tables[*table].base_slot.map(|it| it.0), code)?
            }
            &Op::Count(_, live_flags) => arch.count(!program.uses_shard_base, live_flags, code),
            Op::Enter => arch.call_hook(code),
            Op::Record(branch) => {
                let site = (branch.address() - binary.image().start) as u32;
                arch.record(branch, site, self.original_pad(node.frame).is_some(), code)?;
            }
        }
        Ok(())
    }
}
