//! Instructions that may stand anywhere, since the program cannot see their effect.

use iced_x86::{Code, Instruction};

use super::{Outcome, Step, Walker};
use crate::decode::Shape;
use crate::fault::{Problem, require};
use crate::liveness::ALL_BUT_CARRY;
use crate::probes::{Effect, reads_operand_of};

impl Walker<'_> {
    /// A `nop` or `endbr64`.
    pub(super) fn idle(&mut self, copy: &Instruction) -> Step {
        if !copy.is_idle() {
            return Ok(Outcome::Declined);
        }
        self.found.instructions += 1;
        self.added(copy.ip(), 0).map(|()| Outcome::Continues)
    }

    /// One of the sequences of [`crate::probes`].
    pub(super) fn probe(&mut self, first: &Instruction) -> Step {
        let Some(probe) = self.context.probes.as_ref().and_then(|it| it.recognise(&mut self.copy, first))
        else {
            return Ok(Outcome::Declined);
        };
        match &probe.effect {
            Effect::None => {}
            Effect::ClobbersFlags => self.clobber_at(first.ip(), self.state.old, ALL_BUT_CARRY)?,
            // Any other operand might fault.
            Effect::Reads(push) => {
                let branches = [self.copy.at(probe.end), *self.expected()?];
                // Only a call leaves the word below the stack pointer free.
                let fits = |it: &Instruction| {
                    reads_operand_of(push, it) && (first.code() != Code::Push_rm64 || it.is_near_call())
                };
                require(branches.iter().any(fits), Problem::ProbeOperand)?;
            }
        }
        probe.steps().iter().try_for_each(|step| self.added(step.address, step.depth))?;
        self.state.new = probe.end;
        Ok(Outcome::Continues)
    }
}
