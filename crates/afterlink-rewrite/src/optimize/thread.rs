//! Jump threading: a branch to a piece with no code goes straight to where that piece leads. A conditional
//! branch to a tail call so becomes a conditional tail call.

use super::Plan;
use crate::Pass;
use crate::draft::{Draft, Exit, Target};

/// Bounds the walk, since empty pieces can form a cycle.
const MAX_HOPS: usize = 8;

/// Returns how many jumps are now passed by.
pub(super) fn thread_jumps(plan: &Plan, draft: &mut Draft) -> u64 {
    let mut threaded = 0;
    for id in (0..draft.pieces.len()).filter(|_| plan.runs(Pass::ThreadJumps)) {
        let mut exit = draft.pieces[id].exit;
        for edge in exit.edges_mut() {
            for _ in 0..MAX_HOPS {
                let Target::Piece(next) = edge.target else { break };
                let piece = &mut draft.pieces[next as usize];
                let (Exit::Jump(onward), true) = (&mut piece.exit, piece.code.is_empty()) else { break };
                edge.target = onward.target;
                onward.count = onward.count.saturating_sub(edge.count);
                piece.count = piece.count.saturating_sub(edge.count);
                threaded += 1;
            }
        }
        draft.pieces[id].exit = exit;
    }
    threaded
}
