//! Refuses the copy of a function that would look for its own frame by its old address.

use iced_x86::{Code, Instruction};

use super::Walker;
use crate::decode::{Shape, is_callee_saved};
use crate::fault::{Problem, require};

impl Walker<'_> {
    /// Checks `copy`, which stands for the instruction at `old`.
    #[inline]
    pub(super) fn check_own_address(&self, copy: &Instruction, old: u64) -> Result<(), Problem> {
        let input = self.context.input;
        if !input.looks_up_function_starts() {
            return Ok(());
        }
        let taken = if copy.code() == Code::Mov_r64_rm64 && copy.is_ip_rel_memory_operand() {
            input
                .own_address_in(copy.memory_displacement64())
                .filter(|_| !is_callee_saved(copy.op0_register()))
        } else if copy.code() == Code::Lea_r64_m || copy.code() == Code::Mov_r32_imm32 {
            copy.loaded_address(input.fixed_address)
        } else {
            None
        };
        let is_own = |address| input.unwind.fde_at(old).is_some_and(|fde| fde.range.start == address);
        require(!taken.is_some_and(is_own), Problem::OwnAddress)
    }
}
