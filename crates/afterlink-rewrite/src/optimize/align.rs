//! Aligns hot functions, so that a call finds most of a cache line ahead of it.

use super::{Changes, Plan};
use crate::Pass;
use crate::assemble::{Alignment, CACHE_LINE};
use crate::draft::Draft;

/// A function that would start in the second half of a line moves to the next.
const MAX_SKIP: u8 = CACHE_LINE as u8 / 2 - 1;
/// How often, per million instructions, a function must be called to be worth the padding.
const HEAT: f64 = 0.1;
/// Compilers align functions to at most 2 to this power by default.
const USUAL_ALIGNMENT: u32 = 4;

/// The alignment of the fragment that starts with the entry of `draft`.
pub(super) fn entry_alignment(plan: &Plan, draft: &Draft, changes: &mut Changes) -> Alignment {
    let mut alignment = Alignment::NONE;
    if plan.runs(Pass::Align) && plan.is_hot(draft.pieces[0].count, HEAT) {
        (alignment.boundary, alignment.max_skip) = (CACHE_LINE as u8, MAX_SKIP);
        changes[Pass::Align] = 1;
    }
    // Programs keep tags in the low bits of function pointers, and C++ needs them to be even.
    if draft.is_pointed_to {
        alignment.minimum = 1 << draft.function.address().trailing_zeros().clamp(1, USUAL_ALIGNMENT);
    }
    alignment
}
