//! Which flags or registers hold a value that may still be read.

use std::cell::RefCell;

use afterlink_arch::{Control, Effect, Instruction, Mask, Operand, Operation, Register, instructions_at};

use super::{Block, BlockId, Function, Terminator};
use crate::Program;
use crate::program::calls::{self, Callee, Search, Subject};

/// How many instructions of other functions are read to see what a jump to them needs.
const LOOK_AHEAD: usize = 96;
/// How many are read to see what a callee does with a register.
const CALLEE_LOOK_AHEAD: usize = 4096;

/// The live set at the start of each block.
pub struct Liveness {
    live_in: Vec<Mask>,
    /// What is live at the end of each block for the sake of code that is not among its successors.
    beyond: Vec<Mask>,
}

impl Liveness {
    /// Status flags, those that callees and callers read included.
    pub fn of_flags(function: &Function) -> Self {
        let (program, abi) = (function.program, function.program.abi);
        let effect = |instruction: &Instruction| flag_effect(program, instruction);
        let returned = program.crossing_flags.read_by_callers(program, function.address());
        let passed = program.crossing_flags.read_through_pointers;
        // The carry of an unrolled addition crosses a jump into its middle.
        let mut at_labels = if function.computes_with_labels { abi.flags } else { 0 };
        if function.blocks.iter().any(|block| function.jumps_openly(block)) {
            for label in function.unexplained_blocks() {
                at_labels |= live_outside(program, label.address, abi.flags, passed, &effect);
            }
        }
        let leaving = |block: &Block| match block.terminator {
            _ if function.jumps_openly(block) => returned | passed | at_labels,
            Terminator::Exit => returned,
            _ => 0,
        };
        Self::solve(function, abi.flags, passed, &effect, &leaving)
    }

    /// Those of the caller-saved registers in `set` whose whole value may be seen. Where a callee or a caller is
    /// not known this goes by the calling convention, so it must not pick scratch registers.
    pub(super) fn of_values(function: &Function, set: Mask) -> Self {
        let (program, abi) = (function.program, function.program.abi);
        let set = set & !abi.callee_saved;
        let search = RefCell::new(Search::new(program, Subject::Registers, CALLEE_LOOK_AHEAD));
        let results = match set & !abi.results {
            0 => abi.results,
            others => {
                abi.results | program.crossing_registers.read_by_callers(program, function.address(), others)
            }
        };
        let effect = |instruction: &Instruction| {
            let mut effect = instruction.effect();
            match instruction.control() {
                Control::Call(_) | Control::IndirectCall | Control::IndirectJump => {
                    let callee = callee_effect(program, &mut search.borrow_mut(), instruction, set);
                    effect.reads |= callee.reads;
                    effect.always_writes = callee.always_writes;
                }
                Control::Return => effect.reads |= results,
                _ => {}
            }
            effect
        };
        let leaving = |block: &Block| match function.body(block).last().map(|it| it.control()) {
            Some(Control::IndirectJump) if block.terminator == Terminator::Exit => abi.all_arguments(),
            _ => 0,
        };
        Self::solve(function, set, abi.all_arguments(), &effect, &leaving)
    }

    /// Those of the registers in `set` that an instruction computes with, other than to jump.
    ///
    /// Compilers push a dead register to align the stack, and leave one in place across a call or a return.
    pub(super) fn of_operands(function: &Function, set: Mask) -> Self {
        let effect = |instruction: &Instruction| {
            let effect = instruction.effect_on_values();
            match instruction.operation() {
                _ if instruction.control().is_call() => {
                    Effect { always_writes: !function.program.abi.callee_saved, ..effect }
                }
                Operation::JumpTo(Operand::Register(..)) => Effect::default(),
                _ if instruction.is_system_call() => Effect { reads: 0, ..effect },
                Operation::Push(_) | Operation::Save(_) => Effect { reads: 0, ..effect },
                _ => effect,
            }
        };
        Self::solve(function, set, 0, &effect, &|_| 0)
    }

    /// `leaving` gives what is live after a block besides what its successors need, and `at_tail_call` what is
    /// at an indirect jump of another function.
    fn solve(
        function: &Function,
        all: Mask,
        at_tail_call: Mask,
        effect: &dyn Fn(&Instruction) -> Effect,
        leaving: &dyn Fn(&Block) -> Mask,
    ) -> Self {
        let beyond = function.blocks.iter().map(|block| {
            let outside = |address| live_outside(function.program, address, all, at_tail_call, effect);
            leaving(block) | unlisted_successor(function, block).map_or(0, outside)
        });
        let beyond: Vec<Mask> = beyond.collect();
        let summaries = function.blocks.iter().zip(&beyond).map(|(block, beyond)| {
            let (mut reads, mut writes) = (0, 0);
            for instruction in function.body(block) {
                let effect = effect(instruction);
                reads |= effect.reads & !writes;
                writes |= effect.always_writes;
                if writes & all == all {
                    break;
                }
            }
            ((reads | beyond & !writes) & all, writes)
        });
        let (mut live_in, writes): (Vec<Mask>, Vec<Mask>) = summaries.unzip();

        let mut pending: Vec<BlockId> =
            (0..).zip(&live_in).filter(|&(_, &live)| live != 0).map(|(id, _)| id).collect();
        if !pending.is_empty() {
            let cfg = function.cfg();
            while let Some(block) = pending.pop() {
                for source in cfg.in_edges(block).iter().map(|&edge| cfg.source(edge) as usize) {
                    let gained = live_in[block as usize] & !writes[source] & !live_in[source];
                    if gained != 0 {
                        live_in[source] |= gained;
                        pending.push(source as BlockId);
                    }
                }
            }
        }
        Self { live_in, beyond }
    }

