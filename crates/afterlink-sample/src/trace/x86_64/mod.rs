//! The tracer for x86-64.

mod code;
mod integer;
mod machine;
mod step;
#[cfg(test)]
mod tests;
mod vector;

use std::sync::Arc;
use std::time::Instant;

use afterlink_profile::samples::Events;
use rustc_hash::FxHashMap;

use self::code::{Code, Ending};
use self::machine::{Machine, RSP, Value};
use super::Deadlines;
use super::memory::may_read;
use crate::record::{Fields, Sample};
use crate::spaces::{Placement, Window};

/// The general registers, `rip` and the flags, in the kernel's numbering.
pub const SAMPLED_REGISTERS: u64 = 0xff_03ff;
/// The place among those of each general register, by its number in instructions, and of the other two.
const GENERAL_PLACES: [usize; 16] = [0, 2, 3, 1, 7, 6, 4, 5, 10, 11, 12, 13, 14, 15, 16, 17];
const RIP_PLACE: usize = 8;
const FLAGS_PLACE: usize = 9;
/// How many runs pass between looks at the clock.
const CLOCK_INTERVAL: u32 = 128;
/// After this many runs without a new one, a trace is several times less likely to find another.
const FAMILIAR_RUNS: u32 = 768;
const NOTED_BATCH: usize = 4096;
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
    /// Those that are yet to be counted. That is done in batches, during which the table stays in the cache.
    noted: Vec<(Option<u64>, Option<u64>)>,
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
            noted: Vec::new(),
        }
    }

    /// Whether the memory of some process could not be read for lack of permission.
    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// Follows the thread of `sample` until one of the `deadlines`, or as far as possible.
    pub fn follow(
        &mut self,
        sample: &Sample,
        placement: &Arc<Placement>,
        deadlines: Deadlines,
    ) -> Option<()> {
        let register = |place: usize| Fields(sample.registers.get(8 * place..)?).u64();
        let start = register(RIP_PLACE)?;
        if self.process.0 != sample.pid || self.process.1 != *placement {
            (self.process, self.thread) = ((sample.pid, placement.clone()), 0);
            self.foreign.clear();
            self.is_readable = may_read(sample.pid);
            self.was_refused |= !self.is_readable;
        }
        self.is_readable.then_some(())?;
        if self.noted.len() > NOTED_BATCH {
            self.count_noted();
        }
        self.machine.start(GENERAL_PLACES.map(|place| register(place).unwrap_or(0)), register(FLAGS_PLACE)?);
        self.machine.memory.reset(sample.pid);
        self.machine.memory.preload(self.machine.registers[RSP], sample.stack);
        if self.thread != sample.tid || self.machine.thread_pointer.is_none() {
            (self.thread, self.machine.thread_pointer) = (sample.tid, self.thread_pointer(sample.tid));
        }
        self.interpret(start, placement, deadlines)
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

    fn interpret(&mut self, mut address: u64, placement: &Placement, deadlines: Deadlines) -> Option<()> {
        let machine = &mut self.machine;
        let mut window = Window::default();
        let mut translate = |address: u64| {
            if !window.range.contains(&address) {
                window = placement.window(address)?.clone();
            }
            Some(address.wrapping_sub(window.bias?))
        };
        // The run before this one, if it is of the same `Code`, and the exit that it took.
        let mut previous: Option<(usize, usize)> = None;
        let mut own_address = translate(address);
        let mut last_discovery = 0;
        self.callers.clear();
        for step in 1u32.. {
            let code = if own_address.is_some() { &mut self.own } else { &mut self.foreign };
            let hint = previous.map_or(0, |(run, exit)| code.runs[run].successors[exit].run);
            let read = |buffer: &mut [u8]| machine.memory.read_known(address, buffer);
            let id = code.run_at(own_address.unwrap_or(address), hint, read)?;
            if let Some((run, exit)) = previous.filter(|_| id != hint) {
                code.runs[run].successors[exit] = code.link(id);
            }
            let target = code.execute(id, address, machine)?;

            let run = &mut code.runs[id as usize];
            let exit = usize::from(target != run.end().wrapping_add(machine.bias));
            if run.exits[exit] == 0 {
                last_discovery = step;
            }
            run.exits[exit] += 1;
            let (from, to) = (own_address.map(|_| run.last()), translate(target));
            let is_noted = match run.ending {
                Ending::IndirectJump | Ending::IndirectCall => from.or(to).is_some(),
                Ending::Return => false,
                _ => exit == 1 && to.is_some() && (from.is_none() || to != Some(run.target)),
            };
            if is_noted {
                run.is_noted = true;
                self.noted.push((from, to));
            }
            let mut link = Some((from.is_some(), id as usize, exit));
            if run.calls() {
                // A call's unused exit remembers what follows the return, which the callee cannot predict.
                self.callers.push((from.is_some(), id as usize, 0));
            } else if run.ending == Ending::Return {
                link = self.callers.pop();
            }
            previous = link.filter(|&(is_own, ..)| is_own == to.is_some()).map(|(_, run, exit)| (run, exit));
            (address, own_address) = (target, to);
            if step % CLOCK_INTERVAL == 0 {
                let is_familiar = step - last_discovery >= FAMILIAR_RUNS;
                if Instant::now() >= if is_familiar { deadlines.familiar } else { deadlines.last } {
                    break;
                }
            }
        }
        Some(())
    }

    fn count_noted(&mut self) {
        for branch in self.noted.drain(..) {
            *self.indirect.entry(branch).or_default() += 1;
        }
    }

    /// Adds the paths of all traces to `events`.
    pub fn report(mut self, events: &mut Events) {
        self.count_noted();
        events.merge(Events { branches: self.indirect, ..Events::default() });
        for run in self.own.runs.iter().filter(|run| run.exits != [0, 0]) {
            let [went_on, left] = run.exits;
            *events.ranges.entry((run.start, run.last())).or_default() += went_on + left;
            // Calls are taken to return, since that is how a function's graph sees them.
            let passed = if run.calls() { went_on + left } else { went_on };
            if passed > 0 {
                *events.ranges.entry((run.last(), run.end())).or_default() += passed;
            }
            let is_direct = matches!(run.ending, Ending::Jump | Ending::Branch(_) | Ending::Call);
            if left > 0 && is_direct && !run.is_noted {
                *events.branches.entry((Some(run.last()), Some(run.target))).or_default() += left;
            }
        }
    }
}
