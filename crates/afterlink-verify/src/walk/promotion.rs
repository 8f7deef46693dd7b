//! Added tests for one target of an indirect call, or for one entry of a jump table.

use std::num::NonZeroU64;

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::dispatch::{is_sum, is_table_load};
use super::{Outcome, Step, Walker};
use crate::decode::{Shape, is_thread_local};
use crate::fault::{Problem, require};
use crate::liveness::ALL_FLAGS;
use crate::original::Position;
use crate::progress::outlasts_tests;
use crate::tables::{Case, Entry};

/// The register that holds the function that a call's operand is compared with.
const SCRATCH: Register = Register::R11;

impl Walker<'_> {
    /// `cmp operand, function`, or `lea r11, [rip+function]; cmp operand, r11` between a save and a restore of
    /// `r11`. Then `je` or `jne`.
    pub(super) fn promoted_call(&mut self, first: &Instruction) -> Step {
        let call = self.expected()?;
        if call.code() != Code::Call_rm64 {
            return Ok(Outcome::Declined);
        }
        let fixed_address = self.context.input.fixed_address;
        let (steps, function) = if first.compares_with_immediate() {
            (vec![*first], (fixed_address && first.has_operand_of(0, &call)).then(|| first.immediate(1)))
        } else if is_spill(first, Code::Mov_rm64_r64) {
            let load = self.copy.at(first.next_ip());
            let compare = self.copy.at(load.next_ip());
            let restore = self.copy.at(compare.next_ip());
            let is_test = load.op0_register() == SCRATCH
                && matches!(compare.code(), Code::Cmp_rm64_r64 | Code::Cmp_r64_rm64)
                && (0..2)
                    .any(|it| compare.has_operand_of(it, &call) && compare.op_register(1 - it) == SCRATCH)
                && is_spill(&restore, Code::Mov_r64_rm64);
            (vec![*first, load, compare, restore], load.loaded_address(fixed_address).filter(|_| is_test))
        } else {
            (Vec::new(), None)
        };
        let Some((function, last)) = function.zip(steps.last()) else { return Ok(Outcome::Declined) };
        require(call.call.is_none(), Problem::Inlined)?;
        require(!needs_scratch(&call), Problem::LiveScratch)?;
        let callee =
            self.context.position_of(function).filter(|it| it.call.is_none()).ok_or(Problem::Target)?;
        let inside = Position { call: Some(NonZeroU64::new(call.ip()).ok_or(Problem::Target)?), ..callee };

        let branch = self.copy.at(last.next_ip());
        steps.iter().try_for_each(|step| self.added(step.ip(), 0))?;
        self.added_test(first, &branch)?;
        self.clobber(first.ip(), call.ip(), ALL_FLAGS)?;
        self.clobber_at(first.ip(), inside, ALL_FLAGS)?;
        self.ran(call.extent())?;
        let (taken, next) = match branch.condition_code() {
            ConditionCode::e => (inside, call.position()),
            ConditionCode::ne => (call.position(), inside),
            _ => return Err(Problem::Instruction),
        };
        self.state.old = next;
        self.leave(&branch, branch.near_branch64(), taken).map(|()| Outcome::Continues)
    }

    /// `cmp index, case; jne load`, and then `lea r, [rip+target]` if the original jumps through `r`.
    pub(super) fn promoted_case(&mut self, compare: &Instruction) -> Step {
        let load = self.expected()?;
        let branch = self.copy.at(compare.next_ip());
        let is_case = compare.compares_with_immediate()
            && branch.condition_code() == ConditionCode::ne
            && is_table_load(&load, compare.op0_register());
        let Some(steps) = is_case.then(|| self.consecutive_dispatch(&load)).flatten() else {
            return Ok(Outcome::Declined);
        };
        require(load.call.is_none(), Problem::Inlined)?;
        self.added_test(compare, &branch)?;
        self.clobber(compare.ip(), load.ip(), ALL_FLAGS)?;
        self.leave(&branch, branch.near_branch64(), load.position())?;

        let scaled = compare.immediate(1).wrapping_mul(load.memory_index_scale().into());
        let entry = Entry {
            offset: load.memory_displacement64().wrapping_add(scaled),
            is_relative: load.code() == Code::Movsxd_r64_rm32,
        };
        let is_held = load.code() != Code::Jmp_rm64;
        let target =
            if is_held { self.held_target(load.op0_register())? } else { self.guess_target(&load, entry)? };
        if !entry.is_relative {
            self.clobber(compare.ip(), target, ALL_FLAGS)?;
        }
        steps.iter().try_for_each(|step| self.ran(step.extent()))?;
        let (address, origin, base) = (compare.ip(), self.culprit(), load.memory_base());
        self.found.cases.push(Case { address, origin, base, entry, target, is_held });
        (self.state.executed, self.state.old, self.state.guard) = (Some(load.ip()), target.into(), None);
        Ok(Outcome::Continues)
    }

    /// The instructions from `load` to its jump, if they do nothing else and write one register at most.
    fn consecutive_dispatch(&mut self, load: &Instruction) -> Option<Vec<Instruction>> {
        let (held, base) = (load.op0_register(), load.memory_base());
        let is_addressable = base.is_gpr64() || (base == Register::None && self.context.input.fixed_address);
        let is_relative = load.code() == Code::Movsxd_r64_rm32;
        let scale = if is_relative { 4 } else { 8 };
        if !is_addressable || is_thread_local(load) || load.memory_index_scale() != scale {
            return None;
        }
        let mut steps = vec![*load];
        if is_relative {
            let add = self.original.code.at(load.next_ip());
            let adds_base =
                base.is_gpr64() && held != base && add.op0_register() == held && is_sum(&add, held, base);
            adds_base.then(|| steps.push(add))?;
        }
        if load.code() != Code::Jmp_rm64 {
            let jump = self.original.code.at(steps.last()?.next_ip());
            (jump.code() == Code::Jmp_rm64 && jump.op0_register() == held).then(|| steps.push(jump))?;
        }
        Some(steps)
    }

    /// Takes the instruction that puts the target in `register`, as the original's dispatch does.
    fn held_target(&mut self, register: Register) -> Result<u64, Problem> {
        let set = self.copy.at(self.state.new);
        let target = set.loaded_address(self.context.input.fixed_address);
        require(set.op0_register().full_register() == register, Problem::Instruction)?;
        self.added(set.ip(), 0)?;
        self.found.instructions += 1;
        self.state.new = set.next_ip();
        target.ok_or(Problem::Instruction)
    }

    /// Where `entry` leads if the base is the table that the original's function last put in its register before
    /// `load`, or else first after it. The real base is proved later.
    fn guess_target(&mut self, load: &Instruction, entry: Entry) -> Result<u64, Problem> {
        let (input, base) = (self.context.input, load.memory_base());
        if base == Register::None {
            return entry.target(input, 0).ok_or(Problem::TablePlace);
        }
        let function = input.unwind.fde_at(load.ip()).ok_or(Problem::TableBase)?.range.clone();
        let (mut address, mut target) = (function.start, None);
        while address < function.end && (address < load.ip() || target.is_none()) {
            let instruction = self.original.code.at(address);
            require(!instruction.is_invalid(), Problem::TableBase)?;
            if instruction.op0_register().full_register() == base {
                let table = instruction.loaded_address(input.fixed_address);
                let candidate = table.and_then(|table| entry.target(input, table));
                target = candidate.filter(|&it| self.context.is_old_code(it)).or(target);
            }
            address = instruction.next_ip();
        }
        target.ok_or(Problem::TableBase)
    }

    /// Takes a comparison and its branch, which stand before an indirect call or a table load.
    pub(super) fn added_test(&mut self, compare: &Instruction, branch: &Instruction) -> Result<(), Problem> {
        require(branch.is_jcc_short_or_near(), Problem::Instruction)?;
        require(outlasts_tests(self.context, &mut self.copy, compare.ip()), Problem::NoProgress)?;
        self.added(compare.ip(), 0)?;
        self.added(branch.ip(), 0)?;
        self.found.instructions += 2;
        self.state.new = branch.next_ip();
        Ok(())
    }
}

/// Whether `instruction` has this opcode and moves `r11` to or from `[rsp-8]`, which a call overwrites anyway.
pub fn is_spill(instruction: &Instruction, code: Code) -> bool {
    let address =
        (instruction.memory_base(), instruction.memory_index(), instruction.memory_displacement64() as i64);
    instruction.code() == code
        && address == (Register::RSP, Register::None, -8)
        && !is_thread_local(instruction)
        && [instruction.op0_register(), instruction.op1_register()].contains(&SCRATCH)
}

/// Whether the call's operand uses `r11`, or the stack word that it is saved in.
fn needs_scratch(call: &Instruction) -> bool {
    let operand = [call.op0_register(), call.memory_base(), call.memory_index()];
    operand.iter().any(|register| register.full_register() == SCRATCH)
        || (call.memory_base() == Register::RSP && (call.memory_displacement64() as i64) < 0)
}
