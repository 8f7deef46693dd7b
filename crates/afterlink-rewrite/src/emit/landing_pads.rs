//! Brings landing pads within reach of the exception tables of copies.
//!
//! A table names a pad by an unsigned offset from the start of its frame, and zero means none. Its header can give
//! another base, but the runtimes of D and Crystal cannot read that. So a pad that lies in the original, or not after
//! all the code that it serves, gets a jump at the end of the copy's last fragment, which has the highest address.

use std::collections::BTreeMap;

use crate::ir::{Block, Body, Exit, FrameState, Origin, Sequence, Target};

/// Adds the jumps to the last of `sequences`, whose order must be final.
pub(super) fn bring_pads_within_reach(body: &mut Body, sequences: &mut [Sequence]) {
    let function = body.function;
    if function.parts.iter().all(|part| part.exceptions.is_none()) {
        return;
    }
    let has_relative_pads = |frame: &FrameState| {
        function.parts[frame.part as usize].exceptions.as_ref().is_some_and(|it| it.format.pad_base.is_none())
    };
    let (mut positions, mut last_users) = (body.blocks.side_table(0), BTreeMap::new());
    for (position, &id) in sequences.iter().flat_map(|sequence| &sequence.blocks).enumerate() {
        positions[id] = position;
        let block = &body.blocks[id];
        let frames =
            block.nodes.iter().filter(|node| node.size > 0).map(|node| node.frame).chain([block.exit.frame]);
        for pad in frames.filter(has_relative_pads).filter_map(|frame| body.original_pad(frame)) {
            last_users.insert(pad, (position, id));
        }
    }
    for (pad, (position, user)) in last_users {
        let target = body.landing_pad(pad);
        if matches!(target, Target::Block(id) if positions[id] > position) {
            continue;
        }
        let (Some(source), Some(sequence)) = (function.block_at(pad.0), sequences.last_mut()) else {
            continue;
        };
        let mut jump = Block::new(Origin::at(pad.0), 0);
        jump.exit = Exit::added_jump(
            target.into(),
            jump.origin,
            FrameState { call_site: None, ..body.frame_at_start(source) },
        );
        let jump = body.add_block_after(user, jump);
        body.landing_pads.insert(pad, Target::Block(jump));
        sequence.blocks.push(jump);
    }
}
