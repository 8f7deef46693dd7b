//! Keeps short, hot loops within one cache line each.
//!
//! A loop that crosses a line takes two fetches a round where it took one. The offset of the copy can serve only one
//! loop, so the others are pushed to the next line by `nop`s in a colder block before them.

use std::ops::Range;

use super::cost::{Estimate, Placed};
use super::{Plan, align};
use crate::counts::Weighted;
use crate::emit;
use crate::ir::{BlockId, Body, Op, Sequence, Target};

/// How often, per million instructions, a loop must go round.
const HEAT: f64 = 200.0;
/// How many rounds must gain from each run through the padding.
const ROUNDS_PER_PADDING: u64 = 16;
/// Each padded loop takes a pass over the function.
const MAX_LOOPS: usize = 16;

/// Consecutive blocks of the hot sequence, of which the last branches to the first.
struct Loop {
    positions: Range<usize>,
    rounds: u64,
}

/// Returns how many loops it moved. `layout` must have its final order.
pub(super) fn run(body: &mut Body, plan: &Plan, weighted: &Weighted, layout: &[Sequence; 2]) -> u64 {
    let (hot, abi) = (&layout[0], plan.program.abi);
    if let Some(mut random) = plan.counts.scrambler(body.function.address().rotate_left(32)) {
        let (id, steps) =
            (hot.blocks[random.usize(..hot.blocks.len())], abi.cache_line / abi.instruction_alignment);
        if random.u8(..4) == 0 && can_hold_padding(body, &body.roots(), id) {
            pad(body, id, random.u64(1..steps) * abi.instruction_alignment);
        }
        return 0;
    }
    if !Estimate::is_prominent(plan, weighted) {
        return 0;
    }
    let mut estimate = Estimate::of(plan, weighted, body, layout);
    let locate = |estimate: &mut Estimate, body: &Body| {
        let (places, size) = emit::measure(body, hot);
        estimate.locate(&places, size);
    };
    locate(&mut estimate, body);
    let (start, line) = (align::best_offset(plan, &estimate, hot.alignment), abi.cache_line);
    let (roots, mut first_free, mut moved) = (body.roots(), 0, 0);
    for Loop { positions, rounds } in short_loops(body, plan, hot, &estimate.blocks) {
        let bytes = span(&estimate.blocks[positions.clone()]);
        let room = line - (start + bytes.start) % line;
        let hosts = hot.blocks[first_free..positions.start].iter().rev().copied();
        let coldest =
            hosts.filter(|&id| can_hold_padding(body, &roots, id)).min_by_key(|&id| body.blocks[id].count);
        if let Some(host) = coldest
            && bytes.end - bytes.start > room
            && body.blocks[host].count <= rounds / ROUNDS_PER_PADDING
        {
            pad(body, host, room);
            locate(&mut estimate, body);
            moved += 1;
        }
        first_free = positions.end;
    }
    moved
}

fn span(blocks: &[Placed]) -> Range<u64> {
    blocks[0].bytes.start..blocks[blocks.len() - 1].bytes.end
}

/// The hottest loops that would fit in a line, in the order of the layout. Those that overlap count as one, if that fits.
fn short_loops(body: &Body, plan: &Plan, hot: &Sequence, placed: &[Placed]) -> Vec<Loop> {
    let mut position_of = body.blocks.side_table(usize::MAX);
    hot.blocks.iter().enumerate().for_each(|(position, &id)| position_of[id] = position);
    let fits = |positions: Range<usize>| {
        let bytes = span(&placed[positions]);
        bytes.end - bytes.start <= plan.program.abi.cache_line
    };
    let mut loops: Vec<Loop> = Vec::new();
    for (last, &id) in hot.blocks.iter().enumerate() {
        for edge in body.blocks[id].edges().filter(|edge| plan.is_hot(edge.count, HEAT)) {
            let Target::Block(head) = edge.target else { continue };
            let first = position_of[head];
            if first > last || !fits(first..last + 1) {
                continue;
            }
            let overlapped = loops.partition_point(|it| it.positions.end <= first);
            let first = loops.get(overlapped).map_or(first, |it| it.positions.start.min(first));
            if fits(first..last + 1) {
                let rounds =
                    loops.drain(overlapped..).fold(edge.count, |sum, it| sum.saturating_add(it.rounds));
                loops.push(Loop { positions: first..last + 1, rounds });
            }
        }
    }
    loops.sort_by_key(|it| std::cmp::Reverse(it.rounds));
    loops.truncate(MAX_LOOPS);
    loops.sort_by_key(|it| it.positions.start);
    loops
}

/// Whether nothing depends on what the block starts with, as a landing marker, a probe or a late call would.
fn can_hold_padding(body: &Body, sorted_roots: &[BlockId], id: BlockId) -> bool {
    let block = &body.blocks[id];
    let is_plain = |op: Op| matches!(op, Op::Original(it) if !(it.is_nop() || it.is_landing_marker() || it.doubles_as_landing_marker()));
    id != BlockId::ENTRY
        && sorted_roots.binary_search(&id).is_err()
        && block.origin.inlined.is_none()
        && block.nodes.first().is_some_and(|node| is_plain(node.op))
}

fn pad(body: &mut Body, id: BlockId, size: u64) {
    let first = body.blocks[id].nodes[0];
    let padding = body.node(Op::Padding(size as u8), first.origin.synthetic(), first.frame);
    body.blocks[id].insert(vec![(0, padding)]);
}
