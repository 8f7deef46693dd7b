//! The numbers by which the proof knows the parts of the state.

use iced_x86::{OpAccess, Register, RflagsBits};

use crate::processor::RegisterSet;
use crate::symbolic::Field;

pub const RAX: usize = 0;
pub const RDX: usize = 1;
const RCX: usize = 2;
const RBX: usize = 3;
pub const RSI: usize = 4;
pub const RDI: usize = 5;
pub const RBP: usize = 6;
pub const RSP: usize = 7;

/// The flags follow in the order of [`RflagsBits`].
pub const OF: usize = 16;
pub const SF: usize = 17;
pub const ZF: usize = 18;
pub const AF: usize = 19;
pub const CF: usize = 20;
pub const PF: usize = 21;
/// All other state as one value: the vector, mask and x87 registers, and their control words.
pub const OTHER: usize = 22;

pub const GENERAL: RegisterSet = 0xffff;
pub const FLAGS: RegisterSet = 0x3f << OF;
pub const CALLEE_SAVED: RegisterSet = 1 << RBX | 1 << RBP | 0xf << 12;
pub const ARGUMENTS: RegisterSet = 1 << RDI | 1 << RSI | 1 << RDX | 1 << RCX | 1 << 8 | 1 << 9;
/// The number of vector arguments, and the static chain.
pub const HIDDEN_ARGUMENTS: RegisterSet = 1 << RAX | 1 << 10;
pub const RESULTS: RegisterSet = 1 << RAX | 1 << RDX;
pub const SYSTEM_ARGUMENTS: RegisterSet = ARGUMENTS & !(1 << RCX) | HIDDEN_ARGUMENTS;
pub const SYSTEM_CLOBBERED: RegisterSet = 1 << RAX | 1 << RCX | 1 << 11;

const _: () = assert!(
    RflagsBits::OF == 1
        && RflagsBits::SF == 1 << (SF - OF)
        && RflagsBits::ZF == 1 << (ZF - OF)
        && RflagsBits::AF == 1 << (AF - OF)
        && RflagsBits::CF == 1 << (CF - OF)
        && RflagsBits::PF == 1 << (PF - OF)
);

/// The status flags among some [`RflagsBits`].
#[inline]
pub fn flag_set(bits: u32) -> RegisterSet {
    RegisterSet::from(bits) << OF & FLAGS
}

/// The DWARF number of the general register that `register` is a part of.
pub fn number(register: Register) -> Option<usize> {
    const BY_ENCODING: [usize; 8] = [RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI];
    let encoding = register.is_gpr().then(|| register.full_register().number())?;
    Some(BY_ENCODING.get(encoding).copied().unwrap_or(encoding))
}

/// Empty unless `register` is a general one.
pub fn set_of(register: Register) -> RegisterSet {
    number(register).map_or(0, |number| 1 << number)
}

/// The bits that a general register names.
pub fn field(register: Register) -> Field {
    let is_high = (Register::AH..=Register::BH).contains(&register);
    Field { shift: if is_high { 8 } else { 0 }, bits: 8 * register.size() as u8 }
}

pub fn is_read(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

pub fn is_written(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}
