//! Decoded code, in straight runs that count their own executions.

use std::ops::Range;

use iced_x86::{Code as Opcode, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

use super::machine::{Machine, RUN_START, Value};
use super::step::Step;

/// The bytes that are decoded for one run, at most.
const WINDOW: usize = 256;
const LONGEST_INSTRUCTION: usize = 15;

/// An index into [`Code::runs`].
pub type RunId = u32;

/// Where a run and its steps lie, so that both can be fetched ahead.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub run: RunId,
    first_step: u32,
}

/// How a run ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The window was full.
    Cut,
    Jump,
    Branch(ConditionCode),
    Call,
    Return,
    /// Through the operand of the instruction that [`Run::target`] names.
    IndirectJump,
    IndirectCall,
    /// A system call, a trap, or anything else that cannot be followed.
    Stop,
}

/// Instructions up to and including a transfer of control. Runs may overlap. One fills a cache line.
#[repr(align(64))]
pub struct Run {
    pub start: u64,
    /// Where its last instruction leads if that is direct, and else that instruction's place in the list of others.
    pub target: u64,
    /// How often its last instruction went on to the next one, and how often elsewhere.
    pub exits: [u64; 2],
    /// The runs that came next, the last time that each exit was used. They are only hints.
    pub successors: [Link; 2],
    /// Its place in the list of steps, which lacks the transfer.
    steps: Range<u32>,
    /// The distances from its start to its last instruction and to its end.
    last: u8,
    size: u16,
    pub ending: Ending,
    /// Whether the targets of its last instruction are counted apart, since they do not follow from its bytes.
    pub is_noted: bool,
}

impl Run {
    /// The address of its last instruction.
    pub fn last(&self) -> u64 {
        self.start.wrapping_add(self.last.into())
    }

    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.size.into())
    }

    pub fn calls(&self) -> bool {
        matches!(self.ending, Ending::Call | Ending::IndirectCall)
    }
}

#[derive(Default)]
pub struct Code {
    pub runs: Vec<Run>,
    steps: Vec<Step>,
    /// The instructions that a step or an ending is too small for.
    others: Vec<Instruction>,
    by_start: FxHashMap<u64, RunId>,
}

impl Code {
    /// The run at `start`, which may be `hint`. `read` fills a buffer with its bytes and returns their number.
    #[inline]
    pub fn run_at(
        &mut self,
        start: u64,
        hint: RunId,
        read: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<RunId> {
        if self.runs.get(hint as usize).is_some_and(|run| run.start == start) {
            return Some(hint);
        }
        if let Some(&id) = self.by_start.get(&start) {
            return Some(id);
        }
        let mut bytes = [0; WINDOW];
        let size = read(&mut bytes);
        // The process may have gone, which says nothing about this code in others.
        (size > 0).then(|| self.decode(start, &bytes[..size]))
    }

    #[inline(never)]
    fn decode(&mut self, start: u64, bytes: &[u8]) -> RunId {
        let mut decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
        make_room(&mut self.runs, 1);
        make_room(&mut self.steps, WINDOW);
        make_room(&mut self.others, WINDOW);
        let first = self.steps.len() as u32;
        let (last, ending) = loop {
            let instruction = decoder.decode();
            if let Some(ending) = ending(&instruction) {
                break (instruction, ending);
            }
            self.steps.extend(Step::new(&instruction, start, &mut self.others));
            if decoder.position() + LONGEST_INSTRUCTION > WINDOW {
                break (instruction, Ending::Cut);
            }
        };
        let mut target = last.near_branch64();
        if matches!(ending, Ending::IndirectJump | Ending::IndirectCall) {
            target = self.others.len() as u64;
            self.others.push(last);
        }
        self.runs.push(Run {
            start,
            target,
            exits: [0; 2],
            successors: [Link::default(); 2],
            steps: first..self.steps.len() as u32,
            last: last.ip().wrapping_sub(start) as u8,
            size: decoder.position() as u16,
            ending,
            is_noted: false,
        });
        let id = self.runs.len() as RunId - 1;
        self.by_start.insert(start, id);
        id
    }

    /// Runs a run that lies at the run-time `address`, and returns the run-time address of the next.
    #[inline]
    pub fn execute(&self, id: RunId, address: u64, machine: &mut Machine) -> Value {
        let run = &self.runs[id as usize];
        for successor in run.successors {
            prefetch(self.runs.as_ptr().wrapping_add(successor.run as usize));
            prefetch(self.steps.as_ptr().wrapping_add(successor.first_step as usize));
        }
        machine.bias = address.wrapping_sub(run.start);
        machine.registers[usize::from(RUN_START)] = address;
        for step in &self.steps[run.steps.start as usize..run.steps.end as usize] {
            machine.step(step, &self.others);
        }
        let [next, direct] = [run.end(), run.target].map(|it| it.wrapping_add(machine.bias));
        let target = match run.ending {
            Ending::Branch(condition) => [next, direct][usize::from(machine.flags.satisfy(condition)?)],
            Ending::Jump | Ending::Call => direct,
            Ending::Return => machine.pop()?,
            Ending::IndirectJump | Ending::IndirectCall => {
                machine.get(&self.others[run.target as usize], 0)?
            }
            Ending::Cut => next,
            Ending::Stop => return None,
        };
        if run.calls() {
            machine.push(Some(next));
        }
        Some(target)
    }

    pub fn link(&self, run: RunId) -> Link {
        Link { run, first_step: self.runs[run as usize].steps.start }
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.steps.clear();
        self.others.clear();
        self.by_start.clear();
    }
}

/// Grows a list in few, large steps. The sampled thread waits for each copy, and room that is not used costs nothing.
fn make_room<T>(list: &mut Vec<T>, needed: usize) {
    if list.capacity() - list.len() < needed {
        list.reserve(needed + 15 * list.len());
    }
}

/// The sampled program has pushed nearly all decoded code out of the nearer caches.
#[inline(always)]
fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, which takes any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// `None` if the next instruction runs after this one, and nothing else in between.
fn ending(instruction: &Instruction) -> Option<Ending> {
    Some(match instruction.code() {
        _ if instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Hlt => {
            return None;
        }
        Opcode::Jmp_rel8_64 | Opcode::Jmp_rel32_64 => Ending::Jump,
        Opcode::Call_rel32_64 => Ending::Call,
        Opcode::Jmp_rm64 => Ending::IndirectJump,
        Opcode::Call_rm64 => Ending::IndirectCall,
        Opcode::Retnq | Opcode::Retnq_imm16 => Ending::Return,
        _ if instruction.is_jcc_short_or_near() => Ending::Branch(instruction.condition_code()),
        _ => Ending::Stop,
    })
}
