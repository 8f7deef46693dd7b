//! Branches, which may be encoded anew and lead to any equivalent address.

use iced_x86::{Code, Instruction};

use super::{Outcome, Step, Walker, extent};
use crate::decode::Shape;
use crate::fault::{Problem, require};

impl Walker<'_> {
    /// A direct `jmp`, or a `jmp [rip+slot]` that the original reaches, perhaps by way of a PLT stub.
    pub(super) fn jump(&mut self, copy: &Instruction) -> Step {
        if let Some(target) = copy.jump_target() {
            self.leave(copy, target, self.state.old)?;
        } else if let Some(slot) = copy.slot().filter(|_| copy.code() == Code::Jmp_rm64) {
            require(self.original.reaches_slot_jump(self.state.old, slot), Problem::Target)?;
        } else {
            return Ok(Outcome::Declined);
        }
        self.found.instructions += 1;
        self.added(copy.ip(), 0).map(|()| Outcome::Ends)
    }

    /// A `jcc` with the same or the opposite condition, or an unchanged `jrcxz`, `loop` or `xbegin`.
    pub(super) fn conditional_jump(&mut self, copy: &Instruction) -> Step {
        let Some(target) = copy.direct_target().filter(|_| copy.code() != Code::Call_rel32_64) else {
            return Ok(Outcome::Declined);
        };
        let old = self.expected()?;
        let (mut taken, mut next) = (old.direct_target().ok_or(Problem::Instruction)?, old.next_ip());
        if !(copy.is_jcc_short_or_near() && old.is_jcc_short_or_near()) {
            require(copy.code() == old.code(), Problem::Instruction)?;
        } else if copy.condition_code() != old.condition_code() {
            let mut opposite = old;
            opposite.negate_condition_code();
            require(copy.condition_code() == opposite.condition_code(), Problem::Instruction)?;
            (taken, next) = (next, taken);
        }
        self.leave(copy, target, taken)?;
        self.matched(copy, extent(&old), next).map(|()| Outcome::Continues)
    }

    /// A direct call, or a call through a slot. Either may stand for the other.
    pub(super) fn call(&mut self, copy: &Instruction) -> Step {
        if copy.code() != Code::Call_rel32_64 && copy.slot().is_none() {
            return Ok(Outcome::Declined);
        }
        let old = self.expected()?;
        require(matches!(old.code(), Code::Call_rel32_64 | Code::Call_rm64), Problem::Instruction)?;
        let same_callee = match copy.slot() {
            Some(slot) => {
                old.slot() == Some(slot)
                    || old.direct_target().is_some_and(|stub| self.original.reaches_slot_jump(stub, slot))
            }
            None => {
                let new = copy.near_branch64();
                self.context.entries.insert(new);
                self.context.known_target(&old).is_some_and(|callee| self.original.is_equivalent(new, callee))
            }
        };
        require(same_callee, Problem::Target)?;
        self.matched(copy, extent(&old), old.next_ip()).map(|()| Outcome::Continues)
    }
}
