//! Orders functions by the calls between them.

use afterlink_elf::InputAddress;
use afterlink_flow::layout::{self, Call, Node};
use rustc_hash::FxHashMap;

use super::Plan;
use crate::Pass;
use crate::counts::Weighted;
use crate::emit::{CopyId, Emitted};
use crate::ids::{Id, IdVec};
use crate::ir::{self, BlockId, Body, Sequence, Target};
use crate::remarks::Remarks;

/// One function's place in the call graph.
pub(crate) struct Caller {
    /// How often it was entered.
    count: u64,
    /// The block, the callee's original address and the count of each call or tail call that ran.
    calls: Vec<(BlockId, InputAddress, u64)>,
}

impl Caller {
    pub fn new(weighted: &Weighted, body: &Body, hot: &Sequence) -> Self {
        let mut calls = Vec::new();
        for &id in &hot.blocks {
            let block = &body.blocks[id];
            let direct = block.nodes.iter().filter_map(ir::Node::target).map(|target| (target, block.count));
            for (target, count) in direct.chain(block.edges().map(|edge| (edge.target, edge.count))) {
                if let Target::Entry(callee) | Target::Resume(callee, _) = target {
                    calls.push((id, callee, count));
                }
            }
        }
        calls.extend(weighted.indirect.iter().filter_map(|it| {
            Some((
                BlockId::copying(weighted.function.block_containing(it.site)?),
                InputAddress(it.target?),
                it.count,
            ))
        }));
        let count = weighted.flow.entries.iter().fold(0u64, |sum, &count| sum.saturating_add(count));
        Self { count, calls }
    }
}

/// The `copies`, in the order in which to place them.
pub(crate) fn rank(
    plan: &Plan,
    copies: &IdVec<CopyId, Emitted>,
    callers: &[Caller],
    all_remarks: &mut [Remarks],
) -> Vec<CopyId> {
    let _phase = tracing::info_span!("order functions").entered();
    let mut ranking: Vec<u32> = (0..copies.len() as u32).collect();
    if let Some(mut random) = plan.counts.scrambler(0) {
        random.shuffle(&mut ranking);
    } else if plan.runs(Pass::FunctionOrder) {
        let entries = copies
            .iter()
            .zip(0..)
            .flat_map(|(copy, index)| copy.entries.iter().map(move |entry| (entry.address, index)));
        let by_address: FxHashMap<InputAddress, u32> = entries.collect();
        let size = |copy: &Emitted| copy.fragments[0].bytes.len() as u32;
        let mut nodes: Vec<Node> = copies
            .iter()
            .zip(callers)
            .map(|(copy, own)| Node { size: size(copy), count: own.count })
            .collect();
        let mut calls = Vec::new();
        for ((copy, own), caller) in copies.iter().zip(callers).zip(0..) {
            calls.extend(own.calls.iter().filter_map(|&(block, callee, count)| {
                Some(Call {
                    caller,
                    callee: *by_address.get(&callee)?,
                    offset: copy.places[block].offset,
                    count,
                })
            }));
        }
        for remarks in all_remarks {
            remarks.changes[Pass::FunctionOrder] = 1;
            for (&callee, count) in remarks
                .inlined
                .iter()
                .filter_map(|(callee, count)| Some((by_address.get(&InputAddress(*callee))?, count)))
            {
                nodes[callee as usize].count = nodes[callee as usize].count.saturating_sub(*count);
            }
        }
        ranking = layout::order_functions(&nodes, &calls);
    }
    if !plan.options.function_order.is_empty() {
        let wishes: FxHashMap<u64, usize> = plan
            .options
            .function_order
            .iter()
            .copied()
            .enumerate()
            .rev()
            .map(|(place, address)| (address, place))
            .collect();
        let place =
            |copy: &Emitted| copy.originals().filter_map(|address| wishes.get(&address.0).copied()).min();
        ranking
            .sort_by_cached_key(|&index| place(&copies[CopyId::new(index as usize)]).unwrap_or(usize::MAX));
    }
    ranking.into_iter().map(|index| CopyId::new(index as usize)).collect()
}
