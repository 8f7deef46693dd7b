//! The terms in which a decoded instruction describes itself.

use std::fmt;

use crate::dispatch::{dispatched, on_form};
use crate::{Condition, Instruction, Mask, Register};

dispatched! {
    /// What every instruction can tell. It prints as assembly.
    pub trait Decoded: fmt::Display {
        /// Where it starts.
        fn address(&self) -> u64;

        /// Its size in bytes.
        fn size(&self) -> usize;

        /// The size of its copy at a distant address.
        #[inline]
        fn copy_size(&self) -> usize {
            self.size()
        }

        /// Where the next one starts.
        #[inline]
        fn end(&self) -> u64 {
            self.address().wrapping_add(self.size() as u64)
        }

        /// Where control goes after it.
        fn control(&self) -> Control;

        /// The target that a direct branch of any kind names, [`Control::Unusual`] ones included.
        fn branch_target(&self) -> Option<u64>;

        /// What a conditional jump tests.
        fn condition(&self) -> Option<Condition>;

        /// What it computes.
        fn operation(&self) -> Operation;

        /// The memory that an operand names, even if it is not accessed.
        fn memory(&self) -> Option<Memory>;

        /// The address that it names by a distance from itself, other than as the target of a branch.
        ///
        /// Where an address takes two instructions, the second names it. Which first one that belongs to is a good
        /// guess, so a proof must follow [`Self::address_part`] instead.
        fn relative_address(&self) -> Option<u64>;

        /// The address that a distance in its own bytes gives, other than as the target of a branch.
        fn encoded_address(&self) -> Option<u64> {
            self.relative_address()
        }

        /// What it does, if it may be one of the two instructions that make an address.
        #[inline]
        fn address_part(&self) -> Option<AddressPart> {
            None
        }

        /// Its second operand, if that is a constant.
        fn constant(&self) -> Option<u64>;

        /// A constant operand that is wide enough to be an address.
        fn wide_constant(&self) -> Option<u64>;

        /// Its effect on the general registers.
        fn effect(&self) -> Effect;

        /// Like [`Self::effect`], without the reads of a register that it sets whatever that held.
        fn effect_on_values(&self) -> Effect;

        /// Whether it always leaves nothing of the old value of `register`.
        fn overwrites(&self, register: Register) -> bool;

        /// Its effect on the status flags.
        fn effect_on_flags(&self) -> Effect;

        /// The registers through which it reaches memory although no operand says so.
        fn implicit_pointers(&self) -> Mask;

        /// Whether it does its work and goes on to the next, with no other code running, not even the kernel's.
        fn is_plain(&self) -> bool;

        /// Whether the kernel runs, and keeps the flags: a system call or a software interrupt.
        fn enters_kernel(&self) -> bool;

        /// Whether it makes a system call.
        fn is_system_call(&self) -> bool;

        /// Whether it does nothing.
        fn is_nop(&self) -> bool;

        /// Whether it marks a legal target of indirect branches.
        fn is_landing_marker(&self) -> bool;

        /// Whether it has other work, and marks a legal target of indirect calls as well.
        fn doubles_as_landing_marker(&self) -> bool {
            false
        }

        /// Which half it is of an exclusive pair, which fails if anything is stored in between.
        fn exclusive(&self) -> Option<Exclusive> {
            None
        }

        /// Whether it is what assemblers and linkers put between functions.
        fn is_filler(&self) -> bool;

        /// Whether its bytes work at another address, once a distance in them is corrected.
        fn is_movable(&self) -> bool;

        /// Whether it is an indirect call whose target can be tested beforehand, at no cost but the flags.
        fn has_testable_target(&self) -> bool;

        /// What is special about it. `region` holds the bytes of its function, and it starts at `offset` in them.
        fn idiom(&self, region: &[u8], offset: usize) -> Option<Idiom>;

        /// What identifies it in another build.
        fn fingerprint(&self) -> Fingerprint;

        /// Its mnemonic as a listing shows it, with any prefix.
        fn mnemonic(&self) -> String;

        /// The same instruction with `source` in place of its second operand, if that is `register` and the processor has
        /// such a form.
        fn with_source(&self, register: Register, source: Operand) -> Option<Instruction>;

        /// The instruction that compares the target of this indirect branch with `register`, if one alone can.
        fn compared_with(&self, _register: Register) -> Option<Instruction> {
            None
        }

        /// If it sets a whole register to the low bytes of another: that register, the other, and how many bytes.
        fn zero_extension(&self) -> Option<(Register, Register, u8)> {
            None
        }

        /// Whether it is known to leave the upper half of `register` zero.
        fn clears_upper_half(&self, _register: Register) -> bool {
            false
        }

        /// The slot of a call or jump through a word at a fixed place.
        fn branch_slot(&self) -> Option<u64>;

        /// What a call or jump names: its target, or the slot that it goes through.
        #[inline]
        fn named_callee(&self) -> Option<u64> {
            match self.control() {
                Control::Call(target) | Control::Jump(target) => Some(target),
                _ => self.branch_slot(),
            }
        }

        /// Whether it is an indirect jump that could stay in its function, unlike one through a slot.
        #[inline]
        fn may_dispatch(&self) -> bool {
            self.control() == Control::IndirectJump && self.branch_slot().is_none()
        }

        /// The memory that an operand reads or writes.
        #[inline]
        fn accessed_memory(&self) -> Option<Memory> {
            self.memory().filter(|memory| memory.is_accessed)
        }

        /// The register that it sets to a value that may be an address, and that value. Only in a file with a
        /// `fixed_address` can a constant be one.
        fn loaded_address(&self, fixed_address: bool) -> Option<(Register, u64)> {
            match self.operation() {
                Operation::LoadAddress(register) => Some((register, self.relative_address()?)),
                Operation::Move(Operand::Register(register, 4..), Operand::Constant(_)) if fixed_address => {
                    Some((register, self.wide_constant()?))
                }
                _ => None,
            }
        }
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// To the next instruction.
    Next,
    /// A direct call.
    Call(u64),
    /// A call through a register or memory.
    IndirectCall,
    /// A direct jump.
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump through a register or memory.
    IndirectJump,
    /// Back to the caller.
    Return,
    /// Nowhere: the instruction always faults.
    Trap,
    /// A transfer that has no form with a longer reach, or that compilers do not write.
    Unusual,
    /// The bytes are not an instruction that we know.
    Invalid,
}

impl Control {
    /// Whether the next instruction may run after this one.
    pub fn continues(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::IndirectJump | Self::Return | Self::Trap)
    }

    /// Whether this is a call of either kind.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }
}

