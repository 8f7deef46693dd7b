//! Orders the blocks of one function, and splits them by temperature.

use afterlink_flow::layout::{self, ExtTsp, Jump, Node};

use super::Plan;
use crate::Pass;
use crate::ir::{BlockId, Body, Sequence, Target};

/// Returns the hot and the cold sequence. The entry's block comes first.
pub(super) fn arrange(body: &Body, plan: &Plan) -> [Sequence; 2] {
    let (mut hot, mut cold) = (body.live_blocks(), Vec::new());
    if plan.runs(Pass::Split) {
        cold.extend(hot.extract_if(.., |&mut id| id != BlockId::ENTRY && body.blocks[id].count == 0));
    }
    if let Some(mut random) = plan.counts.scrambler(body.function.address()) {
        random.shuffle(&mut hot[1..]);
        cold.extend(hot.split_off(random.usize(1..=hot.len())));
    } else if plan.runs(Pass::BlockOrder) {
        hot = order(body, &hot);
    }
    [hot, cold].map(Sequence::unaligned)
}

/// Whether the function's own blocks in `sequence` are in another order than in the input.
pub(super) fn is_reordered(body: &Body, sequence: &Sequence) -> bool {
    let origins = sequence.blocks.iter().map(|&id| body.blocks[id].origin).filter(|it| it.inlined.is_none());
    !origins.is_sorted_by_key(|origin| origin.address.0.wrapping_sub(body.function.address()))
}

fn order(body: &Body, blocks: &[BlockId]) -> Vec<BlockId> {
    if blocks.len() <= 2 {
        return blocks.to_vec();
    }
    let mut node_of = body.blocks.side_table(None);
    for (&id, node) in blocks.iter().zip(0..) {
        node_of[id] = Some(node);
    }
    let (mut nodes, mut jumps) = (Vec::with_capacity(blocks.len()), Vec::new());
    for (block, from) in blocks.iter().map(|&id| &body.blocks[id]).zip(0..) {
        nodes.push(Node {
            size: block.size() + body.short_jump_size() * block.edges().count() as u32,
            count: block.count,
        });
        jumps.extend(block.edges().filter_map(|edge| match edge.target {
            Target::Block(to) => node_of[to].map(|to| Jump { from, to, count: edge.count }),
            _ => None,
        }));
    }
    let order = layout::order_blocks(&nodes, &jumps, &ExtTsp::default());
    order.into_iter().map(|node| blocks[node as usize]).collect()
}
