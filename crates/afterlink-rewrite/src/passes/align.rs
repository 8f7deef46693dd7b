//! Aligns hot functions, so that a call finds most of a cache line ahead of it.

use super::Plan;
use super::cost::{Estimate, Placed};
use crate::Pass;
use crate::emit::Emitted;
use crate::ir::{Alignment, BlockId, Body, Sequence};

/// How often, per million instructions, a function must be called to be worth the padding.
const HEAT: f64 = 0.1;

/// The alignment that the entry of `body` must have. Programs keep tags in the low bits of function pointers, and C++
/// needs them to be even.
pub(super) fn required(body: &Body) -> Alignment {
    let usual = body.function.program.abi.function_alignment.ilog2();
    let kept = 1 << body.function.address().trailing_zeros().clamp(1, usual);
    Alignment { minimum: if body.is_pointed_to { kept } else { 1 }, ..Alignment::NONE }
}

/// Moves `hot` to the next cache line if it would start in the second half of one.
pub(super) fn run(body: &Body, plan: &Plan, hot: &mut Sequence) -> u64 {
    let (line, is_worthwhile) =
        (plan.program.abi.cache_line as u8, plan.is_hot(body.blocks[BlockId::ENTRY].count, HEAT));
    if is_worthwhile {
        (hot.alignment.boundary, hot.alignment.max_skip) = (line, line / 2 - 1);
    }
    is_worthwhile.into()
}

/// Gives a prominent copy the offset within a cache line that costs least.
pub(crate) fn choose_offset(plan: &Plan, estimate: &Estimate, copy: &mut Emitted) {
    if plan.runs(Pass::Align) && estimate.is_prominent {
        let (line, alignment) = (plan.program.abi.cache_line as u8, &mut copy.fragments[0].alignment);
        let offset = best_offset(plan, estimate, *alignment) as u8;
        (alignment.boundary, alignment.offset, alignment.max_skip) = (line, offset, line - 1);
    }
}

/// The cheapest offset at which the entry is aligned as compilers align one, or the hottest block lies as the compiler
/// had it.
pub(super) fn best_offset(plan: &Plan, estimate: &Estimate, alignment: Alignment) -> u64 {
    let line = plan.program.abi.cache_line;
    let heat = |block: &Placed| block.count * (block.bytes.end - block.bytes.start) as f64;
    let hottest = estimate.blocks.iter().max_by(|a, b| heat(a).total_cmp(&heat(b)));
    let as_compiled = hottest.and_then(|block| Some(block.original?.wrapping_sub(block.bytes.start) % line));
    let aligned = (0..line).step_by(plan.program.abi.function_alignment as usize);
    let offsets = aligned.chain(as_compiled).filter(|offset| offset % u64::from(alignment.minimum) == 0);
    let cost = |offset| estimate.blocks.iter().map(|block| block.cost_at(offset, line)).sum::<f64>();
    offsets.min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(0)
}
