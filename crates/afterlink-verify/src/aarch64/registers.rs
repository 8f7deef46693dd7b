//! The numbers by which the proof knows the parts of the state. Those of `x0` to `x30` and `sp` are DWARF's.

use crate::processor::{Register, RegisterSet};

pub const FRAME: Register = 29;
pub const LINK: Register = 30;
pub const SP: Register = 31;
pub const N: Register = 32;
pub const Z: Register = 33;
pub const C: Register = 34;
pub const V: Register = 35;
/// All other state as one value: the vector and predicate registers, and their control words.
pub const OTHER: Register = 36;

pub const GENERAL: RegisterSet = 0xffff_ffff;
pub const FLAGS: RegisterSet = 0xf << N;
pub const CALLEE_SAVED: RegisterSet = 0x7ff << 19;
pub const ARGUMENTS: RegisterSet = 0xff;
/// Where a large result goes, and the static chain of GCC and of LLVM.
pub const HIDDEN_ARGUMENTS: RegisterSet = 1 << 8 | 1 << 15 | 1 << 18;
pub const RESULTS: RegisterSet = 0b11;
pub const SYSTEM_ARGUMENTS: RegisterSet = 0x3f | 1 << 8;

/// An operand's register; none for the one that reads as zero.
pub type Operand = Option<Register>;

pub fn set_of(operand: Operand) -> RegisterSet {
    operand.map_or(0, |register| 1 << register)
}