    /// What is live at the start of `block`.
    pub fn at_start(&self, block: BlockId) -> Mask {
        self.live_in[block as usize]
    }

    /// For flags: those that are live before the instruction with index `instruction`, which lies in `block`.
    pub fn before(&self, function: &Function, block: BlockId, instruction: u32) -> Mask {
        let (beyond, block) = (self.beyond[block as usize], function.block(block));
        let at_end = block.successors().fold(beyond, |live, next| live | self.at_start(next));
        let rest = &function.instructions[instruction as usize..block.instructions.end as usize];
        let effects = rest.iter().map(|it| flag_effect(function.program, it));
        effects.rfold(at_end, |live, effect| live & !effect.always_writes | effect.reads)
    }
}

impl Program<'_> {
    /// Whether any flag may be read from `address` on, which may lie in any function.
    pub fn has_live_flags(&self, address: u64) -> bool {
        let effect = |instruction: &Instruction| match instruction.may_dispatch() {
            true => Effect { reads: self.abi.flags, ..Effect::default() },
            false => flag_effect(self, instruction),
        };
        live_outside(self, address, self.abi.flags, 0, &effect) != 0
    }
}

/// Where control may go from `block` with no edge: to another function, on after a call that only seemed not to
/// return, or on after a trap that a signal handler has dealt with.
fn unlisted_successor(function: &Function, block: &Block) -> Option<u64> {
    match (&block.terminator, function.body(block).last()) {
        (Terminator::Outside, _) => Some(block.address),
        (Terminator::Abort, Some(call)) => calls::sequel(function.program.binary, call),
        (Terminator::Exit, Some(trap)) if trap.control() == Control::Trap => {
            // Compilers put any block after a trap. It is the sequel if nothing leads there, or a branch round the trap.
            let next = function.block_at(trap.end())?;
            let before = function
                .block_containing(block.address.wrapping_sub(1))
                .map(|it| &function.block(it).terminator);
            let is_skipped = matches!(before, Some(&Terminator::Branch { taken, .. }) if taken == next);
            (is_skipped || !function.block(next).is_target).then_some(trap.end())
        }
        _ => None,
    }
}

/// What is live at an address in another function. The jump there need not be a tail call: a cold part that
/// was not joined to its parent can start by reading the flags.
fn live_outside(
    program: &Program,
    address: u64,
    all: Mask,
    at_tail_call: Mask,
    effect: &dyn Fn(&Instruction) -> Effect,
) -> Mask {
    let (mut live, mut budget) = (0, LOOK_AHEAD);
    let mut paths = vec![(address, all)];
    while let Some((address, mut open)) = paths.pop() {
        for instruction in instructions_at(program.binary, address) {
            let Some(left) = budget.checked_sub(1).filter(|_| open != 0) else { break };
            let effect = effect(&instruction);
            live |= effect.reads & open;
            (open, budget) = (open & !effect.always_writes, left);
            match instruction.control() {
                Control::Next => {}
                Control::Call(_) | Control::IndirectCall => {
                    if open != 0 && calls::sequel(program.binary, &instruction).is_none() {
                        open = 0;
                    }
                }
                Control::Branch(target) => paths.push((target, open)),
                Control::Jump(target) => paths.push((target, std::mem::take(&mut open))),
                Control::IndirectJump => live |= at_tail_call & std::mem::take(&mut open),
                Control::Return | Control::Trap => open = 0,
                Control::Unusual | Control::Invalid => break,
            }
        }
        live |= open;
    }
    live
}

/// A callee is not taken to overwrite the flags. Code that reads them after a call either relies on that, or
/// takes them as a result.
fn flag_effect(program: &Program, instruction: &Instruction) -> Effect {
    let reads = match instruction.control() {
        Control::IndirectJump if instruction.may_dispatch() => 0,
        Control::Call(_) | Control::IndirectCall | Control::IndirectJump => {
            program.crossing_flags.read_by_callee(program, instruction)
        }
        Control::Return => program.crossing_flags.read_by_callers(program, instruction.address()),
        _ => return instruction.effect_on_flags(),
    };
    Effect { reads, ..Effect::default() }
}

/// What the function that `branch` calls, or jumps to, does with the registers in `set`.
///
/// Code that reads a scratch register after a call knows that the callee keeps or sets it. For the register of the
/// result that shows nothing, so a callee that cannot be seen is taken to return a value.
fn callee_effect(program: &Program, search: &mut Search, branch: &Instruction, set: Mask) -> Effect {
    let (abi, mut effect) = (program.abi, Effect::default());
    if branch.control().is_call() {
        effect.reads = abi.all_arguments();
        effect.always_writes = abi.scratch & abi.results;
    }
    if let Callee::Local(callee) = Callee::of(program.binary, branch) {
        // One at a time, since a register that is seldom written can use up the allowance.
        for register in Register::all_in(abi.scratch & set) {
            let fate = search.in_callee(callee, register.mask());
            effect.reads |= fate.may_be_read();
            effect.always_writes &= !fate.returned;
        }
    }
    effect
}
