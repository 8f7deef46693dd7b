//! The tracer for x86-64.

mod code;
mod integer;
mod machine;
#[cfg(test)]
mod tests;
mod vector;

use std::sync::Arc;
use std::time::Instant;

use afterlink_profile::samples::Events;
use iced_x86::{Code as Opcode, FlowControl, Instruction, OpKind};
use rustc_hash::FxHashMap;

use self::code::{Code, goes_on};
use self::machine::{Machine, RSP, Value};
use super::memory::may_read;
use crate::record::{Fields, Sample};
use crate::spaces::Placement;

/// The general registers, `rip` and the flags, in the kernel's numbering.
pub const SAMPLED_REGISTERS: u64 = 0xff_03ff;
/// The place among those of each general register, by its number in instructions, and of the other two.
const GENERAL_PLACES: [usize; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 10, 11, 12, 13, 14, 15, 16, 17];
const RIP_PLACE: usize = 8;
const FLAGS_PLACE: usize = 9;
/// How many runs pass between looks at the clock.
const CLOCK_INTERVAL: u32 = 128;
/// How far below its list of robust futexes a thread's control block may start.
const CONTROL_BLOCK_REACH: u64 = 2048;

/// Follows samples, and counts the paths through the code of files.
pub struct Tracer {
    machine: Machine,
    /// The code of files, at the addresses that evidence is kept under, so that all processes share it.
    own: Code,
    /// Other code of the process in `process`, at run-time addresses.
    foreign: Code,
    /// The process of the last trace.
    process: (u32, Arc<Placement>),
    is_readable: bool,
    was_refused: bool,
    /// The thread of the last trace, for which the machine has the thread pointer.
    thread: u32,
    /// For each open call of the trace: whether it is in `own`, its run and that run's exit.
    callers: Vec<(bool, usize, usize)>,
    /// Indirect branches but for returns, and direct ones to another segment.
    indirect: FxHashMap<(Option<u64>, Option<u64>), u64>,
}

impl Tracer {
    pub fn new() -> Self {
        Self {
            machine: Machine::new(),
            own: Code::default(),
            foreign: Code::default(),
            process: (0, Arc::default()),
            is_readable: false,
            was_refused: false,
            thread: 0,
            callers: Vec::new(),
            indirect: FxHashMap::default(),
        }
    }

    /// Whether the memory of some process could not be read for lack of permission.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// Follows the thread of `sample` until `deadline`, or as far as possible.
    pub fn follow(&mut self, sample: &Sample, placement: &Arc<Placement>, deadline: Instant) -> Option<()> {
        let register = |place: usize| Fields(sample.registers.get(8 * place..)?).u64();
        let start = register(RIP_PLACE)?;
        if self.process.0 != sample.pid || self.process.1 != *placement {
            (self.process, self.thread) = ((sample.pid, placement.clone()), 0);
            self.foreign.clear();
            self.is_readable = may_read(sample.pid);
            self.was_refused |= !self.is_readable;
        }
        self.is_readable.then_some(())?;
        self.machine.start(GENERAL_PLACES.map(|place| register(place).unwrap_or(0)), register(FLAGS_PLACE)?);
        self.machine.memory.reset(sample.pid);
        self.machine.memory.preload(self.machine.registers[RSP], sample.stack);
        if self.thread != sample.tid || self.machine.thread_pointer.is_none() {
            (self.thread, self.machine.thread_pointer) = (sample.tid, self.thread_pointer(sample.tid));
        }
        self.interpret(start, placement, deadline)
    }

