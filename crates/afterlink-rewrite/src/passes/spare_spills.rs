//! Tests for a callee without spilling.
//!
//! In position-independent code the callee's address must be put in a register, and none is known to be free at a call.
//! But most calls have an argument that was just copied from another register or set to a constant. The test borrows
//! that register, and the argument is set again:
//!
//! ```text
//! mov rdi, rbx                 becomes    lea rdi, [f]
//! compare (call [rax]), f                 cmp [rax], rdi
//!                                         mov rdi, rbx
//! ```
//!
//! This looks only at one block's own instructions and leaves the same state, so it runs after all other passes.

use afterlink_arch::{Instruction, Mask, Operand, Operation, Register};

use super::Plan;
use crate::ir::{BlockId, Body, Node, Op, Target};

pub(super) fn run(body: &mut Body, plan: &Plan) {
    if !plan.program.binary.fixed_address {
        for id in body.blocks.ids() {
            respell(body, plan, id);
        }
    }
}

fn respell(body: &mut Body, plan: &Plan, id: BlockId) -> Option<()> {
    let (&test, before) = body.blocks[id].nodes.split_last()?;
    let Op::CompareCallee(branch, callee) = test.op else { return None };
    let operand = branch.memory().map_or(branch.effect().reads, |memory| memory.registers());
    let (position, register, setter) = repeatable(before, operand | plan.program.abi.callee_saved)?;
    let comparison = branch.compared_with(register)?;
    // With nothing in between, the first setting serves no one.
    let first = &before[position];
    let is_needless = before[position + 1..].iter().all(|node| node.size == 0) && !plan.options.is_debuggable;
    let first = if is_needless { first.removed() } else { *first };

    let again = test.origin.synthetic();
    let steps = [
        body.node(Op::LoadAddress(register, Target::Pointer(callee)), test.origin, test.frame),
        body.node(Op::Changed(comparison), again, test.frame),
        body.node(Op::Changed(setter), again, test.frame),
    ];
    let nodes = &mut body.blocks[id].nodes;
    nodes[position] = first;
    nodes.pop();
    nodes.extend(steps);
    Some(())
}

/// The last of `nodes` that would set its register to the same value if it ran again after them, with its position and
/// that register, which must not be `reserved`.
fn repeatable(nodes: &[Node], reserved: Mask) -> Option<(usize, Register, Instruction)> {
    let mut written = 0;
    for (position, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.size > 0) {
        let instruction = node.op.instruction().filter(|it| it.is_plain())?;
        let effect = instruction.effect();
        if let Operation::Move(Operand::Register(register, 4..), Operand::Register(..) | Operand::Constant(_))
        | Operation::LoadAddress(register) = instruction.operation()
            && register.mask() & (reserved | written | effect.reads) == 0
            && effect.reads & written == 0
            && instruction.effect_on_flags().writes == 0
        {
            return Some((position, register, *instruction));
        }
        written |= effect.writes;
    }
    None
}
