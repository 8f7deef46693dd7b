//! Orders functions by the calls between them.

use afterlink_flow::layout::{self, Call, Node};
use rustc_hash::FxHashMap;

use super::{Account, Plan, Weighted};
use crate::Pass;
use crate::assemble::{Assembled, Sequence};
use crate::draft::{Draft, PieceId, Target};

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

        for &id in &hot.pieces {
            let piece = &draft.pieces[id as usize];
            let direct = draft.fixups_of(piece).iter().map(|fixup| (fixup.target, piece.count));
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
        let count = weighted.flow.entries.iter().fold(0u64, |sum, &count| sum.saturating_add(count));
        Self { count, calls }
    }
}

/// The indices of `copies`, in the order in which to place them.
pub(super) fn rank(
    plan: &Plan,
    copies: &[Assembled],
    callers: &[Caller],
    accounts: &mut [Account],
) -> Vec<u32> {
    let _phase = tracing::info_span!("order functions").entered();
    let mut ranking: Vec<u32> = (0..copies.len() as u32).collect();
    if let Some(mut random) = plan.evidence.scrambler(0) {
        random.shuffle(&mut ranking);
    } else if plan.runs(Pass::FunctionOrder) {
        let entries = copies
            .iter()
            .zip(0..)
            .flat_map(|(copy, index)| copy.entries.iter().map(move |entry| (entry.address, index)));
        let by_address: FxHashMap<u64, u32> = entries.collect();
        let size = |copy: &Assembled| copy.fragments[0].bytes.len() as u32;
        let mut nodes: Vec<Node> = copies
            .iter()
            .zip(callers)
            .map(|(copy, own)| Node { size: size(copy), count: own.count })
            .collect();
        let mut calls = Vec::new();
        for ((copy, own), caller) in copies.iter().zip(callers).zip(0..) {
            calls.extend(own.calls.iter().filter_map(|&(piece, callee, count)| {
                Some(Call {
                    caller,
                    callee: *by_address.get(&callee)?,
                    offset: copy.places[piece as usize].offset,
                    count,
                })
            }));
        }
        for account in accounts {
            account.changes[Pass::FunctionOrder] = 1;
            for (&callee, count) in
                account.inlined.iter().filter_map(|(callee, count)| Some((by_address.get(callee)?, count)))
            {
                nodes[callee as usize].count = nodes[callee as usize].count.saturating_sub(*count);
            }
        }
        ranking = layout::order_functions(&nodes, &calls);
    }
    ranking
}
