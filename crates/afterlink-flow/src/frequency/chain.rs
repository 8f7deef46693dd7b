//! The stationary distribution of a strongly connected Markov chain.
//!
//! States are eliminated one by one, those with few neighbours first: each path through the state
//! becomes a direct transition. Self-loops are dropped and a state's chance of moving on is the sum of
//! its other transitions, so nothing is ever subtracted and no precision cancels.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::relax::Relaxation;
use super::wide::Wide;
use crate::NONE;

/// Up to this many states are eliminated however dense they are.
const ALWAYS_ELIMINATED: usize = 128;
/// Iteration is tried once every state would add more transitions than this.
const CHEAP_FILL: u64 = 16;
/// Elimination adds at most this many transitions beyond those that are cheap.
const FILL_LIMIT: usize = 1 << 22;
/// One attempt at iteration reads at most this many transitions.
const SWEEP_WORK_LIMIT: u64 = 1 << 29;

#[derive(Clone, Copy)]
struct Transition {
    from: u32,
    to: u32,
    next_out: u32,
    next_in: u32,
    chance: Wide,
}

/// The degrees count live neighbours. The lists also hold transitions of eliminated ones.
#[derive(Clone)]
struct State {
    first_out: u32,
    first_in: u32,
    out_degree: u32,
    in_degree: u32,
    eliminated: bool,
}

/// A chain under construction. It keeps its buffers from one use to the next.
#[derive(Default)]
pub(super) struct Chain {
    states: Vec<State>,
    transitions: Vec<Transition>,
    index: FxHashMap<(u32, u32), u32>,
    /// `(state, predecessor, factor)`: the state's value is the sum of the factors times those values.
    terms: Vec<(u32, u32, Wide)>,
    onward: Vec<(u32, Wide)>,
    pending: Vec<u32>,
    values: Vec<Wide>,
}

impl Chain {
    pub(super) fn reset(&mut self, state_count: usize) {
        let blank = State { first_out: NONE, first_in: NONE, out_degree: 0, in_degree: 0, eliminated: false };
        self.states.clear();
        self.states.resize(state_count, blank);
        self.transitions.clear();
        self.transitions.reserve(3 * state_count);
        self.terms.clear();
        // Clearing takes time in proportion to the capacity, which an earlier chain may have made huge.
        self.index.clear();
        self.index.shrink_to(8 * state_count + 64);
        self.index.reserve(2 * state_count);
    }

    /// Adds a positive chance of going from one state to another.
    pub(super) fn add(&mut self, from: u32, to: u32, chance: Wide) {
        if from == to {
            return;
        }
        match self.index.entry((from, to)) {
            Entry::Occupied(slot) => self.transitions[*slot.get() as usize].chance += chance,
            Entry::Vacant(slot) => {
                let id = *slot.insert(self.transitions.len() as u32);
                let next_out = std::mem::replace(&mut self.states[from as usize].first_out, id);
                let next_in = std::mem::replace(&mut self.states[to as usize].first_in, id);
                self.states[from as usize].out_degree += 1;
                self.states[to as usize].in_degree += 1;
                self.transitions.push(Transition { from, to, next_out, next_in, chance });
            }
        }
    }

    /// The visits to each state for one visit to state 0.
    pub(super) fn solve(&mut self) -> &[Wide] {
        self.values.clear();
        self.values.resize(self.states.len(), Wide::ZERO);
        self.values[0] = Wide::ONE;
        let mut live = self.states.len();
        let mut transition_limit = usize::MAX;
        let mut fill = 2;
        while live > 1 {
            live -= self.eliminate_up_to(fill, transition_limit);
            if live > ALWAYS_ELIMINATED && fill >= CHEAP_FILL {
                // Both methods get a growing allowance until one finishes.
                transition_limit = transition_limit.min(self.transitions.len() + FILL_LIMIT);
                let last_chance = self.transitions.len() >= transition_limit;
                if self.iterate(if last_chance { u64::MAX } else { 16 * fill }) || last_chance {
                    break;
                }
                fill *= 2;
            } else {
                transition_limit = usize::MAX;
            }
            fill *= 2;
        }
        for &(state, predecessor, factor) in self.terms.iter().rev() {
            let term = self.values[predecessor as usize] * factor;
            self.values[state as usize] += term;
        }
        &self.values
    }

    /// Eliminates states that have at most `fill` paths through them, and says how many.
    fn eliminate_up_to(&mut self, fill: u64, transition_limit: usize) -> usize {
        let mut count = 0;
        for start in 1..self.states.len() as u32 {
            self.pending.push(start);
            while let Some(id) = self.pending.pop() {
                let state = &self.states[id as usize];
                let cheap = u64::from(state.in_degree) * u64::from(state.out_degree) <= fill;
                if cheap
                    && !state.eliminated
                    && (1..=start).contains(&id)
                    && self.transitions.len() < transition_limit
                {
                    self.eliminate(id);
                    count += 1;
                }
            }
        }
        count
    }

    fn eliminate(&mut self, id: u32) {
        self.states[id as usize].eliminated = true;
        self.onward.clear();
        let mut next = self.states[id as usize].first_out;
        while let Some(&Transition { to, chance, next_out, .. }) = self.transitions.get(next as usize) {
            next = next_out;
            if !self.states[to as usize].eliminated {
                self.states[to as usize].in_degree -= 1;
                self.onward.push((to, chance));
                self.pending.push(to);
            }
        }
        let leaving: Wide = self.onward.iter().map(|&(_, chance)| chance).sum();
        let mut next = self.states[id as usize].first_in;
        while let Some(&Transition { from, chance, next_in, .. }) = self.transitions.get(next as usize) {
            next = next_in;
            if !self.states[from as usize].eliminated {
                self.states[from as usize].out_degree -= 1;
                let factor = chance / leaving;
                self.terms.push((id, from, factor));
                self.pending.push(from);
                for position in 0..self.onward.len() {
                    let (to, chance) = self.onward[position];
                    self.add(from, to, factor * chance);
                }
            }
        }
    }

    /// Tries to solve the live states by iteration. Their values are set unless this fails and
    /// elimination can go on.
    fn iterate(&mut self, sweeps: u64) -> bool {
        let is_live = |state: u32| !self.states[state as usize].eliminated;
        let live = self.transitions.iter().filter(|step| is_live(step.from) && is_live(step.to));
        let mut relaxation =
            Relaxation::new(self.states.len(), live.map(|step| (step.from, step.to, step.chance)));
        let converged = relaxation.run(sweeps.min(SWEEP_WORK_LIMIT / relaxation.size() + 1));
        if converged || sweeps == u64::MAX {
            relaxation.values().for_each(|(state, value)| self.values[state as usize] = value);
        }
        converged
    }
}
