//! Instructions of a callee that run in their caller's frame, with no return address on the stack.

use iced_x86::{FlowControl, OpAccess, Register};

use super::Walker;
use crate::decode::{Shape, is_callee_saved};
use crate::fault::{Problem, require};
use crate::original::Site;

impl Walker<'_> {
    /// Checks that `old` does the same without the return address of its pending call, if it has one, and that
    /// the caller's frame rule stays true.
    #[inline]
    pub(super) fn check_inlined(&mut self, old: &Site) -> Result<(), Problem> {
        if old.call.is_none() {
            return Ok(());
        }
        let leaves = old.is_call_like() || old.flow_control() == FlowControl::IndirectBranch;
        let disturbs_frame = self.liveness.factory.info(old).used_registers().iter().any(|used| {
            let register = used.register().full_register();
            let is_written = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            register == Register::RSP || (is_written && is_callee_saved(register))
        });
        require(!leaves && !disturbs_frame && self.frames.is_bare(old.ip()), Problem::Inlined)
    }
}
