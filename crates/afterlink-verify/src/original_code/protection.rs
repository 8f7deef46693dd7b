//! The changes of protection that the input plainly asks for.

use afterlink_elf::file::Stored;

use super::fixed::straight_line;
use super::references::References;
use crate::isa::{Isa, Reference};
use crate::processor::{Instruction, Processor};

/// `PROT_WRITE` and `PROT_EXEC`.
pub const WRITE: u64 = 2;
pub const EXECUTE: u64 = 4;

/// Whether the input calls `mprotect` with a constant that includes `protection`.
pub fn is_requested<I: Isa>(references: &References, protection: u64) -> bool {
    let input = references.input;
    if !input.relocations.iter().any(|it| matches!(it.value, Stored::Symbol { name: b"mprotect", .. })) {
        return false;
    }
    let mut code = I::Processor::new(input);
    references.asks_protection.within(input.contents()).any(|site| {
        let mut is_asked = false;
        I::references(&mut Default::default(), &code.decode(site), |reference| {
            is_asked |= matches!(reference, Reference::Constant { value, .. } if value & protection != 0);
        });
        if !is_asked {
            return false;
        }
        let line = straight_line::<I>(&mut code, site);
        let stub =
            line[line.len() - 1].control().direct_target().map(|stub| straight_line::<I>(&mut code, stub));
        let slot = I::branch_slot(&line).or_else(|| I::stub_slot(&stub?));
        slot.is_some_and(|slot| input.imported_name(slot) == Some(b"mprotect"))
            && !line[1..].iter().any(|it| code.usage(it).may_write & 1 << I::ARGUMENTS[2] != 0)
    })
}