    /// Finds the base of `fs`, which no sample holds. glibc registers a list inside each thread's control
    /// block with the kernel, and that block starts with its own address.
    fn thread_pointer(&mut self, tid: u32) -> Value {
        let (mut list, mut size) = (0u64, 0usize);
        // SAFETY: the call writes a pointer to `list` and a size to `size`.
        let status = unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut list, &raw mut size) };
        let below =
            (0..CONTROL_BLOCK_REACH).step_by(16).filter_map(|distance| (list & !15).checked_sub(distance));
        let memory = &mut self.machine.memory;
        below
            .take_while(|_| status == 0)
            .find(|&at| [at, at + 16].iter().all(|&word| memory.load(word, 8) == Some(at)))
    }

    fn interpret(&mut self, mut address: u64, placement: &Placement, deadline: Instant) -> Option<()> {
        let machine = &mut self.machine;
        // The run before this one, if it is of the same `Code`, and the exit that it took.
        let mut previous: Option<(usize, usize)> = None;
        let mut own_address = placement.translate(address);
        self.callers.clear();
        for step in 1u32.. {
            let hint = |code: &Code| previous.map_or(0, |(run, exit)| code.runs[run].successors[exit]);
            let code = if own_address.is_some() { &mut self.own } else { &mut self.foreign };
            let read = |buffer: &mut [u8]| machine.memory.read_known(address, buffer);
            let id = code.run_at(own_address.unwrap_or(address), hint(code), read)?;
            if let Some((run, exit)) = previous {
                code.runs[run].successors[exit] = id;
            }
            let run = &code.runs[id as usize];
            machine.bias = address.wrapping_sub(run.start);
            let (last, straight) = code.body(run).split_last()?;
            straight.iter().for_each(|instruction| machine.execute(instruction));
            let target = transfer(machine, last)?;
            let exit = usize::from(target != last.next_ip().wrapping_add(machine.bias));

            let (from, to) = (own_address.map(|_| last.ip()), placement.translate(target));
            let flow = last.flow_control();
            let is_noted = match flow {
                FlowControl::IndirectBranch | FlowControl::IndirectCall => from.or(to).is_some(),
                FlowControl::Return => false,
                _ => exit == 1 && to.is_some() && (from.is_none() || to != Some(last.near_branch64())),
            };
            code.runs[id as usize].is_noted |= is_noted;
            if is_noted {
                *self.indirect.entry((from, to)).or_default() += 1;
            }
            code.runs[id as usize].exits[exit] += 1;
            let mut link = Some((from.is_some(), id as usize, exit));
            match flow {
                // A call's unused exit remembers what follows the return, which the callee cannot predict.
                FlowControl::Call | FlowControl::IndirectCall => {
                    self.callers.push((from.is_some(), id as usize, 0))
                }
                FlowControl::Return => link = self.callers.pop(),
                _ => {}
            }
            previous = link.filter(|&(is_own, ..)| is_own == to.is_some()).map(|(_, run, exit)| (run, exit));
            (address, own_address) = (target, to);
            if step % CLOCK_INTERVAL == 0 && Instant::now() >= deadline {
                break;
            }
        }
        Some(())
    }

    /// Adds the paths of all traces to `events`.
    pub fn report(self, events: &mut Events) {
        events.merge(Events { branches: self.indirect, ..Events::default() });
        for run in self.own.runs.iter().filter(|run| run.exits != [0, 0]) {
            let Some(last) = self.own.body(run).last() else { continue };
            let [went_on, left] = run.exits;
            *events.ranges.entry((run.start, last.ip())).or_default() += went_on + left;
            // Calls are taken to return, since that is how a function's graph sees them.
            let passed = if is_call(last) { went_on + left } else { went_on };
            if passed > 0 {
                *events.ranges.entry((last.ip(), last.next_ip())).or_default() += passed;
            }
            if left > 0 && !run.is_noted && last.op0_kind() == OpKind::NearBranch64 {
                *events.branches.entry((Some(last.ip()), Some(last.near_branch64()))).or_default() += left;
            }
        }
    }
}

/// Runs the last instruction of a run, and returns the run-time address of the next.
#[inline]
fn transfer(machine: &mut Machine, instruction: &Instruction) -> Value {
    let next = instruction.next_ip().wrapping_add(machine.bias);
    let direct = instruction.near_branch64().wrapping_add(machine.bias);
    let target =
        match instruction.code() {
            Opcode::Jmp_rel8_64 | Opcode::Jmp_rel32_64 | Opcode::Call_rel32_64 => direct,
            Opcode::Jmp_rm64 | Opcode::Call_rm64 => machine.get(instruction, 0)?,
            Opcode::Retnq | Opcode::Retnq_imm16 => machine.pop()?,
            _ if instruction.is_jcc_short_or_near() => {
                if machine.flags.satisfy(instruction.condition_code())? { direct } else { next }
            }
            _ if goes_on(instruction) => {
                machine.execute(instruction);
                next
            }
            _ => return None,
        };
    if is_call(instruction) {
        machine.push(Some(next));
    }
    Some(target)
}

fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Opcode::Call_rel32_64 | Opcode::Call_rm64)
}
