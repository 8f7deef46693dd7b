//! Instructions that are copied as they are.

use iced_x86::Instruction;

use super::{Outcome, Step, Walker};
use crate::decode::Shape;

impl Walker<'_> {
    /// The same bytes, or the same instruction with a RIP-relative operand that reaches the same address.
    #[inline]
    pub(super) fn plain(&mut self, copy: &Instruction) -> Step {
        let old = self.state.old;
        // Most instructions take this way, which need not decode the original.
        if old.call.is_none() && self.is_same(copy, old.address) {
            let bytes = old.address..old.address + copy.len() as u64;
            self.check_own_address(copy, old.address)?;
            self.ran(bytes.clone())?;
            self.stands_for(copy, bytes.clone(), bytes.end.into())?;
        } else {
            let old = self.expected()?;
            if !self.is_same(copy, old.ip()) {
                return Ok(Outcome::Declined);
            }
            if old.call.is_none() {
                self.check_own_address(copy, old.ip())?;
            }
            self.matched(copy, &old, old.next_ip())?;
        }
        self.check_place(copy)?;
        Ok(if copy.is_final() { Outcome::Ends } else { Outcome::Continues })
    }

    fn is_same(&mut self, copy: &Instruction, old: u64) -> bool {
        if copy.is_ip_rel_memory_operand() {
            // Decoded instructions hold the address that is reached, and compare equal wherever they lie.
            let original = self.original.code.at(old);
            original == *copy && original.len() == copy.len()
        } else {
            self.original.code.bytes(old, copy.len()) == self.copy.bytes(copy.ip(), copy.len())
        }
    }
}
