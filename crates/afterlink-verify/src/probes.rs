//! Recognises the instruction sequences that instrumentation adds.
//!
//! Each keeps every register, and the red zone. Only [`Effect::ClobbersFlags`] is visible to the program.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::map::{COUNTER_SECTION, RUNTIME_SECTION};
use iced_x86::{Code, Instruction, OpKind, Register};

use crate::decode::{Reader, Shape};

/// The bytes below the stack pointer that a function may use.
pub const RED_ZONE: i64 = 128;
const MAX_STEPS: usize = 8;

/// The parts of an instrumented file that probes may touch.
pub struct ProbeSections {
    runtime: Range<u64>,
    counters: Range<u64>,
}

/// What a probe does that needs further proof.
pub enum Effect {
    None,
    /// Changes all status flags but CF.
    ClobbersFlags,
    /// Reads the operand of this `push`, with the stack pointer lowered by [`RED_ZONE`].
    Reads(Instruction),
}

/// One instruction of a probe.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub address: u64,
    /// How far the stack pointer is lowered when it starts.
    pub depth: i64,
}

/// A recognised probe.
pub struct Probe {
    pub effect: Effect,
    /// The address after it.
    pub end: u64,
    steps: [Step; MAX_STEPS],
    length: usize,
}

impl Probe {
    pub fn steps(&self) -> &[Step] {
        &self.steps[..self.length]
    }

    fn push(&mut self, instruction: &Instruction, depth: i64) {
        self.steps[self.length] = Step { address: instruction.ip(), depth };
        self.length += 1;
        self.end = instruction.next_ip();
    }

    fn take(&mut self, code: &mut Reader, depth: i64) -> Instruction {
        let instruction = code.at(self.end);
        self.push(&instruction, depth);
        instruction
    }
}

impl ProbeSections {
    pub fn find(output: &Binary) -> Option<Self> {
        let counters = output.section(COUNTER_SECTION).map_or(0..0, |section| section.range());
        Some(Self { runtime: output.section(RUNTIME_SECTION)?.range(), counters })
    }

    /// The probe that opens with `first`, if there is one.
    #[inline]
    pub fn recognise(&self, code: &mut Reader, first: &Instruction) -> Option<Probe> {
        let effect = match first.code() {
            Code::Inc_rm64 if self.counter(first).is_some() => Effect::ClobbersFlags,
            Code::Lea_r64_m if adds(first, Register::RSP, -RED_ZONE) => Effect::None,
            Code::Push_rm64 if first.op0_kind() == OpKind::Memory => return self.after_trial(code, first),
            _ => return None,
        };
        let mut probe = Probe { effect, end: 0, steps: Default::default(), length: 0 };
        probe.push(first, 0);
        (first.code() == Code::Inc_rm64 || self.below_red_zone(code, &mut probe)).then_some(probe)
    }

    /// Matches a probe that reads its operand once before it lowers the stack pointer, so that a fault there can
    /// be thrown to a landing pad.
    fn after_trial(&self, code: &mut Reader, trial: &Instruction) -> Option<Probe> {
        let mut probe = Probe { effect: Effect::None, end: 0, steps: Default::default(), length: 0 };
        probe.push(trial, 0);
        let matches = adds(&probe.take(code, 8), Register::RSP, 8 - RED_ZONE)
            && self.below_red_zone(code, &mut probe)
            && trial.memory_base() != Register::RSP
            && matches!(&probe.effect, Effect::Reads(push) if push.has_operand_of(0, trial));
        matches.then_some(probe)
    }

    /// Matches the rest of a probe that has stepped over the red zone.
    fn below_red_zone(&self, code: &mut Reader, probe: &mut Probe) -> bool {
        let second = probe.take(code, RED_ZONE);
        let mut depth = RED_ZONE;
        let body_matches = match second.code() {
            Code::Call_rel32_64 => self.calls_runtime(&second),
            Code::Push_r64 | Code::Push_rm64 => {
                let third = probe.take(code, RED_ZONE + 8);
                if matches!(third.code(), Code::Pushq_imm32 | Code::Pushq_imm8) {
                    depth += 16;
                    probe.effect = Effect::Reads(second);
                    self.calls_runtime(&probe.take(code, depth))
                } else {
                    let [add, store, pop] = [(); 3].map(|()| probe.take(code, RED_ZONE + 8));
                    self.counts_through_rax([second, third, add, store, pop])
                }
            }
            _ => false,
        };
        body_matches && adds(&probe.take(code, depth), Register::RSP, depth)
    }

    fn counts_through_rax(&self, [push, load, add, store, pop]: [Instruction; 5]) -> bool {
        let is =
            |it: &Instruction, code, operand| it.code() == code && it.op_register(operand) == Register::RAX;
        is(&push, Code::Push_r64, 0)
            && is(&load, Code::Mov_r64_rm64, 0)
            && adds(&add, Register::RAX, 1)
            && is(&store, Code::Mov_rm64_r64, 1)
            && is(&pop, Code::Pop_r64, 0)
            && self.counter(&load).is_some_and(|counter| self.counter(&store) == Some(counter))
    }

    /// The counter that the memory operand names.
    fn counter(&self, instruction: &Instruction) -> Option<(Register, u64)> {
        let (segment, address) = (instruction.segment_prefix(), instruction.memory_displacement64());
        let is_counter = instruction.memory_base() == Register::RIP
            && matches!(segment, Register::None | Register::GS)
            && address.is_multiple_of(8)
            && self.counters.contains(&address)
            && self.counters.end - address >= 8;
        is_counter.then_some((segment, address))
    }

    fn calls_runtime(&self, instruction: &Instruction) -> bool {
        instruction.code() == Code::Call_rel32_64 && self.runtime.contains(&instruction.near_branch64())
    }
}

/// Whether this is `lea register, [register+amount]`.
fn adds(instruction: &Instruction, register: Register, amount: i64) -> bool {
    instruction.code() == Code::Lea_r64_m
        && instruction.op0_register() == register
        && instruction.memory_base() == register
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() == amount as u64
}

/// Whether `push`, run below the red zone, reads the operand of the indirect `branch`.
pub fn reads_operand_of(push: &Instruction, branch: &Instruction) -> bool {
    let shift = if branch.memory_base() == Register::RSP { RED_ZONE } else { 0 };
    matches!(branch.code(), Code::Call_rm64 | Code::Jmp_rm64)
        && push.op0_kind() == branch.op0_kind()
        && if branch.op0_kind() == OpKind::Memory {
            push.has_addressing_of(branch)
                && push.memory_displacement64() == branch.memory_displacement64().wrapping_add_signed(shift)
        } else {
            push.op0_register() == branch.op0_register()
        }
}

/// The new code's instructions within `range`, which starts on a boundary, without the probes.
pub fn without_probes(
    sections: Option<&ProbeSections>,
    code: &mut Reader,
    range: Range<u64>,
) -> Vec<Instruction> {
    let (mut instructions, mut address) = (Vec::new(), range.start);
    while address < range.end {
        let instruction = code.at(address);
        if instruction.is_invalid() {
            break;
        }
        address = sections.and_then(|it| it.recognise(code, &instruction)).map_or_else(
            || {
                instructions.push(instruction);
                instruction.next_ip()
            },
            |probe| probe.end,
        );
    }
    instructions
}
