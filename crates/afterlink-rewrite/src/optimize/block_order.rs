//! Orders the pieces of one function, splits them by temperature and aligns them.

use afterlink_flow::layout::{self, ExtTsp, Jump, Node};

use super::Tally;
use crate::assemble::{Alignment, Sequence};
use crate::draft::{Draft, PieceId, Target};
use crate::{Options, Pass};

/// Returns the hot and the cold sequence. The first of `pieces` stays first.
pub(super) fn arrange(
    draft: &Draft,
    pieces: Vec<PieceId>,
    options: &Options,
    tally: &mut Tally,
) -> Vec<Sequence> {
    let first = pieces[0];
    let (mut hot, mut cold): (Vec<_>, Vec<_>) =
        pieces.into_iter().partition(|&id| id == first || draft.pieces[id as usize].count > 0);
    if options.runs(Pass::BlockOrder) {
        let ordered = order(draft, &hot);
        tally.add(Pass::BlockOrder, (ordered != hot).into());
        hot = ordered;
    }
    if !options.runs(Pass::Split) {
        hot.append(&mut cold);
    }
    tally.add(Pass::Split, (!cold.is_empty()).into());
    let mut hot = Sequence::unaligned(hot, "");
    if options.runs(Pass::Align) {
        hot.pieces[0].1 = Alignment { boundary: 64, max_skip: 31 };
        tally.add(Pass::Align, 1);
    }
    vec![hot, Sequence::unaligned(cold, ".cold")]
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
