//! Marks the blocks that indirect jumps lead to, in a file that has those fault anywhere else.
//!
//! The copy of a case or a landing pad has its original's marker, but a counter or a jump may have come in front.

use afterlink_elf::InputAddress;

use crate::ir::{Body, Op, Target};

pub(super) fn add(body: &mut Body) {
    let (function, program) = (body.function, body.function.program);
    let Some(marker) = program.arch.landing_marker().filter(|_| program.binary.enforces_landing_markers())
    else {
        return;
    };
    let pads = function.parts.iter().flat_map(|part| part.call_sites()).filter_map(|site| site.landing_pad);
    let mut targets: Vec<Target> = pads.map(|pad| body.landing_pad(InputAddress(pad))).collect();
    targets.extend(body.tables.iter().flat_map(|table| &table.entries));
    for target in targets {
        let Target::Block(id) = target else { continue };
        let block = &body.blocks[id];
        let first = block.nodes.iter().find(|node| node.size > 0);
        if !first.and_then(|node| node.op.instruction()).is_some_and(|it| it.is_landing_marker()) {
            let frame = block.nodes.first().map_or(block.exit.frame, |node| node.frame);
            let node = body.node(Op::Changed(marker), block.origin.synthetic(), frame);
            body.blocks[id].insert(vec![(0, node)]);
        }
    }
}
