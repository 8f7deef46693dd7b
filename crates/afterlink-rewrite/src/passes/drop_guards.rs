//! Drops the guard of a private table where the compiler's own bounds check has just been passed.
//!
//! ```text
//! cmp  eax, 11
//! ja   default
//! mov  eax, eax
//! guard rax, 12           goes
//! movsxd rax, [rdx + rax*4]
//! ```

use afterlink_analysis::function::{self, PrivateDispatch};
use afterlink_arch::{Condition, Instruction, Operand, Operation, Register};

use super::Plan;
use crate::counts::Weighted;
use crate::ir::{BlockId, Body, Op, Terminator};

/// How often, per million instructions, a dispatch must run to be worth a table with all its entries.
const HEAT: f64 = 0.5;

/// Expects a body whose blocks are still those of the input.
pub(super) fn run(body: &mut Body, plan: &Plan, weighted: &Weighted) -> u64 {
    let mut dropped = 0;
    for source in body.copied_blocks() {
        let (id, function) = (BlockId::copying(source), body.function);
        if let Terminator::Switch(table) = body.blocks[id].exit.terminator
            && plan.is_hot(body.blocks[id].count, HEAT)
            && let function::Terminator::Dispatch(dispatch) = &function.block(source).terminator
            && let Some(private) = dispatch.private
            && let Some(guard) =
                body.blocks[id].nodes.iter().position(|node| matches!(node.op, Op::Guard(..)))
            && checked_limit(weighted, source, private)
                .is_some_and(|limit| limit < function.tables[private.table as usize].targets.len() as u64)
        {
            body.blocks[id].nodes.remove(guard);
            body.complete_table(table);
            dropped += 1;
        }
    }
    dropped
}

/// The highest index that gets to the dispatch in `block`, if the only way there is a bounds check.
fn checked_limit(
    Weighted { function, cfg, .. }: &Weighted,
    block: function::BlockId,
    dispatch: PrivateDispatch,
) -> Option<u64> {
    let &[edge] = cfg.in_edges(block) else { return None };
    let check = function.block(cfg.source(edge));
    let function::Terminator::Branch { taken, .. } = check.terminator else { return None };
    let [earlier @ .., compare, branch] = function.body(check) else { return None };
    let passes_if = if taken == block { branch.condition()? } else { branch.condition()?.negated() };
    let Operation::Compare(Operand::Register(tested, size), Operand::Constant(limit)) = compare.operation()
    else {
        return None;
    };
    if passes_if != Condition::BelowOrEqual || cfg.entries().contains(&block) {
        return None;
    }
    let later = &function.body(function.block(block))[..dispatch.load.position as usize];
    let is_wide = size == 8 || size == 4 && is_zero_extended(earlier, tested);
    let mut bounded = if is_wide { tested.mask() } else { 0 };
    let mut is_intact = true;
    for instruction in later {
        let writes = instruction.is_plain().then(|| instruction.effect().writes)?;
        let copy = instruction.zero_extension().filter(|&(_, from, bytes)| from == tested && bytes == size);
        bounded = bounded & !writes | copy.filter(|_| is_intact).map_or(0, |(to, ..)| to.mask());
        is_intact &= writes & tested.mask() == 0;
    }
    (bounded & dispatch.load.index.mask() != 0).then_some(limit)
}

/// Whether `instructions` leave the upper half of `register` clear.
fn is_zero_extended(instructions: &[Instruction], register: Register) -> bool {
    let last = instructions.iter().rfind(|it| !it.is_plain() || it.effect().writes & register.mask() != 0);
    last.is_some_and(|it| it.clears_upper_half(register))
}

/// Whether the block `id`, or the one that it is a stub for, reads a table at an index that only the way there bounds.
pub(super) fn relies_on_predecessor(body: &Body, id: BlockId) -> bool {
    let is_unguarded = |id: BlockId| {
        let block = &body.blocks[id];
        matches!(block.exit.terminator, Terminator::Switch(_))
            && !block.nodes.iter().any(|it| matches!(it.op, Op::Guard(..)))
    };
    let is_stub = matches!(body.blocks[id].exit.terminator, Terminator::Jump(_));
    is_unguarded(id) || is_stub && body.blocks[id].successors().any(is_unguarded)
}
