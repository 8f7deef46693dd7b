//! What the proof of new code needs to know about a processor.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::claims::Place;

use crate::symbolic::{Machine, Term};

/// A general register by its DWARF number, or a flag or any other part of the state by a higher number.
pub type Register = usize;
/// One bit for each [`Register`].
pub type RegisterSet = u64;

/// The members of `set`, in rising order.
pub fn members(mut set: RegisterSet) -> impl Iterator<Item = Register> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as Register);
        set &= set.wrapping_sub(1);
        lowest
    })
}

/// How a call or a jump names its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The pointer at this address.
    Slot(u64),
    Computed,
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Next,
    /// On to the next, and the instruction has no effect.
    Idle,
    /// To this address if a condition holds, and else on to the next.
    Branch(u64),
    Jump(Target),
    Call(Target),
    /// To the caller, with this many bytes of arguments taken off the stack.
    Return(u16),
    /// Into the kernel, and then on to the next.
    System,
    /// Nowhere: it traps, or is no instruction.
    Stop,
}

impl Control {
    /// Whether execution never goes on to the next instruction.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Jump(_) | Self::Return(_) | Self::Stop)
    }

    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_))
    }

    /// Where it leads, if it is a direct branch of any kind.
    pub fn direct_target(self) -> Option<u64> {
        match self {
            Self::Branch(to) | Self::Jump(Target::Direct(to)) | Self::Call(Target::Direct(to)) => Some(to),
            _ => None,
        }
    }

    /// Whether it is a call, or a jump through a slot, which is a tail call.
    pub fn enters_function(self) -> bool {
        matches!(self, Self::Call(_) | Self::Jump(Target::Slot(_)))
    }
}

/// How an instruction itself uses registers. What a callee does is not included.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub reads: RegisterSet,
    pub may_write: RegisterSet,
    /// At least some part of each is written, whatever the operands hold.
    pub always_writes: RegisterSet,
    /// All of each is written.
    pub overwrites: RegisterSet,
    /// Those that it does nothing with but push, or spill as functions with `...` do with unused arguments.
    pub saves: RegisterSet,
    /// Those that it pushes, or copies whole to any memory.
    pub stores: RegisterSet,
    /// Those that it pops.
    pub restores: RegisterSet,
    /// Whether it names memory below the stack pointer.
    pub uses_red_zone: bool,
    /// Whether it lets a stack address out of the stack pointer, or reaches the stack in a way that
    /// [`Processor::execute`] does not model.
    pub leaks_stack: bool,
    /// The same for the frame pointer, if that holds a stack address.
    pub leaks_frame: bool,
    /// Whether it has the form of the call that finds a thread-local variable by its descriptor.
    pub may_call_descriptor: bool,
    /// Whether it sets the stack pointer from anything but itself and the frame pointer.
    pub may_switch_stack: bool,
    /// Whether it writes the place from which a return would take its address.
    pub writes_top: bool,
}

/// An address of code that an instruction uses as a value.
pub enum CodeValue {
    /// It compares something with the address.
    Compared(u64),
    /// It puts the address in a register.
    Taken(u64),
}

/// How the conditions of two conditional branches are related.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conditions {
    Same,
    Opposite,
    Unrelated,
}

/// A decoded instruction.
pub trait Instruction: Copy + Send {
    fn address(&self) -> u64;
    /// The address after it.
    fn end(&self) -> u64;
    fn control(&self) -> Control;
    fn is_valid(&self) -> bool;
    /// Whether it may fill a gap between pieces or functions.
    fn is_padding(&self) -> bool;
    /// Whether it is the trap that compilers put after a call that does not return.
    fn is_breakpoint(&self) -> bool;
    /// Whether an indirect jump may land on it, in a file that enforces landing markers.
    fn admits_indirect_jumps(&self) -> bool {
        true
    }
    /// The flags that it may read, and those that it overwrites whatever its operands hold.
    fn flag_usage(&self) -> (RegisterSet, RegisterSet);
    /// Compares this conditional branch with another. Branches that also write registers are unrelated.
    fn compare_conditions(&self, other: &Self) -> Conditions;
    /// Whether it is like `other`, but for the target of a direct branch. Other operands that are relative to
    /// the program counter must reach the same address.
    fn is_like(&self, other: &Self) -> bool;
    /// Whether the same bytes would mean something else at another address.
    fn is_relative(&self) -> bool;
    fn code_value(&self, input: &Binary) -> Option<CodeValue>;

    /// The word that it changes, if it names that by its own address, and changes nothing else but these flags.
    fn counts_at(&self) -> Option<(u64, RegisterSet)> {
        None
    }

    fn bytes(&self) -> Range<u64> {
        self.address()..self.end()
    }
}

/// A processor and its ABI. A value is one thread's decoder for the code of one file.
pub trait Processor<'a>: Sized {
    type Instruction: Instruction;

    const GENERAL: RegisterSet;
    const FLAGS: RegisterSet;
    /// These two, and any other parts of the state.
    const ALL: RegisterSet;
    const STACK_POINTER: Register;
    const FRAME_POINTER: Register;
    /// Without the stack pointer.
    const CALLEE_SAVED: RegisterSet;
    const ARGUMENTS: RegisterSet;
    /// Those that some callees read besides, such as the static chain.
    const HIDDEN_ARGUMENTS: RegisterSet;
    const RESULTS: RegisterSet;
    /// Those that a callee need not keep, and in which no compiler's convention returns a result.
    const DISPOSABLE: RegisterSet;
    /// The registers that only a function of the usual convention overwrites without a save.
    const WITNESSES: RegisterSet;
    /// The disposable ones that no convention keeps across a call.
    const LOST_AT_CALLS: RegisterSet;
    const SYSTEM_ARGUMENTS: RegisterSet;
    /// The bytes below the stack pointer that a signal leaves alone.
    const RED_ZONE: i64;
    /// How far a call lowers the stack pointer, and where it leaves the return address.
    const CALL_PUSH: i32;
    const RETURN_ADDRESS: Place;
    const MAX_INSTRUCTION_SIZE: u64;
    /// Whether the entries of a jump table count from a label, the *anchor*, which a register holds for that alone.
    const HAS_ANCHORED_TABLES: bool = false;

    fn new(binary: &Binary<'a>) -> Self;
    /// The instruction at `address`; an invalid one where there is no code.
    fn decode(&mut self, address: u64) -> Self::Instruction;
    /// The code in `range`.
    fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]>;
    fn usage(&mut self, instruction: &Self::Instruction) -> Usage;
    /// Runs `instruction` on the machine's current side. Returns the condition of a conditional branch, or the
    /// target of a jump, call or return.
    fn execute(&mut self, instruction: &Self::Instruction, machine: &mut Machine) -> Option<Term>;

    /// Whether the code at `address` goes on to an exclusive store, which would fail after any other store.
    fn is_in_exclusive_pair(&mut self, _address: u64) -> bool {
        false
    }
}