/// What an instruction computes, as far as analyses care. The first operand takes the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Copies the second operand. A write of four bytes or more leaves nothing of the register's old value.
    Move(Operand, Operand),
    /// Puts the address of the memory operand in the whole register.
    LoadAddress(Register),
    /// Adds the second operand.
    Add(Operand, Operand),
    /// Subtracts the second operand.
    Subtract(Operand, Operand),
    /// Sets the first operand to the second less the third.
    Difference(Operand, Operand, Operand),
    /// Sets the flags as a subtraction would.
    Compare(Operand, Operand),
    /// Sets the flags as a comparison of the operands' common bits with zero would.
    Test(Operand, Operand),
    /// Some other bitwise operation, or a subtraction with borrow. These are also used to set a register.
    Combine(Operand, Operand),
    /// Stores the operand on the stack.
    Push(Operand),
    /// Stores these registers in the frame, and may move the stack pointer.
    Save(Mask),
    /// Loads them from there, and may move the stack pointer.
    Restore(Mask),
    /// Stores the flags on the stack, or in a register.
    PushFlags,
    /// Takes the operand off the stack.
    Pop(Operand),
    /// Jumps to the address in the operand.
    JumpTo(Operand),
    /// Returns, and takes nothing more than the return address off the stack.
    Return,
    /// Anything else.
    Other,
}

/// One of the two instructions that make an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressPart {
    /// Puts the address of this page in the register.
    Page(Register, u64),
    /// Adds a constant to one register, and puts the sum in another.
    #[expect(missing_docs, reason = "the variant describes its fields")]
    Offset { to: Register, from: Register, offset: u64 },
}

/// One half of an exclusive pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exclusive {
    /// Loads, and starts to watch the memory.
    Load,
    /// Stores, unless the watch has ended.
    Store,
}

/// An operand of an [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    /// This many low bytes of a general register.
    Register(Register, u8),
    /// A number, with its sign extended where the instruction does that.
    Constant(u64),
    /// What [`Decoded::memory`] describes.
    Memory,
    /// Any other register.
    Other,
}

impl Operand {
    /// The register, if this is all of one.
    pub fn whole_register(self) -> Option<Register> {
        if let Self::Register(register, 8) = self { Some(register) } else { None }
    }

    /// The set that holds the register of which this is part; empty for any other operand.
    pub fn mask(self) -> Mask {
        if let Self::Register(register, _) = self { register.mask() } else { 0 }
    }
}

/// A memory operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// The register that the address counts from.
    pub base: Option<Register>,
    /// The register that is scaled and added.
    pub index: Option<Register>,
    /// The constant that is added. With a [`Decoded::relative_address`] it is that address.
    pub displacement: i64,
    /// Whether the displacement is stored as wide as an address, and does not count from the instruction.
    pub may_be_address: bool,
    /// How many bytes are accessed; zero if that varies.
    pub size: u16,
    /// Otherwise only the address is computed.
    pub is_accessed: bool,
}

impl Memory {
    /// The registers that make up the address.
    pub fn registers(self) -> Mask {
        self.base.map_or(0, Register::mask) | self.index.map_or(0, Register::mask)
    }
}

/// What one instruction does to general registers or to flags. A callee's effects are not included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// What it may read.
    pub reads: Mask,
    /// What it may write, even in part.
    pub writes: Mask,
    /// What it always writes, even in part.
    pub always_writes: Mask,
}

impl Effect {
    /// Whether anything in `set` may be read or written.
    pub fn touches(self, set: Mask) -> bool {
        (self.reads | self.writes) & set != 0
    }
}

/// Something that an instruction shows about its function or its program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idiom {
    /// It uses the base register by which counters find their thread's shard.
    UsesShardBase,
    /// It asks the kernel to set that register.
    SetsShardBase,
    /// It tests the limit of a split stack. The routine that grows one computes with its return address.
    TestsStackLimit,
    /// It is the system call that ends a signal handler.
    SignalReturn,
    /// It is a system call that may be `mprotect`.
    MayProtect,
    /// It finds the GOT from its own address, as the large code model does.
    FindsGot,
}

/// What of an instruction survives a rebuild. Profiles store hashes of these, so they must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// A number for its mnemonic.
    pub opcode: u16,
    /// Its constant and its displacement, unless they may be an address or a stack slot.
    pub constants: u32,
    /// Whether it only moves a value, as register allocation makes instructions do.
    pub is_move: bool,
}
