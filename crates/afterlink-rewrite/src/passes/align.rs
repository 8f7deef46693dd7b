//! Aligns hot functions, so that a call finds most of a cache line ahead of it.

use super::Plan;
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
