//! Clean-up across the seams that inlining and tail duplication leave.
//!
//! The compiler saw each side alone, so it put arguments and results into the registers that the convention names. Here
//! constants and copies are carried to their uses, branches on constants are decided, and dead code goes. What only a
//! late call needs moves to a stub before that call.

use afterlink_arch::Mask;

use super::Plan;
use super::allocate::{self, Allocated, Region};
use crate::ids::IdVec;
use crate::ir::{Block, BlockId, Body, Target, Terminator};

/// How many blocks may turn out not to fit or not to gain, before the function is left as it is.
const MAX_EXCLUSIONS: usize = 6;
/// For each byte that it adds, the clean-up of a seam must save this many instructions per million.
const HEAT_PER_BYTE: f64 = 0.004;
/// What a block that has a difference is taken to add besides its code.
const BLOCK_OVERHEAD: i64 = 4;

/// Returns how many instructions have gone from the seams.
pub(super) fn run(body: &mut Body, plan: &Plan) -> u64 {
    let live = body.live_blocks();
    let is_seam =
        |block: &Block| block.origin.inlined.is_some() && !block.is_late_call() || !block.tails.is_empty();
    if !live.iter().any(|&id| is_seam(&body.blocks[id])) {
        return 0;
    }
    let mut is_inside = body.blocks.side_table(false);
    for &id in &live {
        is_inside[id] |= is_seam(&body.blocks[id]);
        for next in body.blocks[id].successors() {
            let (from, to) = (&body.blocks[id], &body.blocks[next]);
            is_inside[id] |= to.origin.inlined.is_some() && is_seam(to) && !from.is_late_call();
            is_inside[next] |= from.origin.inlined.is_some() && is_seam(from) && !to.is_late_call();
        }
    }
    for &id in &live {
        is_inside[id] &= body.blocks[id].count > 0 && !body.blocks[id].is_late_call();
    }
    let (mut removed, rare_arguments) = (0, allocate::rare_arguments(body));
    for blocks in groups(body, &live, &is_inside) {
        removed += clean(body, plan, blocks, rare_arguments);
    }
    removed
}

/// The blocks of one seam, each with how many ways lead to it from anywhere.
type Group = Vec<(BlockId, u32)>;

/// Divides the blocks that are `inside` into groups with no edges between them.
fn groups(body: &Body, live: &[BlockId], is_inside: &IdVec<BlockId, bool>) -> Vec<Group> {
    let (mut ways, mut neighbours) = (body.blocks.side_table(0), body.blocks.side_table(Vec::new()));
    body.roots().into_iter().for_each(|id| ways[id] += 1);
    for &id in live {
        for next in body.blocks[id].successors() {
            ways[next] += 1;
            if is_inside[id] && is_inside[next] {
                neighbours[id].push(next);
                neighbours[next].push(id);
            }
        }
    }
    let (mut groups, mut is_open) = (Vec::new(), is_inside.clone());
    for &first in live {
        let (mut group, mut pending) = (Vec::new(), vec![first]);
        while let Some(id) = pending.pop() {
            if std::mem::take(&mut is_open[id]) {
                group.push((id, ways[id]));
                pending.extend(&neighbours[id]);
            }
        }
        group.sort_unstable();
        groups.extend((!group.is_empty()).then_some(group));
    }
    groups
}

fn clean(body: &mut Body, plan: &Plan, mut group: Group, rare_arguments: Mask) -> u64 {
    for _ in 0..MAX_EXCLUSIONS {
        let position = |id| group.binary_search_by_key(&id, |member| member.0).ok();
        let mut outer_ways: Vec<u32> = group.iter().map(|member| member.1).collect();
        for next in group.iter().flat_map(|member| body.blocks[member.0].successors()).filter_map(position) {
            outer_ways[next] = outer_ways[next].saturating_sub(1);
        }
        let starts: Vec<BlockId> =
            group.iter().zip(outer_ways).filter(|it| it.1 > 0).map(|it| it.0.0).collect();
        if starts.is_empty() {
            break;
        }
        let region = Region::new(body, &starts, |id| position(id).is_some(), false, rare_arguments);
        match allocate::run(body, plan, &region) {
            Ok(allocated) => return adopt(body, plan, &region, allocated),
            Err(id) => group.retain(|member| member.0 != id),
        }
    }
    0
}

/// Puts `allocated` in the place of the region's blocks, if that pays. Returns how many instructions go.
fn adopt(body: &mut Body, plan: &Plan, region: &Region, allocated: Vec<Option<Allocated>>) -> u64 {
    let (mut saved, mut growth, mut removed) = (0.0, 0, 0);
    for (&id, new) in region.blocks.iter().zip(&allocated) {
        let (Some(Allocated { block, stubs }), source) = (new, &body.blocks[id]) else { continue };
        let length = |it: &Block| {
            it.instructions() + u32::from(matches!(it.exit.terminator, Terminator::Branch { .. }))
        };
        saved += block.count as f64 * (f64::from(length(source)) - f64::from(length(block)));
        removed += u64::from(length(source).saturating_sub(length(block)));
        let has_new_claims = block.origin.difference.is_some() && source.origin.difference.is_none();
        growth += i64::from(block.size()) - i64::from(source.size())
            + if has_new_claims { BLOCK_OVERHEAD } else { 0 };
        for (edge, stub) in block.edges().zip(stubs).filter_map(|(edge, stub)| Some((edge, stub.as_ref()?))) {
            let falls_through = matches!(edge.target, Target::Block(to) if body.blocks[to].is_late_call());
            saved -= edge.count as f64 * f64::from(stub.instructions() + u32::from(!falls_through));
            growth += i64::from(stub.size()) + 2 * BLOCK_OVERHEAD;
        }
    }
    let pays = plan.is_hot(saved.max(0.0) as u64, HEAT_PER_BYTE * growth as f64);
    if removed == 0 || !pays && plan.counts.scrambler(0).is_none() {
        return 0;
    }
    for (&id, new) in region.blocks.iter().zip(allocated) {
        new.into_iter().for_each(|new| new.place(body, id, |target| target));
    }
    removed
}
