//! Shortens calls and tail calls. One through a constant pointer becomes direct, which is how Rust calls most
//! functions. One to a linker stub goes through the stub's slot: that is all that the stub does, so lazy binding and
//! interposition work as before.

use afterlink_analysis::Program;
use afterlink_elf::InputAddress;

use super::calls;
use crate::ir::{Body, Edge, Exit, Op, Target, Terminator};

pub(super) fn run(body: &mut Body) -> u64 {
    let (program, mut changes) = (body.function.program, 0);
    for id in body.blocks.ids() {
        for position in 0..body.blocks[id].nodes.len() {
            let node = &body.blocks[id].nodes[position];
            let shorter = match node.op {
                Op::Call(Target::Entry(callee))
                    if !node.origin.is_synthetic && !calls::unwinds_by_link_register(body.function, node) =>
                {
                    stub_slot(program, callee).map(Op::CallThrough)
                }
                _ => calls::indirect_call(node)
                    .and_then(|call| program.constant_callee(call))
                    .map(|it| Op::Call(entry(it))),
            };
            if let Some(op) = shorter {
                body.blocks[id].nodes[position] = body.node(op, node.origin, node.frame);
                changes += 1;
            }
        }

        let (block, exit) = (&body.blocks[id], body.blocks[id].exit);
        let terminator = match exit.terminator {
            Terminator::Jump(Edge { target: Target::Entry(callee), .. })
                if !exit.origin.is_synthetic
                    && program.arch.can_jump_through()
                    && let Some(slot) = stub_slot(program, callee) =>
            {
                let jump = body.node(Op::JumpThrough(slot), exit.origin, exit.frame);
                body.blocks[id].nodes.push(jump);
                Terminator::Leave
            }
            Terminator::Leave
                if let Some(callee) =
                    block.nodes.last().and_then(|jump| program.constant_callee(jump.op.instruction()?)) =>
            {
                let count = block.count;
                body.blocks[id].nodes.pop();
                Terminator::Jump(Edge { target: entry(callee), count })
            }
            _ => continue,
        };
        body.blocks[id].exit = Exit { terminator, ..exit };
        changes += 1;
    }
    changes
}

fn entry(address: u64) -> Target {
    Target::Entry(InputAddress(address))
}

fn stub_slot(program: &Program, callee: InputAddress) -> Option<InputAddress> {
    program.is_stub(callee.0).then(|| program.binary.stub_slot(callee.0))?.map(InputAddress)
}
