//! Keeps a function's name off the head of a loop, where a uprobe would fire on each round.

use crate::ir::{BlockId, Body, Op, Sequence, Target, Terminator};

/// Puts a `nop` into an entry that has a name, and would otherwise share its address with the next block of `hot`.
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
