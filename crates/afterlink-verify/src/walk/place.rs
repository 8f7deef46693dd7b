//! Instructions that show that their code depends on where it runs, and so must not be copied.

use iced_x86::{Code, FlowControl, Instruction};

use super::Walker;
use crate::decode::Shape;
use crate::fault::{Problem, require};

/// How far after a call a comparison with its return address is looked for.
const MAX_DISTANCE: u64 = 256;

impl Walker<'_> {
    /// Checks `copy`, which has just been matched.
    #[inline]
    pub(super) fn check_place(&mut self, copy: &Instruction) -> Result<(), Problem> {
        let next = self.state.old.address;
        match copy.code() {
            Code::Cmp_rm64_imm32 | Code::Cmp_RAX_imm32 if self.context.input.fixed_address => {
                let value = copy.immediate(1);
                let is_own = next.wrapping_sub(value) < MAX_DISTANCE
                    && self.context.fde_starts.first_in(value..next).is_none()
                    && self.context.input.unwind.fde_at(value).is_some()
                    && self.context.callers().is_return_address(&mut self.original, value);
                require(!is_own, Problem::OwnReturnAddress)
            }
            Code::Ud2 | Code::Hlt => require(!self.is_only_resumed(next), Problem::ResumedTrap),
            _ => Ok(()),
        }
    }

    /// Whether there is code at `address`, after a trap, that its function has no way to reach.
    fn is_only_resumed(&mut self, address: u64) -> bool {
        let unwind = &self.context.input.unwind;
        let Some(fde) = unwind.fde_at(address - 1).filter(|fde| fde.range.contains(&address)) else {
            return false;
        };
        let sequel = self.original.code.at(address);
        let is_whole =
            fde.exceptions.is_none() && unwind.first_rule(fde).is_some_and(|rule| rule.is_frameless());
        if !is_whole || sequel.is_filler() || sequel.flow_control() == FlowControl::Exception {
            return false;
        }
        let mut next = fde.range.start;
        while next < fde.range.end {
            let instruction = self.original.code.at(next);
            // Another part of the function may jump back to any address.
            let may_lead_there = instruction.direct_target().is_some_and(|target| {
                target == address || !(instruction.is_near_call() || fde.range.contains(&target))
            });
            if may_lead_there || instruction.is_invalid() || instruction.code() == Code::Jmp_rm64 {
                return false;
            }
            next = instruction.next_ip();
        }
        true
    }
}
