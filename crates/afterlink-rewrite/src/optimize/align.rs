//! Aligns hot code, so that a taken branch finds most of a fetch block ahead of it.

use super::Plan;
use crate::Pass;
use crate::assemble::{Alignment, Sequence};
use crate::draft::{Draft, Target};
use crate::knob;

const CACHE_LINE: u8 = 64;

pub(super) fn align(plan: &Plan, draft: &Draft, hot: &mut Sequence) {
    if plan.runs(Pass::Align) {
        let mut arrivals = vec![(0u64, 0u64); draft.pieces.len()];
        for (position, &(id, _)) in hot.pieces.iter().enumerate() {
            for edge in draft.pieces[id as usize].exit.edges() {
                if let Target::Piece(to) = edge.target
                    && hot.pieces.get(position + 1).is_some_and(|next| next.0 == to)
                {
                    arrivals[to as usize] = (edge.count, 1);
                }
            }
        }
        for (position, (id, alignment)) in hot.pieces.iter_mut().enumerate() {
            let (count, fallen) = (draft.pieces[*id as usize].count, arrivals[*id as usize].0);
            let max_skip = if position == 0 {
                if plan.is_hot(count, knob("FN_PPM", 0.0)) { knob("FN_SKIP", 31.0) } else { 0.0 }
            } else if plan.is_hot(count.saturating_sub(fallen), knob("BLK_PPM", 1e9))
                && fallen as f64 <= count as f64 * knob("BLK_FALL", 0.2)
            {
                knob("BLK_SKIP", 24.0)
            } else {
                0.0
            } as u8;
            if max_skip > 0 {
                *alignment = Alignment { boundary: CACHE_LINE, max_skip, minimum: 1 };
                plan.note(Pass::Align, 1);
            }
        }
    }
    // Programs keep tags in the low bits of function pointers, and C++ needs them to be even.
    if draft.is_pointed_to {
        hot.pieces[0].1.minimum = 1 << draft.function.address().trailing_zeros().clamp(1, 4);
    }
}
