//! Chooses the blocks of a function to copy, and drafts them with their counts.

use afterlink_flow::components::Components;

use super::{Tally, Weighted};
use crate::draft::{Draft, Edge, PieceId};
use crate::{Options, Pass};

/// Returns the draft and its pieces in the original's order.
pub(super) fn draft<'f, 'a>(
    weighted: &'f Weighted<'a>,
    options: &Options,
    tally: &mut Tally,
) -> (Draft<'f, 'a>, Vec<PieceId>) {
    let Weighted { function, cfg, flow, .. } = weighted;
    let mut draft = Draft::of_some(function, worth_copying(weighted));
    draft.direct_calls = options.runs(Pass::DirectCalls).then_some(0);
    let pieces = draft.copied_blocks();
    for &block in &pieces {
        let mut edges = [Edge::from(draft.target(block)); 2];
        for (edge, id) in edges.iter_mut().zip(cfg.out_edges(block)) {
            *edge = Edge { target: draft.target(cfg.target(id)), count: flow.edges[id as usize] };
        }
        draft.open_block(block, flow.blocks[block as usize]);
        draft.copy_block(block, edges, Draft::copy_own);
    }
    draft.fill_tables(|draft, _, block| draft.target(block));
    draft.add_plain_doors();
    tally.add(Pass::DirectCalls, draft.direct_calls.unwrap_or(0));
    (draft, pieces)
}

/// The blocks that ran, and the others of any loop that ran. A branch to any other block goes to the original
/// and stays there until the function returns. In a loop that could be for good: an interpreter would leave
/// its copy at the first opcode that training had not seen.
fn worth_copying(Weighted { cfg, flow, .. }: &Weighted) -> Vec<bool> {
    let components = Components::new(cfg);
    let mut ran = vec![false; cfg.block_count()];
    cfg.blocks().for_each(|block| ran[components.of(block) as usize] |= flow.blocks[block as usize] > 0);
    cfg.blocks().map(|block| block == 0 || ran[components.of(block) as usize]).collect()
}
