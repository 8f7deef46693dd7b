//! Direct calls within a shared library.
//!
//! A library calls its own exported functions through slots, since another file may interpose them. Almost none does.
//! So a hot call tests the slot for the library's own function, and then calls that directly, where it can be inlined.
//! An interposed function, or a slot that lazy binding has yet to fill, fails the test and takes the old way.

use afterlink_arch::{Instruction, instructions_at};

use super::promote_calls::{self, FlagCheck};
use super::{Plan, calls};
use crate::ir::{Body, Node, Op, Target};

/// How often, per million instructions, a call must run to be tested.
const HEAT: f64 = 0.05;

/// Adds the callee and the count of each test to `promoted`.
pub(super) fn run(body: &mut Body, plan: &Plan, promoted: &mut Vec<(u64, u64)>) -> u64 {
    let (function, before) = (body.function, promoted.len());
    let mut flags = FlagCheck::new(function);
    body.expand_nodes(
        |node| own_callee(plan, node).is_some(),
        |body, block, node| {
            let count = body.blocks[block].count;
            if let Some((branch, callee)) = own_callee(plan, &node)
                && plan.is_hot(count, HEAT)
                && is_usual_target(plan, callee, count)
                && calls::is_replaceable(function, &node)
                && !flags.are_live_at(node.origin.address.0)
            {
                promoted.push((callee, count));
                promote_calls::promote(body, block, &node, &branch, &[(callee, count)])
            } else {
                body.blocks[block].nodes.push(node);
                block
            }
        },
    );
    (promoted.len() - before) as u64
}

/// If `node` calls through a slot whose symbol this file defines: the branch that reads the slot, and the definition.
fn own_callee(plan: &Plan, node: &Node) -> Option<(Instruction, u64)> {
    let (program, binary) = (plan.program, plan.program.binary);
    // A synthetic call is what an earlier test left for other targets.
    let branch = match node.op {
        _ if node.origin.is_synthetic || node.origin.inlined.is_some() => return None,
        Op::Call(Target::Entry(stub)) if program.is_stub(stub.0) => {
            binary.stub_slot(stub.0)?;
            instructions_at(binary, stub.0).find(|it| !it.is_landing_marker())?
        }
        _ => *calls::indirect_call(node).filter(|call| program.constant_callee(call).is_none())?,
    };
    let slot = branch.branch_slot()?;
    binary.imported_name(slot)?;
    Some((branch, binary.own_address_in(slot)?))
}

/// Whether the profile agrees that a call which ran `count` times went to `callee`. It did not if that was interposed,
/// or only chooses the real function.
fn is_usual_target(plan: &Plan, callee: u64, count: u64) -> bool {
    let Some(id) = plan.program.function_starting_at(callee) else { return false };
    plan.moves[id] && !plan.program.takes_flags(callee) && plan.counts.calls(id) >= count / 2
}
