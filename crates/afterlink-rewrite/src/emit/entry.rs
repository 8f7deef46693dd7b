//! Gives an entry that has no code of its own an address that others may arrive at.

use afterlink_arch::{Control, instructions_at};

use crate::ir::{Block, BlockId, Body, Op, Sequence, Target, Terminator};

/// Puts a `nop` into an entry that has a name, and would otherwise share its address with the next block of `hot`.
/// That keeps the name off the head of a loop, where a uprobe would fire on each round.
pub(crate) fn set_entry_apart(body: &mut Body, hot: &Sequence) {
    let (function, entry) = (body.function, &body.blocks[BlockId::ENTRY]);
    let Terminator::Jump(edge) = entry.exit.terminator else { return };
    let falls_through = hot.blocks.get(1).is_some_and(|&next| edge.target == Target::Block(next));
    let is_named = !function.program.binary.symbols_at(function.address()).is_empty();
    let is_shared =
        || body.blocks.iter().skip(1).any(|it| it.edges().any(|other| other.target == edge.target));
    if entry.size() == 0 && falls_through && is_named && is_shared() {
        // The `nop` stands for the first instruction, which is either removed or the jump.
        let nop = body.node(
            Op::Nop,
            entry.nodes.first().map_or(entry.exit.origin, |it| it.origin),
            body.frame_at_start(0),
        );
        let entry = &mut body.blocks[BlockId::ENTRY];
        match entry.nodes.first_mut() {
            Some(removed) => *removed = nop,
            None => (entry.nodes, entry.exit.origin) = (vec![nop], nop.origin.synthetic()),
        }
    }
}

/// Where control arrives from the original, through a pointer or by an exception, a piece must start in the original's
/// state at that very place. An entry whose work has all been removed would leave that address to a later piece.
pub(super) fn keep_entries_plain(body: &mut Body, sequences: &[Sequence]) {
    if !body.blocks.iter().any(|block| block.size() == 0 && has_removed_work(body, block)) {
        return;
    }
    let (mut ways, mut is_entry) = (body.blocks.side_table(0), body.blocks.side_table(false));
    body.roots().into_iter().for_each(|id| ways[id] += 1);
    body.entry_points.iter().for_each(|entry| is_entry[entry.from_original] = true);
    for pad in body.landing_pads.values() {
        if let &Target::Block(id) = pad {
            is_entry[id] = true;
            // This may be only the jump that brings the pad within reach.
            for next in body.blocks[id].successors() {
                is_entry[next] |= body.blocks[next].origin == body.blocks[id].origin;
            }
        }
    }
    for next in sequences.iter().flat_map(|it| &it.blocks).flat_map(|&id| body.blocks[id].successors()) {
        ways[next] += 1;
    }
    for blocks in sequences.iter().map(|sequence| &sequence.blocks) {
        for (position, &entry) in blocks.iter().enumerate().filter(|it| is_entry[*it.1]) {
            let is_empty = |&&[id, next]: &&[BlockId; 2]| {
                let block = &body.blocks[id];
                block.size() == 0
                    && matches!(block.exit.terminator, Terminator::Jump(it) if it.target == Target::Block(next))
            };
            let shared =
                &blocks[position + 1..][..blocks[position..].array_windows().take_while(is_empty).count()];
            let Some(&first) = shared.last() else { continue };
            let (origin, frame) = (body.blocks[entry].origin, body.blocks[entry].first_frame());
            if shared.iter().all(|&id| ways[id] == 1) {
                body.blocks[first].origin = origin;
            } else {
                let nop = body.node(Op::Nop, origin, frame);
                body.blocks[entry].insert(vec![(0, nop)]);
            }
        }
    }
}

/// Whether the original changes its state in the course of `block`, which has no code.
fn has_removed_work(body: &Body, block: &Block) -> bool {
    block.nodes.iter().filter(|node| matches!(node.op, Op::Removed)).any(|node| {
        let original = instructions_at(body.function.program.binary, node.origin.address.0).next();
        original.is_some_and(|it| {
            !(it.is_nop()
                || it.is_landing_marker()
                || matches!(it.control(), Control::Jump(_) | Control::Call(_) | Control::Return))
        })
    }) || block.successors().any(|next| body.blocks[next].origin.difference.is_some())
}
