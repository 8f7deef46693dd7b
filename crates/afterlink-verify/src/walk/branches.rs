//! Branches, which may be encoded anew and lead to any equivalent address.

use std::num::NonZeroU64;

use iced_x86::{Code, Instruction};

use super::{Outcome, Step, Walker};
use crate::decode::Shape;
use crate::fault::{Problem, require};
use crate::original::{MAX_CHAIN, Position};

impl Walker<'_> {
    /// A direct `jmp`, or a `jmp [rip+slot]` that the original reaches, perhaps by way of a PLT stub.
    pub(super) fn jump(&mut self, copy: &Instruction) -> Step {
        if let Some(target) = copy.jump_target() {
            self.leave(copy, target, self.state.old)?;
        } else if let Some(slot) = copy.slot().filter(|_| copy.code() == Code::Jmp_rm64) {
            let mut jumps = self.original.chain(self.state.old).filter(|it| it.code() == Code::Jmp_rm64);
            require(jumps.any(|it| it.call.is_none() && it.slot() == Some(slot)), Problem::Target)?;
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
            let mut opposite = *old;
            opposite.negate_condition_code();
            require(copy.condition_code() == opposite.condition_code(), Problem::Instruction)?;
            (taken, next) = (next, taken);
        }
        self.leave(copy, target, old.going_to(taken))?;
        self.matched(copy, &old, next).map(|()| Outcome::Continues)
    }

    /// A direct call, or a call through a slot, which makes the pending call or the original's next one.
    pub(super) fn call(&mut self, copy: &Instruction) -> Step {
        let call = match copy.slot() {
            Some(slot) => self.call_through(slot),
            None if copy.code() == Code::Call_rel32_64 => self.call_to(copy.near_branch64()),
            None => return Ok(Outcome::Declined),
        };
        let call = self.original.call_bytes(call.ok_or(Problem::Target)?);
        if self.state.executed.is_none() {
            // If the callee is empty, the address after the call is equivalent to the call itself.
            self.check_progress(copy.ip(), self.state.old)?;
        }
        self.ran(call.clone())?;
        self.stands_for(copy, call.clone(), call.end.into()).map(|()| Outcome::Continues)
    }

    /// The call that is pending, or made, when the original goes through `slot`.
    fn call_through(&mut self, slot: u64) -> Option<NonZeroU64> {
        let mut uses = self.original.chain(self.state.old).filter(|it| it.slot() == Some(slot));
        uses.find_map(|it| match it.call {
            None => NonZeroU64::new(it.ip()).filter(|_| it.is_near_call()),
            pending => pending.filter(|_| !it.is_near_call()),
        })
    }

    /// The call that is pending when the original is at an address that the output's `new` is equivalent to.
    fn call_to(&mut self, new: u64) -> Option<NonZeroU64> {
        self.context.entries.insert(new);
        let (mut position, mut tried) = (self.state.old, None);
        for _ in 0..MAX_CHAIN {
            let Position { address, call } = position;
            if call.is_some() && call != tried {
                if self.original.is_equivalent(new, address) {
                    return call;
                }
                tried = call;
            }
            let site = self.original.at(position);
            position = self.original.pass(&site)?;
        }
        None
    }
}
