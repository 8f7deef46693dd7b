//! Dispatch through a private table: the guard, the changed load, and the way from the load to the jump.
//!
//! The tables themselves are checked in [`crate::tables`], once the whole copy is known.

use iced_x86::{Code, FlowControl, Instruction, Register};

use super::{Outcome, Step, Walker};
use crate::decode::{Shape, Usage, clobbers, is_thread_local};
use crate::fault::{Problem, require};
use crate::liveness::ALL_FLAGS;
use crate::probes::without_probes;
use crate::tables::{Dispatch, Form};

/// Proof that `index` is below `bound`.
#[derive(Clone, Copy)]
pub struct Guard {
    index: Register,
    bound: u64,
}

/// A dispatch between its load and its jump, while registers differ from the original's.
pub struct Pending {
    dispatch: Dispatch,
    /// The register that was loaded.
    entry: Register,
    /// The register that holds the target; `None` until the base is added to a relative entry.
    target: Option<Register>,
}

impl Walker<'_> {
    /// `cmp index, bound; jae old_load`.
    pub(super) fn table_guard(&mut self, compare: &Instruction) -> Step {
        let exit = self.copy.at(compare.next_ip());
        let load = self.expected()?;
        let is_guard = compare.compares_with_immediate()
            && matches!(exit.code(), Code::Jae_rel8_64 | Code::Jae_rel32_64)
            && is_table_load(&load, compare.op0_register());
        if !is_guard {
            return Ok(Outcome::Declined);
        }
        self.added_test(compare, &exit)?;
        self.clobber(compare.ip(), load.ip(), ALL_FLAGS)?;
        self.leave(&exit, exit.near_branch64(), load.position())?;
        self.state.guard = Some(Guard { index: compare.op0_register(), bound: compare.immediate(1) });
        Ok(Outcome::Continues)
    }

    /// A load of the original's, pointed at a private table.
    pub(super) fn table_load(&mut self, copy: &Instruction) -> Step {
        let old = self.expected()?;
        let Some(form) = self.table_form(copy, &old) else { return Ok(Outcome::Declined) };
        require(old.call.is_none(), Problem::Inlined)?;
        require(self.state.stale.is_empty(), Problem::StaleRegister)?;
        let index = old.memory_index();
        let guard = self.state.guard.filter(|guard| guard.index == index).map(|guard| guard.bound);
        let length = guard.or_else(|| self.mask_bound(copy.ip(), index)).ok_or(Problem::Unbounded)?;
        let entry = old.op0_register();
        let dispatch = Dispatch {
            form,
            origin: self.culprit(),
            load: copy.ip(),
            jump: copy.ip(),
            old_jump: old.ip(),
            base: old.memory_base(),
            old_displacement: old.memory_displacement64(),
            new_displacement: copy.memory_displacement64(),
            length,
            holder: Some(entry).filter(|&entry| form != Form::Relative && entry != Register::None),
        };
        if let Form::Narrowed { .. } = form {
            // The `add` that follows is part of the load.
            let add = self.copy.at(copy.next_ip());
            self.clobber(add.ip(), old.next_ip(), ALL_FLAGS)?;
            self.added(add.ip(), 0)?;
            self.found.instructions += 1;
            self.state.new = add.next_ip();
        }
        self.matched(copy, &old, old.next_ip())?;
        require(self.state.pending.is_none(), Problem::LiveEntry)?;
        if copy.code() == Code::Jmp_rm64 {
            self.found.dispatches.push(dispatch);
            return Ok(Outcome::Ends);
        }
        require(form != Form::Relative || entry != dispatch.base, Problem::LiveEntry)?;
        self.state.pending = Some(Pending { target: dispatch.holder, entry, dispatch });
        Ok(Outcome::Continues)
    }

    fn table_form(&mut self, copy: &Instruction, old: &Instruction) -> Option<Form> {
        let (base, index) = (old.memory_base(), old.memory_index());
        let same_registers = (copy.op0_register(), copy.memory_base(), copy.memory_index())
            == (old.op0_register(), base, index)
            && index.is_gpr64()
            && (base.is_gpr64() || base == Register::None)
            && !is_thread_local(copy)
            && !is_thread_local(old);
        if !same_registers {
            return None;
        }
        match (old.code(), old.memory_index_scale(), copy.code(), copy.memory_index_scale()) {
            (Code::Movsxd_r64_rm32, 4, Code::Movsxd_r64_rm32, 4) if base.is_gpr64() => Some(Form::Relative),
            (Code::Jmp_rm64, 8, Code::Jmp_rm64, 8) | (Code::Mov_r64_rm64, 8, Code::Mov_r64_rm64, 8) => {
                self.context.input.fixed_address.then_some(Form::Absolute)
            }
            (Code::Mov_r64_rm64, 8, Code::Movsxd_r64_rm32, 4) => {
                let add = self.copy.at(copy.next_ip());
                let adds_anchor = add.code() == Code::Add_r64_rm64
                    && add.op0_register() == copy.op0_register()
                    && add.memory_base() == Register::RIP
                    && !is_thread_local(&add);
                let anchor = self.context.output.constant_pointer(add.memory_displacement64());
                anchor.filter(|_| adds_anchor).map(|anchor| Form::Narrowed { anchor })
            }
            _ => None,
        }
    }

    /// The bound that the piece's own instructions put on `index` before `load`.
    fn mask_bound(&mut self, load: u64, index: Register) -> Option<u64> {
        let start = self.context.pieces.get(self.state.piece).start;
        let before = without_probes(self.context.probes.as_ref(), &mut self.copy, start..load);
        let writer = before.iter().rfind(|it| clobbers(&mut self.liveness.factory, it, index))?;
        match writer.code() {
            Code::Movzx_r32_rm8 | Code::Movzx_r64_rm8 => Some(256),
            Code::And_rm32_imm8 | Code::And_rm32_imm32 | Code::And_EAX_imm32 => {
                Some(u64::from(writer.immediate(1) as u32) + 1)
            }
            Code::And_rm64_imm8 | Code::And_rm64_imm32 | Code::And_RAX_imm32 => {
                writer.immediate(1).checked_add(1)
            }
            _ => None,
        }
    }

    /// Checks an instruction between a load and its jump, if there is such a load.
    #[inline]
    pub(super) fn follow_dispatch(&mut self, copy: &Instruction, old: u64) -> Result<(), Problem> {
        if self.state.pending.is_none() {
            return Ok(());
        }
        self.state.pending.take().map_or(Ok(()), |pending| self.advance_dispatch(pending, copy, old))
    }

    fn advance_dispatch(
        &mut self,
        mut pending: Pending,
        copy: &Instruction,
        old: u64,
    ) -> Result<(), Problem> {
        if copy.code() == Code::Jmp_rm64 && Some(copy.op0_register()) == pending.target {
            self.found.dispatches.push(Dispatch { jump: copy.ip(), old_jump: old, ..pending.dispatch });
            return Ok(());
        }
        let base = pending.dispatch.base;
        if pending.target.is_none() && is_sum(copy, pending.entry, base) {
            pending.target = Some(copy.op0_register());
        } else {
            let mut usage = |register| Usage::of(&mut self.liveness.factory, copy, register);
            let held = usage(pending.target.unwrap_or(pending.entry));
            let harmless = copy.flow_control() == FlowControl::Next
                && !(held.may_read || held.may_write)
                && !usage(pending.entry).may_read
                && (pending.target.is_some() || !usage(base).may_write);
            require(harmless, Problem::LiveEntry)?;
            // Once it is overwritten, the loaded register is the same as the original's again.
            if let Some(target) = pending.target.filter(|_| usage(pending.entry).always_writes) {
                pending.entry = target;
            }
        }
        self.state.pending = Some(pending);
        Ok(())
    }
}

/// Whether `instruction` may load an entry of a jump table, at `index`.
pub fn is_table_load(instruction: &Instruction, index: Register) -> bool {
    matches!(instruction.code(), Code::Movsxd_r64_rm32 | Code::Mov_r64_rm64 | Code::Jmp_rm64)
        && index.is_gpr64()
        && instruction.memory_index() == index
}

/// Whether `instruction` puts the sum of the two registers in its first operand.
pub fn is_sum(instruction: &Instruction, first: Register, second: Register) -> bool {
    let terms = match instruction.code() {
        Code::Add_r64_rm64 | Code::Add_rm64_r64 => (instruction.op0_register(), instruction.op1_register()),
        Code::Lea_r64_m
            if instruction.memory_index_scale() == 1 && instruction.memory_displacement64() == 0 =>
        {
            (instruction.memory_base(), instruction.memory_index())
        }
        _ => return false,
    };
    terms == (first, second) || terms == (second, first)
}
