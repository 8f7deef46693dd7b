//! Jump threading: a branch to a block with no code goes straight to where that block leads. A conditional
//! branch to a tail call so becomes a conditional tail call.

use super::Plan;
use crate::ir::{Block, Body, Target, Terminator};

/// Bounds the walk, since empty blocks can form a cycle.
const MAX_HOPS: usize = 8;

/// Returns how many jumps are now passed by.
pub(super) fn run(body: &mut Body, plan: &Plan) -> u64 {
    let mut threaded = 0;
    for id in body.blocks.ids() {
        let mut terminator = body.blocks[id].exit.terminator;
        let stays_near =
            plan.program.abi.has_short_branches && matches!(terminator, Terminator::Branch { .. });
        for edge in terminator.edges_mut() {
            for _ in 0..MAX_HOPS {
                let Target::Block(next) = edge.target else { break };
                let block = &mut body.blocks[next];
                if block.nodes.iter().any(|node| node.size > 0) || has_statement(block, plan) {
                    break;
                }
                let Terminator::Jump(onward) = &mut block.exit.terminator else { break };
                // A block that ran and never left stands for a trap, and its count must not go on.
                let is_end = onward.count == 0 && edge.count > 0;
                if is_end || stays_near && !matches!(onward.target, Target::Block(_)) {
                    break;
                }
                edge.target = onward.target;
                onward.count = onward.count.saturating_sub(edge.count);
                block.count = block.count.saturating_sub(edge.count);
                threaded += 1;
            }
        }
        body.blocks[id].exit.terminator = terminator;
    }
    threaded
}

/// Whether a debugger can stop in `block`, as at a `break;` or a tail call. No path may then pass it by.
fn has_statement(block: &Block, plan: &Plan) -> bool {
    let mut origins = block.nodes.iter().map(|node| node.origin).chain([block.exit.origin]);
    origins.any(|origin| !origin.is_synthetic && plan.starts_statement(origin.address))
}
