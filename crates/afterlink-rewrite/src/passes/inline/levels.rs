//! Orders the functions that may be inlined from the bottom up, so that a caller whose calls vanish can be inlined in
//! its turn.

use afterlink_analysis::FunctionId;
use rustc_hash::FxHashMap;

use super::{HEAT_PER_BYTE, MIN_GROWTH};
use crate::passes::Plan;

/// The templates of one level are made together, and may hold those of lower levels.
pub(in crate::passes) const LEVELS: u8 = 8;
/// Larger functions seldom have a short way through, and would be costly to work on twice.
const MAX_FUNCTION_SIZE: u64 = 16 << 10;

/// The level of each function that is called often enough to be inlined. It is above those of its usual callees.
pub(in crate::passes) fn find(plan: &Plan) -> FxHashMap<FunctionId, u8> {
    let program = plan.program;
    let mut calls = FxHashMap::default();
    for id in program.function_ids().filter(|&id| plan.has_own_copy(id)) {
        let (extent, sharers) = (&program.functions[id], plan.folding.twins(id).iter().chain([&id]));
        let count = sharers.fold(0u64, |sum, &it| sum.saturating_add(plan.counts.calls(it)));
        if extent.size <= MAX_FUNCTION_SIZE
            && plan.is_hot(count, HEAT_PER_BYTE * MIN_GROWTH as f64)
            && !program.may_be_detoured(extent.address)
        {
            calls.insert(id, count);
        }
    }
    let mut edges = Vec::new();
    for (&caller, &count) in &calls {
        let range = &program.regions[program.functions[caller].regions[0] as usize].range;
        let rest = &program.branches[program.branches.partition_point(|it| it.site < range.start)..];
        for branch in rest.iter().take_while(|it| it.site < range.end).filter(|it| it.is_call) {
            let callee = program.function_starting_at(branch.target).map(|it| plan.folding.keeper(it));
            // A callee that is called much more rarely is not on the caller's fast path.
            let is_usual = |callee: &FunctionId| {
                *callee != caller && calls.get(callee).is_some_and(|&it| it >= count / 4)
            };
            edges.extend(callee.filter(is_usual).map(|callee| (caller, callee)));
        }
    }
    // Each round settles one more level. Functions in a cycle end up together at the top.
    let mut levels: FxHashMap<FunctionId, u8> = calls.keys().map(|&id| (id, 0)).collect();
    for level in 1..LEVELS {
        edges.retain(|edge| levels[&edge.1] == level - 1);
        levels.extend(edges.iter().map(|edge| (edge.0, level)));
    }
    levels
}
