//! Orders the pieces of one function, and splits them by temperature.

use afterlink_flow::layout::{self, ExtTsp, Jump, Node};

use super::{Changes, Plan};
use crate::Pass;
use crate::assemble::Sequence;
use crate::draft::{Draft, PieceId, Target};

/// Returns the hot and the cold sequence. The entry's piece comes first.
pub(super) fn arrange(plan: &Plan, draft: &Draft) -> Vec<Sequence> {
    let mut pieces = draft.live_pieces();
    let count = |id: PieceId| draft.pieces[id as usize].count;
    let is_cold = |id: PieceId| id != 0 && count(id) == 0 && plan.runs(Pass::Split);
    let mut cold: Vec<PieceId> = pieces.extract_if(.., |&mut id| is_cold(id)).collect();

    if let Some(mut random) = plan.evidence.scrambler(draft.function.address()) {
        random.shuffle(&mut pieces[1..]);
        cold.extend(pieces.drain(random.usize(1..=pieces.len())..).collect::<Vec<_>>());
    } else if plan.runs(Pass::BlockOrder) {
        pieces = order(draft, &pieces);
    }
    vec![Sequence::unaligned(pieces), Sequence::unaligned(cold)]
}

/// Counts the function for each pass that has changed its layout.
pub(super) fn note_changes(draft: &Draft, sequences: &[Sequence], changes: &mut Changes) {
    let origins =
        sequences[0].pieces.iter().map(|&id| &draft.pieces[id as usize]).filter(|it| it.inlined_at.is_none());
    changes[Pass::BlockOrder] =
        (!origins.is_sorted_by_key(|piece| piece.origin.wrapping_sub(draft.function.address()))).into();
    changes[Pass::Split] = (!sequences[1].pieces.is_empty()).into();
}

fn order(draft: &Draft, pieces: &[PieceId]) -> Vec<PieceId> {
    if pieces.len() <= 2 {
        return pieces.to_vec();
    }
    let mut node_of = vec![None; draft.pieces.len()];
    pieces.iter().zip(0..).for_each(|(&id, node)| node_of[id as usize] = Some(node));
    let (mut nodes, mut jumps) = (Vec::with_capacity(pieces.len()), Vec::new());
    for (piece, from) in pieces.iter().map(|&id| &draft.pieces[id as usize]).zip(0..) {
        nodes.push(Node {
            size: piece.code.len() as u32 + 2 * piece.exit.edges().count() as u32,
            count: piece.count,
        });
        jumps.extend(piece.exit.edges().filter_map(|edge| match edge.target {
            Target::Piece(to) => node_of[to as usize].map(|to| Jump { from, to, count: edge.count }),
            _ => None,
        }));
    }
    layout::order_blocks(&nodes, &jumps, &ExtTsp::default())
        .into_iter()
        .map(|node| pieces[node as usize])
        .collect()
}
