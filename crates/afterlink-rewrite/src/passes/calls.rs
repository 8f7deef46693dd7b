//! What the passes that change calls ask of one.

use afterlink_analysis::Function;
use afterlink_analysis::function::Terminator;
use afterlink_arch::{Control, Instruction};

use crate::ir::{Node, Op, Target};

/// The instruction of `node`, if it calls through a register or memory.
pub(super) fn indirect_call(node: &Node) -> Option<&Instruction> {
    node.op.instruction().filter(|it| it.control() == Control::IndirectCall)
}

/// The function that `node` calls on every run.
pub(super) fn known_callee(function: &Function, node: &Node) -> Option<u64> {
    match node.op {
        Op::Call(Target::Entry(callee)) => Some(callee.0),
        _ => function.program.constant_callee(indirect_call(node)?),
    }
}

/// Whether other code may stand in for the call `node`. That needs a CFI row, and an instruction to return to.
pub(super) fn is_replaceable(function: &Function, node: &Node) -> bool {
    let never_returns = |block| {
        let block = function.block(block);
        block.terminator == Terminator::Abort
            && node.origin.following().address.0 == block.address + u64::from(block.size)
    };

    node.frame.rule.is_some()
        && !unwinds_by_link_register(function, node)
        && !function.block_containing(node.origin.address.0).is_some_and(never_returns)
}

/// Whether the CFI at the call `node` reads the register that only the call itself sets, as in some assembly.
pub(super) fn unwinds_by_link_register(function: &Function, node: &Node) -> bool {
    let address = node.origin.address.0;
    let rule = function.part_index(address).and_then(|part| function.parts[part].rule_at(address));
    function.program.abi.link_register != 0 && rule.is_none_or(|it| it.reads_link_register())
}
