//! The registers that a callee changes or hands back against the ABI. Few functions ask, so answers are found
//! on demand and kept.

use std::ops::Range;
use std::sync::OnceLock;

use afterlink_arch::{Control, Instruction, Mask, Operand, Operation, instructions_at};
use rustc_hash::FxHashSet;

use super::{Callee, Search, Subject};
use crate::Program;
use crate::program::DirectBranch;

/// How many instructions of a callee are read to see what it changes, and through how many helpers.
const CALLEE_LOOK_AHEAD: usize = 512;
const MAX_HELPER_DEPTH: usize = 2;
/// How many instructions are read after each call, and after how many calls.
const CALLER_LOOK_AHEAD: usize = 4096;
const MAX_CALLS: usize = 4096;
/// The same in search of results.
const RESULT_LOOK_AHEAD: usize = 16;
const RESULT_CALLS: usize = 8;

#[derive(Default)]
pub(crate) struct CrossingRegisters {
    /// For each region, the callee-saved registers that a call of its start changes.
    changed: OnceLock<Box<[OnceLock<Mask>]>>,
    /// The positions of the program's branches, by their targets.
    arrivals: OnceLock<Vec<u32>>,
}

impl CrossingRegisters {
    /// The registers that may hold another value after `call`.
    ///
    /// Outlined code and helpers in assembly set callee-saved registers for their callers.
    pub fn changed_by(&self, program: &Program, call: &Instruction) -> Mask {
        match Callee::of(program.binary, call) {
            Callee::Local(callee) => !program.abi.callee_saved | self.unsaved_by(program, callee),
            _ => !program.abi.callee_saved,
        }
    }

    /// The callee-saved registers that the function at `callee` may change.
    pub fn unsaved_by(&self, program: &Program, callee: u64) -> Mask {
        let index = program.regions.partition_point(|region| region.range.end <= callee);
        let Some(start) = program.regions.get(index).map(|region| region.range.start) else { return 0 };
        let known = self.changed.get_or_init(|| program.regions.iter().map(|_| OnceLock::new()).collect());
        let from_start = *known[index].get_or_init(|| unsaved_writes(program, start, 0));
        from_start | if callee == start { 0 } else { unsaved_writes(program, callee, 0) }
    }

    /// The direct branches that lead into `range`.
    fn arrivals_in<'p>(
        &self,
        program: &'p Program,
        range: Range<u64>,
    ) -> impl Iterator<Item = &'p DirectBranch> {
        let branch = |&position: &u32| &program.branches[position as usize];
        // A parallel sort would let this thread take up other work, which may wait for the same cell.
        let arrivals = self.arrivals.get_or_init(|| {
            let mut keyed: Vec<(u64, u32)> = program.branches.iter().map(|it| it.target).zip(0..).collect();
            keyed.sort_unstable();
            keyed.iter().map(|it| it.1).collect()
        });
        let rest = &arrivals[arrivals.partition_point(|it| branch(it).target < range.start)..];
        rest.iter().map(branch).take_while(move |branch| branch.target < range.end)
    }

    /// Those of `set` that the first direct callers of `entry` read soon after the call.
    pub fn taken_as_results(&self, program: &Program, entry: u64, set: Mask) -> Mask {
        let mut search = Search::new(program, Subject::Registers, RESULT_LOOK_AHEAD);
        let calls = self.arrivals_in(program, entry..entry + 1).filter(|branch| branch.is_call);
        calls
            .take(RESULT_CALLS)
            .fold(0, |read, call| read | search.at(call.site + u64::from(call.length), set).read)
    }

    /// Those of `set` that a direct caller of the function at `address` may read after the return.
    pub fn read_by_callers(&self, program: &Program, address: u64, set: Mask) -> Mask {
        let mut search = Search::new(program, Subject::Registers, CALLER_LOOK_AHEAD);
        let (mut pending, mut done) = (vec![(address, set)], FxHashSet::default());
        let (mut read, mut calls) = (0, 0);
        while let Some((address, set)) = pending.pop() {
            let Some(function) = program.function_at(address).filter(|&it| done.insert((it, set))) else {
                continue;
            };
            for &region in &program.functions[function].regions {
                for branch in self.arrivals_in(program, program.regions[region as usize].range.clone()) {
                    calls += 1;
                    if calls > MAX_CALLS {
                        return read | set;
                    }
                    let mut handed_on = set;
                    if branch.is_call {
                        let fate = search.at(branch.site + u64::from(branch.length), set);
                        read |= fate.may_be_read();
                        handed_on = fate.returned;
                    }
                    if handed_on != 0 {
                        pending.push((branch.site, handed_on));
                    }
                }
            }
        }
        read
    }
}

/// The callee-saved registers that the code from `start` to the end of its region writes before it stores them.
/// Code that leaves the stack alone cannot save any, so what it calls or jumps to counts as well.
fn unsaved_writes(program: &Program, start: u64, depth: usize) -> Mask {
    let end = program.region_at(start).map_or(start, |region| region.range.end);
    let stack = program.abi.stack_pointer.mask();
    let (mut saved, mut changed, mut has_frame, mut helpers) = (stack, 0, false, Vec::new());
    let body = instructions_at(program.binary, start).take(CALLEE_LOOK_AHEAD);
    for instruction in body.take_while(|it| it.address() < end) {
        match (instruction.operation(), instruction.control()) {
            (Operation::Push(Operand::Register(register, 8)), _) => {
                (saved, has_frame) = (saved | register.mask(), true)
            }
            (Operation::Save(set), _) => {
                (saved, has_frame) = (saved | set, has_frame || instruction.effect().writes != 0)
            }
            (Operation::Move(Operand::Memory, Operand::Register(register, 8)), _) => saved |= register.mask(),
            (_, Control::Call(to) | Control::Jump(to) | Control::Branch(to))
                if !(start..end).contains(&to) =>
            {
                helpers.push(to);
            }
            (Operation::Compare(..) | Operation::Test(..) | Operation::Push(_), _) => {}
            (
                Operation::Move(to, _)
                | Operation::Add(to, _)
                | Operation::Subtract(to, _)
                | Operation::Combine(to, _)
                | Operation::Pop(to),
                _,
            ) => {
                has_frame |= to.mask() == stack;
                changed |= to.mask() & !saved;
            }
            (Operation::LoadAddress(to), _) => {
                has_frame |= to.mask() == stack;
                changed |= to.mask() & !saved;
            }
            (_, Control::Next) if program.abi.callee_saved & !saved != 0 => {
                changed |= instruction.effect().writes & !saved
            }
            _ => {}
        }
    }
    if !has_frame && depth < MAX_HELPER_DEPTH {
        helpers.sort_unstable();
        helpers.dedup();
        for helper in helpers {
            changed |= unsaved_writes(program, helper, depth + 1) & !saved;
        }
    }
    changed & program.abi.callee_saved
}
