//! What an instruction does. The common integer ones have their meaning, and all others are [`Form::Opaque`].

use super::registers::{C, FLAGS, FRAME, LINK, N, OTHER, Operand, SP, V, Z, set_of};
use crate::processor::{Register, RegisterSet, Usage};
use crate::symbolic::{Field, Op};

/// `bits` is the width of an operation. A result of 32 bits clears the rest of its register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Invalid,
    Trap,
    Idle,
    /// Puts the address at this distance in a register. One of a page counts from the instruction's page.
    Address {
        to: Operand,
        distance: i64,
        is_page: bool,
    },
    /// A sum, a difference or a bitwise operation, which may first invert its second operand.
    Binary {
        op: Op,
        to: Operand,
        first: Operand,
        second: Source,
        inverts: bool,
        sets_flags: bool,
        bits: u8,
    },
    /// Puts a constant in a field, and keeps the rest.
    Insert {
        to: Operand,
        value: u64,
        field: Field,
        bits: u8,
    },
    /// The first operand if the condition holds, and else the second, which may be inverted and then incremented.
    Select {
        to: Operand,
        condition: u32,
        first: Operand,
        second: Operand,
        inverts: bool,
        increments: bool,
        bits: u8,
    },
    Transfer(Transfer),
    /// Goes to this distance if the test holds.
    Branch {
        test: Test,
        distance: i64,
    },
    Jump {
        target: Target,
        links: bool,
    },
    Return(Target),
    Opaque(Opaque),
}

/// The second operand of [`Form::Binary`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Constant(u64),
    /// A field of a register, extended with its sign or with zeros, and shifted to the left.
    Register {
        register: Operand,
        field: Field,
        is_signed: bool,
        shift: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    /// The condition on the flags that has this encoding.
    Flags(u32),
    Bits {
        register: Operand,
        field: Field,
        if_zero: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Distance(i64),
    Register(Operand),
    /// A signed pointer, and the registers that it was signed with.
    Signed(RegisterSet),
}

/// An ordinary load or store of one register or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub is_load: bool,
    /// The numbers of the registers, as they are encoded.
    pub registers: (u32, Option<u32>),
    pub is_vector: bool,
    /// The bytes for each register.
    pub size: u8,
    /// The width up to which a load extends the sign, if it does.
    pub signed_to: Option<u8>,
    /// None for a literal, whose offset counts from the instruction.
    pub base: Operand,
    pub offset: Source,
    /// What is added to the base afterwards.
    pub step: Option<i64>,
}

/// An instruction whose results are some function of its encoding and of what it reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opaque {
    pub reads: RegisterSet,
    pub writes: RegisterSet,
    /// Those that it may write or leave alone.
    pub may_write: RegisterSet,
    /// Whether it keeps its place among the events, and may touch any memory.
    pub is_effect: bool,
    /// If it means the same whichever registers it names: the lowest bits of the fields that it reads. Any general
    /// register that it writes is in the field at bit 0.
    pub sources: Option<&'static [u32]>,
}

impl Source {
    pub fn whole(register: Operand, bits: u8) -> Self {
        Self::Register { register, field: Field::low(bits), is_signed: false, shift: 0 }
    }

    pub fn register(self) -> Operand {
        if let Self::Register { register, .. } = self { register } else { None }
    }
}

impl Transfer {
    /// The general registers that it moves.
    pub fn general(&self) -> RegisterSet {
        let (first, second) = self.registers;
        let both = 1 << first | second.map_or(0, |second| 1 << second);
        if self.is_vector { 0 } else { both & !(1 << SP) }
    }
}

/// The flags that a condition reads.
pub fn flags_of(condition: u32) -> RegisterSet {
    let flags: &[Register] = match condition >> 1 {
        0 => &[Z],
        1 => &[C],
        2 => &[N],
        3 => &[V],
        4 => &[C, Z],
        5 => &[N, V],
        6 => &[N, V, Z],
        _ => &[],
    };
    flags.iter().fold(0, |set, flag| set | 1 << flag)
}

