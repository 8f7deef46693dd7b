//! Code at a fixed address that holds one of its own return addresses as a plain number.

use afterlink_arch::Operation;

use super::Function;

impl Function<'_> {
    /// Whether an immediate equals the address after one of the function's calls, and is no label to jump to.
    /// Speculative load hardening compares it with the address that was returned to.
    pub(super) fn names_own_return_address(&self) -> bool {
        if !self.program.binary.fixed_address {
            return false;
        }
        let follows_call = |address: u64| {
            let before = self.instruction_at(address).and_then(|index| self.instructions[..index].last());
            before.is_some_and(|it| it.end() == address && it.control().is_call())
        };
        let mut is_loaded = false;
        for instruction in &self.instructions {
            if instruction.wide_constant().is_some_and(follows_call) {
                match instruction.operation() {
                    Operation::Compare(..) => return true,
                    Operation::Move(..) => is_loaded = true,
                    _ => {}
                }
            }
        }
        is_loaded && !self.instructions.iter().any(|it| it.may_dispatch())
    }
}
