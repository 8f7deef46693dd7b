//! What the input passes across calls and returns, where that is more than the ABI says.

mod callees;
mod callers;

use afterlink_elf::Binary;
use afterlink_elf::file::Stored;
use iced_x86::Instruction;

pub use self::callees::{Callees, Held};
pub use self::callers::{CallSites, Callers};
use crate::decode::Shape;

/// Where a call or a jump of the input leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// This address, or a function of another file that stands in for it.
    Local(u64),
    OtherFile,
    Unknown,
}

impl Destination {
    pub fn of(input: &Binary, branch: &Instruction) -> Self {
        let Some(slot) = branch.slot() else {
            return branch.direct_target().map_or(Self::Unknown, Self::Local);
        };
        match input.relocations_in(slot..slot.saturating_add(1)).first().map(|it| it.value) {
            Some(Stored::Symbol { own: 0, .. }) => Self::OtherFile,
            Some(Stored::Symbol { own, .. }) => Self::Local(own),
            _ => input.constant_pointer(slot).map_or(Self::Unknown, Self::Local),
        }
    }
}

/// Where `call` returns to. One at the end of an FDE, or before an `int3`, does not return.
pub fn return_address(input: &Binary, call: &Instruction) -> Option<u64> {
    const INT3: u8 = 0xcc;
    let (fde, next) = (input.unwind.fde_at(call.ip()), call.next_ip());
    let traps = input.bytes_from(next).first() == Some(&INT3);
    (!traps && fde.is_none_or(|fde| fde.range.contains(&next))).then_some(next)
}