impl Form {
    /// The destination and the source, if it copies one whole register.
    pub fn as_copy(&self) -> Option<(Register, Register)> {
        let &Self::Binary { op, to, first, second, inverts: false, bits: 64, .. } = self else { return None };
        match (op, first) {
            (Op::Or, None) if second == Source::whole(second.register(), 64) => to.zip(second.register()),
            (Op::Add, _) if second == Source::Constant(0) => to.zip(first),
            _ => None,
        }
    }

    /// What it reads, and what it is certain to overwrite.
    fn reads_and_writes(&self) -> (RegisterSet, RegisterSet) {
        let of_target = |target| match target {
            Target::Distance(_) => 0,
            Target::Register(register) => set_of(register),
            Target::Signed(registers) => registers,
        };
        match *self {
            Self::Invalid | Self::Trap | Self::Idle => (0, 0),
            Self::Address { to, .. } => (0, set_of(to)),
            Self::Binary { to, first, second, sets_flags, .. } => {
                (set_of(first) | set_of(second.register()), set_of(to) | if sets_flags { FLAGS } else { 0 })
            }
            Self::Insert { to, .. } => (set_of(to), set_of(to)),
            Self::Select { to, condition, first, second, .. } => {
                (flags_of(condition) | set_of(first) | set_of(second), set_of(to))
            }
            Self::Transfer(it) => {
                let (address, stepped) =
                    (set_of(it.base) | set_of(it.offset.register()), it.step.and(it.base));
                let other = u64::from(it.is_vector) << OTHER;
                let (stored, loaded) = if it.is_load { (0, it.general() | other) } else { (it.general(), 0) };
                (address | stored | other, loaded | set_of(stepped))
            }
            Self::Branch { test: Test::Flags(condition), .. } => (flags_of(condition), 0),
            Self::Branch { test: Test::Bits { register, .. }, .. } => (set_of(register), 0),
            Self::Jump { target, links } => (of_target(target), u64::from(links) << LINK),
            Self::Return(target) => (of_target(target), 0),
            Self::Opaque(it) => (it.reads, it.writes),
        }
    }

    pub fn usage(&self) -> Usage {
        let (reads, writes) = self.reads_and_writes();
        let mut usage =
            Usage { reads, may_write: writes, always_writes: writes, overwrites: writes, ..Usage::default() };
        (usage.leaks_stack, usage.leaks_frame) = (reads & 1 << SP != 0, reads & 1 << FRAME != 0);
        usage.may_switch_stack =
            self.as_copy().is_some_and(|(to, from)| to == SP && from != FRAME && from != SP);
        usage.writes_top = self.as_copy().is_some_and(|(to, _)| to == LINK);
        match *self {
            Self::Jump { links, .. } => usage.may_call_descriptor = links,
            Self::Opaque(it) => {
                // A signature of the return address depends on the stack pointer, and is no pointer to the stack.
                usage.leaks_stack &= it.is_effect || it.may_write != 1 << LINK;
                usage.may_write |= it.may_write;
                // Only `mrs` reads all flags and writes none.
                usage.saves = if reads == FLAGS && usage.may_write & FLAGS == 0 { FLAGS } else { 0 };
            }
            Self::Binary { to: Some(SP), first: Some(SP), second: Source::Constant(_), .. } => {
                usage.leaks_stack = false
            }
            Self::Transfer(it) => {
                let (whole, is_on_stack) = (if it.size == 8 { it.general() } else { 0 }, it.base == Some(SP));
                usage.leaks_stack = is_on_stack && it.offset.register().is_some();
                let is_record = is_on_stack && it.registers == (FRAME as u32, Some(LINK as u32));
                let is_operand = (it.general() | set_of(it.offset.register())) & 1 << FRAME != 0;
                let is_indexed = it.base == Some(FRAME) && it.offset.register().is_some();
                usage.leaks_frame &= is_operand && !is_record || is_indexed;
                usage.uses_red_zone = is_on_stack
                    && it.step.is_none()
                    && matches!(it.offset, Source::Constant(it) if (it as i64) < 0);
                match (it.is_load, is_on_stack) {
                    (true, true) => usage.restores = whole,
                    (true, false) => {}
                    (false, true) => (usage.stores, usage.saves) = (whole, whole),
                    (false, false) => usage.stores = whole,
                }
            }
            _ => {}
        }
        usage
    }
}
