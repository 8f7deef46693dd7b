//! Which flags or registers hold a value that may still be read.

use iced_x86::Mnemonic;

use super::{BlockId, End, Function};
use crate::x86::{self, Control, Effect, Instruction, Mask};

/// How many instructions of other functions are read to see what a jump to them needs.
const LOOK_AHEAD: usize = 96;
/// How many are read to see what a callee overwrites.
const CALLEE_LOOK_AHEAD: usize = 512;

/// The live set at the start of each block.
pub struct Liveness {
    live_in: Vec<Mask>,
}

impl Liveness {
    /// Status flags. By the calling convention, none is live across a call, a return or an indirect tail call.
    pub fn of_flags(function: &Function) -> Self {
        Self::solve(function, x86::STATUS_FLAGS, 0, &flag_effect)
    }

    /// Those of the caller-saved registers in `set` whose whole value may be seen, going by the calling
    /// convention. That is too weak a reason to overwrite one, so this must not pick scratch registers.
    pub(super) fn of_values(function: &Function, set: Mask) -> Self {
        Self::solve(function, set & !x86::CALLEE_SAVED, x86::ARGUMENTS, &|instruction| {
            let mut effect = Effect::on_registers(instruction);
            match Control::of(instruction) {
                control if control.is_call() => {
                    effect.reads |= x86::ARGUMENTS;
                    effect.always_writes =
                        x86::ARGUMENTS | clobbered_by(function, instruction, set & !x86::ARGUMENTS);
                }
                Control::Return => effect.reads |= x86::RESULTS,
                _ => {}
            }
            effect
        })
    }

    /// Those of the registers in `set` that an instruction computes with, other than to jump.
    ///
    /// Compilers push a dead register to align the stack, and leave one in place across a call or a return.
    pub(super) fn of_operands(function: &Function, set: Mask) -> Self {
        Self::solve(function, set, 0, &|instruction| {
            let effect = Effect::on_registers(instruction);
            match Control::of(instruction) {
                control if control.is_call() => Effect { always_writes: !x86::CALLEE_SAVED, ..effect },
                Control::IndirectJump if instruction.op0_register().is_gpr() => Effect::default(),
                // `sbb r, r` and `or r, -1` set a register whatever it held.
                _ => match instruction.mnemonic() {
                    Mnemonic::Push | Mnemonic::Syscall => Effect { reads: 0, ..effect },
                    Mnemonic::Sbb | Mnemonic::Or | Mnemonic::And => {
                        Effect { reads: effect.reads & !effect.always_writes, ..effect }
                    }
                    _ => effect,
                },
            }
        })
    }

    fn solve(
        function: &Function,
        all: Mask,
        at_tail_call: Mask,
        effect: &dyn Fn(&Instruction) -> Effect,
    ) -> Self {
        let summaries = function.blocks.iter().map(|block| {
            let (mut reads, mut writes) = (0, 0);
            for instruction in function.body(block) {
                let effect = effect(instruction);
                reads |= effect.reads & !writes;
                writes |= effect.always_writes;
                if writes & all == all {
                    break;
                }
            }
            let leaving = match block.end {
                End::Outside => live_outside(function, block.address, all, at_tail_call, effect),
                End::Exit if function.body(block).last().map(Control::of) == Some(Control::IndirectJump) => {
                    at_tail_call
                }
                _ => 0,
            };
            ((reads | leaving & !writes) & all, writes)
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
        Self { live_in }
    }

    /// What is live at the start of `block`.
    pub fn at_start(&self, block: BlockId) -> Mask {
        self.live_in[block as usize]
    }

    /// For flags: those that are live before the instruction with index `instruction`, which lies in `block`.
    pub fn before(&self, function: &Function, block: BlockId, instruction: u32) -> Mask {
        let block = function.block(block);
        let at_end = block.successors().fold(0, |live, next| live | self.at_start(next));
        let rest = &function.instructions[instruction as usize..block.instructions.end as usize];
        rest.iter().map(flag_effect).rfold(at_end, |live, effect| live & !effect.always_writes | effect.reads)
    }
}

/// What is live at an address in another function. The jump there need not be a tail call: a cold part that
/// was not joined to its parent can start by reading the flags.
fn live_outside(
    function: &Function,
    address: u64,
    all: Mask,
    at_tail_call: Mask,
    effect: &dyn Fn(&Instruction) -> Effect,
) -> Mask {
    let (mut live, mut budget) = (0, LOOK_AHEAD);
    let mut paths = vec![(address, all)];
    while let Some((address, mut open)) = paths.pop() {
        for instruction in x86::instructions_at(function.program.binary, address) {
            let Some(left) = budget.checked_sub(1).filter(|_| open != 0) else { break };
            let effect = effect(&instruction);
            live |= effect.reads & open;
            (open, budget) = (open & !effect.always_writes, left);
            match Control::of(&instruction) {
                Control::Next | Control::Call(_) | Control::IndirectCall => {}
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

fn flag_effect(instruction: &Instruction) -> Effect {
    let effect = Effect::on_flags(instruction);
    if Control::of(instruction).is_call() {
        Effect { always_writes: x86::STATUS_FLAGS, ..effect }
    } else {
        effect
    }
}

/// Those of `set` that `call` is seen to overwrite on some path. GCC keeps values in the others, if it knows
/// the callee.
fn clobbered_by(function: &Function, call: &Instruction, set: Mask) -> Mask {
    let (mut clobbered, mut budget) = (0, CALLEE_LOOK_AHEAD);
    let mut starts: Vec<u64> = match Control::of(call) {
        Control::Call(callee) => vec![callee],
        _ => return set,
    };
    let mut next = 0;
    while let Some(&start) = starts.get(next) {
        next += 1;
        for instruction in x86::instructions_at(function.program.binary, start).take(budget) {
            let control = Control::of(&instruction);
            clobbered |= Effect::on_registers(&instruction).writes;
            budget -= 1;
            match control {
                _ if clobbered & set == set => return set,
                Control::IndirectCall => return set,
                Control::IndirectJump if x86::branch_slot(&instruction).is_some() => return set,
                Control::Call(to) | Control::Jump(to) | Control::Branch(to) if !starts.contains(&to) => {
                    starts.push(to)
                }
                _ => {}
            }
            if !control.continues() {
                break;
            }
        }
    }
    clobbered & set
}
