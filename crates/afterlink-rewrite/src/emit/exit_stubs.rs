//! Gives short conditional branches a way out of their fragment.
//!
//! The long form of such a branch is its opposite, over a jump. That is taken whenever the branch is not, which for an
//! exit is nearly always. So the branch goes to a *stub* at the end of its fragment, which holds the jump.

use afterlink_elf::InputAddress;
use rustc_hash::FxHashMap;

use super::relax;
use crate::ids::Id;
use crate::ir::{Block, BlockId, Body, Exit, FrameState, Op, Origin, Sequence, Target, Terminator};

/// Adds the stubs to `sequences`, whose order must be final.
pub(super) fn add(body: &mut Body, sequences: &mut [Sequence]) {
    let program = body.function.program;
    if !program.abi.has_short_branches {
        return;
    }
    let mut fragments = body.blocks.side_table(usize::MAX);
    for (fragment, sequence) in sequences.iter().enumerate() {
        sequence.blocks.iter().for_each(|&id| fragments[id] = fragment);
    }
    for (fragment, sequence) in sequences.iter_mut().enumerate() {
        let (mut stubs, order) = (Stubs::default(), &sequence.blocks);
        let guards_reach = guards_reach_end(body, order);
        for (position, &id) in order.iter().enumerate() {
            for index in 0..body.blocks[id].nodes.len() {
                let node = body.blocks[id].nodes[index];
                if let Op::Guard(register, limit) = node.op
                    && guards_reach
                {
                    let stub = stubs.leading_to_original(body, id, node.origin.address, node.frame);
                    body.blocks[id].nodes[index] =
                        body.node(Op::NearGuard(register, limit, stub), node.origin, node.frame);
                }
            }
            let mut terminator = body.blocks[id].exit.terminator;
            let Terminator::Branch { taken, fall, .. } = &mut terminator else { continue };
            let next = order.get(position + 1).map(|&next| Target::Block(next));
            let branch = relax::fewest_jumps(program.arch, body.blocks[id].exit.terminator, next)[0];
            let (edge, other) =
                if branch.edge.target == taken.target { (taken, fall) } else { (fall, taken) };
            // The usual way should take one jump, not two.
            if edge.count > other.count {
                continue;
            }
            let stub = match edge.target {
                Target::Block(to) if fragments[to] != fragment => stubs.leading_to_block(body, id, to),
                Target::Original(address) if let Some(source) = body.function.block_at(address.0) => {
                    stubs.leading_to_original(body, id, address, body.frame_at_start(source))
                }
                _ => continue,
            };
            let stub_block = &mut body.blocks[stub];
            stub_block.count = stub_block.count.saturating_add(edge.count);
            stub_block.exit.terminator.edges_mut().for_each(|it| it.count = stub_block.count);
            edge.target = Target::Block(stub);
            body.blocks[id].exit.terminator = terminator;
        }
        sequence.blocks.extend(stubs.order);
    }
}

/// Whether a short branch reaches from the first of `blocks` past the last, however many jumps and stubs they get.
fn guards_reach_end(body: &Body, blocks: &[BlockId]) -> bool {
    let forms = body.function.program.arch.jump_forms(true);
    let size =
        blocks.iter().map(|&id| i64::from(2 * body.blocks[id].size() + 4 * forms[forms.len() - 1].size));
    forms[0].encoding.reach().contains(&size.sum())
}

/// The stubs of one fragment.
#[derive(Default)]
struct Stubs {
    order: Vec<BlockId>,
    to_blocks: FxHashMap<usize, BlockId>,
    to_original: FxHashMap<InputAddress, BlockId>,
}

impl Stubs {
    fn leading_to_block(&mut self, body: &mut Body, user: BlockId, to: BlockId) -> BlockId {
        *self.to_blocks.entry(to.index()).or_insert_with(|| {
            let target = &body.blocks[to];
            let (origin, frame) =
                (target.origin, target.nodes.first().map_or(target.exit.frame, |it| it.frame));
            append(body, &mut self.order, user, origin, frame, Target::Block(to))
        })
    }

    fn leading_to_original(
        &mut self,
        body: &mut Body,
        user: BlockId,
        to: InputAddress,
        frame: FrameState,
    ) -> BlockId {
        let add = || append(body, &mut self.order, user, Origin::at(to.0), frame, Target::Original(to));
        *self.to_original.entry(to).or_insert_with(add)
    }
}

/// Adds a block that stands at `origin`, as `target` does, and only jumps there.
fn append(
    body: &mut Body,
    order: &mut Vec<BlockId>,
    user: BlockId,
    origin: Origin,
    frame: FrameState,
    target: Target,
) -> BlockId {
    let mut stub = Block::new(origin, 0);
    stub.exit = Exit::added_jump(target.into(), origin, frame);
    let stub = body.add_block_after(user, stub);
    order.push(stub);
    stub
}
