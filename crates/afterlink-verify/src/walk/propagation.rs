//! What follows from [`crate::facts`]: operands that are replaced, and branches and moves that are left out.

use iced_x86::{FlowControl, Instruction, Mnemonic, OpAccess, OpKind, Register};

use super::{Outcome, Step, Walker};
use crate::decode::{Shape, is_wide};
use crate::facts::{Facts, assigned_register};
use crate::fault::{Problem, require};
use crate::liveness::ALL_FLAGS;

/// General registers that differ from the original's, because a move was left out.
#[derive(Clone, Copy, Default)]
pub struct Stale(u16);

impl Stale {
    fn bit(register: Register) -> u16 {
        if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn contains(self, register: Register) -> bool {
        self.0 & Self::bit(register) != 0
    }
}

impl Walker<'_> {
    fn facts(&mut self) -> &Facts {
        self.facts.update(&mut self.original.code, &mut self.liveness.factory)
    }

    /// The original's instruction, with another register or a constant of the same value as its source.
    pub(super) fn propagated(&mut self, copy: &Instruction) -> Step {
        use Mnemonic::*;
        let old = self.expected()?;
        let is_candidate = matches!(old.mnemonic(), Mov | Add | Sub | And | Or | Xor | Cmp)
            && copy.mnemonic() == old.mnemonic()
            && copy.has_lock_prefix() == old.has_lock_prefix()
            && is_wide(old.op1_register())
            && has_same_destination(copy, &old);
        if !is_candidate {
            return Ok(Outcome::Declined);
        }
        let facts = self.facts();
        if facts.operand(copy, 1).is_none_or(|value| Some(value) != facts.operand(&old, 1)) {
            return Ok(Outcome::Declined);
        }
        self.matched(copy, &old, old.next_ip()).map(|()| Outcome::Continues)
    }

    /// Passes the original's next instruction, if it is one that the copy may leave out.
    pub(super) fn leave_out(&mut self) -> Result<bool, Problem> {
        let Some(old) = self.original.settle(self.state.old) else { return Ok(false) };
        let mut next = old.next_ip();
        if let Some(register) = assigned_register(&old) {
            require(register.full_register() != Register::RSP, Problem::StaleRegister)?;
            if !self.facts().is_redundant(&old) {
                self.state.stale.0 |= Stale::bit(register);
            }
            if old.mnemonic() == Mnemonic::Xor {
                self.clobber_at(self.state.new, old.going_to(next), ALL_FLAGS)?;
            }
        } else {
            match self.facts().decide(&old) {
                Some(true) => next = old.near_branch64(),
                Some(false) => {}
                None => return Ok(false),
            }
        }
        require(self.state.pending.is_none(), Problem::LiveEntry)?;
        self.check_inlined(&old)?;
        self.ran(old.extent())?;
        (self.state.old, self.state.guard) = (old.going_to(next), None);
        Ok(true)
    }

    /// Checks that nothing can see a stale register while `copy`, which was just accepted, runs.
    pub(super) fn follow_stale(&mut self, copy: &Instruction) -> Result<(), Problem> {
        let before = self.state.stale;
        let mut is_seen = copy.flow_control() != FlowControl::Next || self.state.new != copy.next_ip();
        if copy.is_idle() {
            return require(!is_seen, Problem::StaleRegister);
        }
        let info = self.liveness.factory.info(copy);
        for used in info.used_registers().iter().filter(|used| before.contains(used.register())) {
            match used.access() {
                OpAccess::Write if is_wide(used.register()) => {
                    self.state.stale.0 &= !Stale::bit(used.register());
                }
                OpAccess::Write | OpAccess::CondWrite => {}
                _ => is_seen = true,
            }
        }
        // Even the instruction that overwrites the register may fault before it does.
        let may_throw = !self.state.stale.is_empty() || !info.used_memory().is_empty();
        is_seen |= may_throw && self.frames.has_landing_pad(copy.ip());
        is_seen |= self.frames.frame_register(copy.ip()).is_none_or(|register| before.contains(register));
        require(!is_seen, Problem::StaleRegister)
    }
}

fn has_same_destination(copy: &Instruction, old: &Instruction) -> bool {
    let (new_register, old_register) = (copy.op0_register(), old.op0_register());
    match old.op0_kind() {
        // A move to 32 bits of a register clears the rest, so the value decides whether it is the same.
        OpKind::Register if old.mnemonic() == Mnemonic::Mov => {
            is_wide(new_register)
                && is_wide(old_register)
                && new_register.full_register() == old_register.full_register()
        }
        OpKind::Register => new_register == old_register,
        _ => copy.has_operand_of(0, old) && copy.memory_size().size() == old.memory_size().size(),
    }
}
