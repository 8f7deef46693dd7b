//! Instructions that are copied as they are.

use iced_x86::Instruction;

use super::{Outcome, Step, Walker};
use crate::decode::Shape;

impl Walker<'_> {
    /// The same bytes, or the same instruction with a RIP-relative operand that reaches the same address.
    pub(super) fn plain(&mut self, copy: &Instruction) -> Step {
        let mut old = self.state.old;
        if !self.is_same(copy, old) {
            old = self.expected()?.ip();
            if !self.is_same(copy, old) {
                return Ok(Outcome::Declined);
            }
        }
        let end = old + copy.len() as u64;
        self.matched(copy, old..end, end)?;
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
