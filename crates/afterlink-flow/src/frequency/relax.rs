//! Gauss-Seidel iteration, for chains so tangled that elimination would fill them in.
//!
//! Such chains mix fast, which is when iteration converges fast. State 0 is updated like any other, so
//! the rate does not depend on how seldom the chain returns to it.

use super::wide::Wide;

/// The largest relative change in a sweep at which the values count as settled.
const TOLERANCE: f64 = 1e-13;
/// The share of its old value that a state keeps, which stops periodic chains from oscillating.
const DAMPING: f64 = 0.0625;

pub(super) struct Relaxation {
    /// The caller's number for each state that has transitions, in rising order.
    states: Vec<u32>,
    /// `(state, predecessor, factor)`, sorted by state.
    terms: Vec<(u32, u32, Wide)>,
    values: Vec<Wide>,
}

impl Relaxation {
    /// Takes the transitions `(from, to, chance)` of a strongly connected chain that includes state 0.
    pub(super) fn new(
        state_limit: usize,
        transitions: impl Iterator<Item = (u32, u32, Wide)> + Clone,
    ) -> Self {
        let mut leaving = vec![Wide::ZERO; state_limit];
        transitions.clone().for_each(|(from, _, chance)| leaving[from as usize] += chance);
        let states: Vec<u32> =
            (0..state_limit as u32).filter(|&id| !leaving[id as usize].is_zero()).collect();
        let mut renumbered = vec![0; state_limit];
        states.iter().zip(0..).for_each(|(&state, position)| renumbered[state as usize] = position);
        let term = |(from, to, chance): (u32, u32, Wide)| {
            (renumbered[to as usize], renumbered[from as usize], chance / leaving[to as usize])
        };
        let mut terms: Vec<_> = transitions.map(term).collect();
        terms.sort_unstable_by_key(|&(state, predecessor, _)| (state, predecessor));
        Relaxation { values: vec![Wide::ONE; states.len()], states, terms }
    }

    /// The work of one sweep.
    pub(super) fn size(&self) -> u64 {
        self.terms.len() as u64
    }

    /// Sweeps until the values settle, and says whether they did.
    pub(super) fn run(&mut self, sweeps: u64) -> bool {
        (0..sweeps).any(|_| self.sweep() <= TOLERANCE)
    }

    fn sweep(&mut self) -> f64 {
        let mut change = 0.0_f64;
        for (state, terms) in self.terms.chunk_by(|a, b| a.0 == b.0).enumerate() {
            let old = self.values[state];
            let new: Wide = terms.iter().map(|&(_, from, factor)| self.values[from as usize] * factor).sum();
            change = change.max(((new / old).to_f64() - 1.0).abs());
            self.values[state] = old * Wide::new(DAMPING) + new * Wide::new(1.0 - DAMPING);
        }
        change
    }

    /// Each state with its visits for one visit to state 0.
    pub(super) fn values(&self) -> impl Iterator<Item = (u32, Wide)> {
        self.states.iter().zip(&self.values).map(|(&state, &value)| (state, value / self.values[0]))
    }
}
