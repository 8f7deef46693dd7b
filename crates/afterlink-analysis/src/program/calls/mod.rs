//! What crosses a call, a tail jump or a return.
//!
//! The ABI binds only code that strangers may call. LLVM's outliner, GCC's `-fipa-ra`, other conventions and
//! assembly all pass more, so a callee in the same file is looked at instead.

mod flags;
mod registers;
mod scratch;
mod search;

pub(crate) use self::flags::{CallWatcher, CrossingFlags};
pub(crate) use self::registers::CrossingRegisters;
pub(crate) use self::scratch::ScratchRegisters;
pub(crate) use self::search::{Search, Subject};
use afterlink_arch::Instruction;
use afterlink_elf::Binary;
use afterlink_elf::file::{Relocation, Stored};

/// Where a call or a jump leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Callee {
    /// To this address, unless another file interposes a function with the same convention.
    Local(u64),
    /// To another file.
    Foreign,
    /// Wherever a pointer says.
    Unknown,
}

impl Callee {
    pub fn of(binary: &Binary, branch: &Instruction) -> Self {
        if let Some(target) = branch.branch_target() {
            // A call of an undefined weak function goes to zero, where there is no code to read.
            return if target == 0 { Self::Unknown } else { Self::Local(target) };
        }
        let Some(slot) = branch.branch_slot() else { return Self::Unknown };
        match binary.relocations_in(slot..slot.saturating_add(1)) {
            [Relocation { value: Stored::Symbol { own: 0, .. }, .. }] => Self::Foreign,
            [Relocation { value: Stored::Symbol { own, .. }, .. }] => Self::Local(*own),
            _ => binary.constant_pointer(slot).map_or(Self::Unknown, Self::Local),
        }
    }
}

/// The address after `instruction`, unless its unwind entry ends there.
pub(crate) fn sequel(binary: &Binary, instruction: &Instruction) -> Option<u64> {
    let next = instruction.end();
    binary.unwind.fde_at(instruction.address()).is_none_or(|fde| next < fde.range.end).then_some(next)
}
