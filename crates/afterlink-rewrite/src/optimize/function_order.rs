//! Orders functions by the calls between them.

use afterlink_flow::layout::{self, Call, Node};
use rustc_hash::FxHashMap;

use super::{Tally, Weighted};
use crate::assemble::{Assembled, Sequence};
use crate::draft::{Draft, PieceId, Target};
use crate::{Options, Pass};

/// One function's place in the call graph.
pub(super) struct Caller {
    /// How often it was entered.
    count: u64,
    /// The piece, the callee's original address and the count of each call or tail call that ran.
    calls: Vec<(PieceId, u64, u64)>,
}

impl Caller {
    pub fn new(weighted: &Weighted, draft: &Draft, hot: &Sequence) -> Self {
        let mut calls = Vec::new();
        for &(id, _) in &hot.pieces {
            let piece = &draft.pieces[id as usize];
            let fixups = &draft.fixups[piece.fixups.start as usize..piece.fixups.end as usize];
            let direct = fixups.iter().map(|fixup| (fixup.target, piece.count));
            for (target, count) in direct.chain(piece.exit.edges().map(|edge| (edge.target, edge.count))) {
                if let Target::Entry(callee) = target {
                    calls.push((id, callee, count));
                }
            }
        }
        let indirect = weighted.indirect.iter();
        calls.extend(
            indirect
                .filter_map(|it| Some((weighted.function.block_containing(it.site)?, it.target?, it.count))),
        );
        Self { count: weighted.flow.entries.iter().fold(0, |sum, &count| sum.saturating_add(count)), calls }
    }
}

/// The indices of `copies`, in the order in which to place them.
pub(super) fn rank(
    copies: &[Assembled],
    callers: &[Caller],
    options: &Options,
    tally: &mut Tally,
) -> Vec<u32> {
    if !options.runs(Pass::FunctionOrder) {
        return (0..copies.len() as u32).collect();
    }
    tally.add(Pass::FunctionOrder, copies.len() as u64);
    let by_address: FxHashMap<u64, u32> = copies.iter().map(|copy| copy.address).zip(0..).collect();
    let (mut nodes, mut calls) = (Vec::with_capacity(copies.len()), Vec::new());
    for ((copy, own), caller) in copies.iter().zip(callers).zip(0..) {
        nodes.push(Node { size: copy.fragments[0].bytes.len() as u32, count: own.count });
        calls.extend(own.calls.iter().filter_map(|&(piece, callee, count)| {
            Some(Call {
                caller,
                callee: *by_address.get(&callee)?,
                offset: copy.places[piece as usize].offset,
                count,
            })
        }));
    }
    layout::order_functions(&nodes, &calls)
}
