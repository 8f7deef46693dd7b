//! Which of the original's calls a call of the copy stands for.
//!
//! It is taken to be the first that fits. But a callee that has no events may be inlined at one call and not at the
//! next, and then both fit. Any pairing that leads to a proof is right, so after a failure others are tried.

use super::Prover;
use crate::fault::Problem;
use crate::processor::Processor;

/// The most pairs that are ruled out for one piece.
const MAX_RETRIES: usize = 16;

/// The addresses of a call of the copy and of one of the original.
type Pair = (u64, u64);

#[derive(Default)]
pub(super) struct Pairing {
    /// The pairs that the current path has made.
    pub made: Vec<Pair>,
    ruled_out: Vec<Pair>,
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    fn current_pair(&self) -> Pair {
        (self.path.at, self.path.old.calls.first().map_or(0, |call| call.address))
    }

    /// Whether the copy's current call may stand for the original's outermost pending one.
    pub(super) fn may_pair_calls(&self) -> bool {
        !self.pairing.ruled_out.contains(&self.current_pair())
    }

    pub(super) fn pair_calls(&mut self) {
        self.pairing.made.push(self.current_pair());
    }

    /// Explores `piece` thoroughly. If no pairing proves it, the path is left as the first one leaves it.
    pub(super) fn explore_pairings(&mut self, piece: usize) -> Result<(), Problem> {
        let first = self.explore(piece, true);
        if first.is_ok() || self.pairing.made.is_empty() || self.machine.unknown_base.is_some() {
            return first;
        }
        let mut retries = MAX_RETRIES;
        let is_proved = self.prove_with_later_call(piece, &mut retries);
        self.pairing.ruled_out.clear();
        if is_proved { Ok(()) } else { self.explore_afresh(piece) }
    }

    /// Rules out each pair of the path that has just failed in turn, and more after it as needed.
    fn prove_with_later_call(&mut self, piece: usize, retries: &mut usize) -> bool {
        for pair in std::mem::take(&mut self.pairing.made) {
            let Some(left) = retries.checked_sub(1) else { break };
            *retries = left;
            self.pairing.ruled_out.push(pair);
            if self.explore_afresh(piece).is_ok() {
                return true;
            }
            // The pairs before it have had their turn.
            let made = &mut self.pairing.made;
            made.drain(..made.iter().position(|other| other.0 == pair.0).unwrap_or(made.len()));
            if self.prove_with_later_call(piece, retries) {
                return true;
            }
            self.pairing.ruled_out.pop();
        }
        false
    }

    fn explore_afresh(&mut self, piece: usize) -> Result<(), Problem> {
        self.findings.retract(piece);
        self.exits.iter_mut().for_each(Vec::clear);
        self.explore(piece, true)
    }
}
