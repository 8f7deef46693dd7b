//! What the passes that move values between registers and the stack need from a processor.

use crate::{Condition, Instruction, Mask, Register};

/// How an instruction uses the general registers. The stack pointer counts like any other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Operands {
    /// Those whose values matter. A write that keeps part of a register reads it too.
    pub reads: Mask,
    /// Those of `reads` of which more than the low four bytes matter.
    pub wide_reads: Mask,
    /// Those that it may change.
    pub writes: Mask,
    /// Those of `writes` that one operand both reads and writes, so that the result cannot go elsewhere.
    pub updates: Mask,
    /// Those that no other register can stand in for.
    pub fixed: Mask,
    /// Whether it changes nothing but general registers and flags, and cannot fault.
    pub is_pure: bool,
    /// Whether it reaches memory only by a plain load or store of its whole operand.
    pub has_plain_access: bool,
    /// The register that is the base of its memory operand, and has no other part in it.
    pub plain_base: Option<Register>,
    /// Whether its memory operand lies where a stack protector's canary may.
    pub may_load_canary: bool,
    /// What it does to the stack, as far as that decides where a return leads.
    pub stack: StackChange,
    /// Whether it signs or authenticates the link register, with the stack pointer as the modifier.
    pub signs_return_address: bool,
}

/// How an instruction changes the top of the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackChange {
    /// Not at all.
    #[default]
    None,
    /// It writes the place that a return would take its address from.
    SetReturn,
    /// It moves the stack pointer within the stack, or restores the return address.
    Adjust,
    /// It may move the stack pointer to another stack.
    Switch,
}

/// A load or store of whole registers at the stack pointer, such as a push.
#[derive(Clone, Copy, Debug)]
pub struct FrameAccess {
    /// Otherwise it stores.
    pub is_load: bool,
    /// The register for the word at `offset`.
    pub first: Register,
    /// The one for the word above that.
    pub second: Option<Register>,
    /// From the stack pointer as it was before.
    pub offset: i32,
    /// What it adds to the stack pointer.
    pub step: i32,
}

/// An instruction that a pass adds to put a value in place. Only a `Constant` may change the flags.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Transfer {
    /// Copies the low `bytes` bytes, which are 4 or 8, and clears the rest.
    Move { to: Register, from: Register, bytes: u8 },
    /// Swaps two registers.
    Exchange(Register, Register),
    /// Sets a register.
    Constant { to: Register, value: u64, keeps_flags: bool },
    /// Puts the stack pointer plus `offset` in a register, which may be the stack pointer.
    StackAddress { to: Register, offset: i32 },
    /// Loads the word at `offset` from the stack pointer.
    Load { to: Register, offset: i32 },
    /// Stores a register at `offset` from the stack pointer.
    Store { from: Register, offset: i32 },
    /// Stores two registers from `offset` on, and with `moves_stack` makes the stack pointer point there.
    StorePair { from: [Register; 2], offset: i32, moves_stack: bool },
    /// Lowers the stack pointer by a word, and stores a register there.
    Push(Register),
}

/// Changes the registers of instructions.
pub trait Rename: Sync {
    /// How `instruction` uses registers.
    fn operands(&self, instruction: &Instruction) -> Operands;

    /// The general registers that its operands name. This is much cheaper than [`Self::operands`].
    fn named_registers(&self, instruction: &Instruction) -> Mask;

    /// The same instruction, reading `sources(r)` wherever it read `r` and writing `result`. With a `stack_offset`,
    /// its memory operand is at that distance from the stack pointer.
    fn renamed(
        &self,
        instruction: &Instruction,
        sources: &dyn Fn(Register) -> Register,
        result: Option<Register>,
        stack_offset: Option<i32>,
    ) -> Option<Instruction>;

    /// The register that `instruction` sets and its value, if `known` gives those of all that it reads.
    fn evaluate(
        &self,
        instruction: &Instruction,
        known: &dyn Fn(Register) -> Option<u64>,
    ) -> Option<(Register, u64)>;

    /// The instruction for `transfer`.
    fn transfer(&self, transfer: Transfer) -> Option<Instruction>;

    /// What `instruction` does, if it may save registers in a frame or restore them.
    fn frame_access(&self, instruction: &Instruction) -> Option<FrameAccess>;

    /// Whether frames are built with [`Transfer::StorePair`], and not with [`Transfer::Push`].
    fn stores_pairs(&self) -> bool;

    /// Whether `instruction` sets the stack pointer to the frame pointer, and then pops that.
    fn drops_frame(&self, instruction: &Instruction) -> bool;

    /// Whether `call` has the form that finds a thread-local variable by its descriptor, and keeps all registers.
    fn may_call_descriptor(&self, call: &Instruction) -> bool;

    /// The flags that `condition` tests.
    fn tested_flags(&self, condition: Condition) -> Mask;

    /// The bytes below the stack pointer that a signal leaves alone.
    fn red_zone(&self) -> i32;

    /// The registers that a callee may read besides its arguments, such as the static chain.
    fn hidden_arguments(&self) -> Mask;

    /// The registers that a callee need not keep, and in which no compiler's convention returns a result.
    fn disposable(&self) -> Mask;

    /// The registers that only a function of the usual convention overwrites without a save.
    fn witnesses(&self) -> Mask;

    /// Those of [`Self::disposable`] that no convention keeps across a call.
    fn lost_at_calls(&self) -> Mask;

    /// The registers in which `preserve_none` passes arguments, besides the usual ones and those that are kept.
    fn rare_arguments(&self) -> Mask;
}
