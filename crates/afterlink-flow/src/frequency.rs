//! How often each block runs, given how likely each edge is.
//!
//! The frequencies solve `f(v) = entered(v) + Σ f(u) · p(u → v)`. Strongly connected components are taken
//! in topological order, so what flows into each is known before it is solved. That makes irreducible
//! loops as exact as natural ones.
//!
//! ```
//! use afterlink_flow::{Cfg, frequency::block_frequencies};
//!
//! // A cycle of two blocks is entered 2:1 at either, and each block leaves it half of the time.
//! let cfg = Cfg::from_lists(&[0], &[vec![1, 2], vec![2, 3], vec![1, 3], vec![]]);
//! let frequencies = block_frequencies(&cfg, &[2.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
//! assert!((frequencies[1] - 10.0 / 9.0).abs() < 1e-12);
//! assert!((frequencies[2] - 8.0 / 9.0).abs() < 1e-12);
//! ```

mod chain;
mod relax;
mod wide;

use crate::Cfg;
use crate::components::Components;
use chain::Chain;
use wide::Wide;

/// The blocks at which a loop with no way out is entered run this often in all, for each arrival.
pub const ENDLESS_LOOP_SCALE: f64 = 4096.0;

/// The expected number of executions of each block when the first entry is entered once.
///
/// An edge's probability is its share of the weights of its source's edges. A weight that is missing,
/// negative or NaN counts as 0. An edge of weight 0 is never taken, unless all of its source's edges
/// weigh 0, which makes them even. Results are finite: they saturate at `f64::MAX`.
pub fn block_frequencies(cfg: &Cfg, edge_weights: &[f64]) -> Vec<f64> {
    block_frequencies_from(cfg, edge_weights, &[1.0])
}

/// Like [`block_frequencies`], with each of [`Cfg::entries`] entered as often as its share says.
///
/// Shares are used as they are, not scaled to a sum of 1. A missing share counts as 0.
pub fn block_frequencies_from(cfg: &Cfg, edge_weights: &[f64], entry_shares: &[f64]) -> Vec<f64> {
    let chances = chances(cfg, edge_weights);
    let components = Components::over_edges(cfg, |edge| !chances[edge as usize].is_zero());
    // Holds a block's inflow from earlier components until its own is solved.
    let mut values = vec![Wide::ZERO; cfg.block_count()];
    for (&entry, &share) in cfg.entries().iter().zip(entry_shares) {
        values[entry as usize] += Wide::new(share);
    }
    let mut cycles = Cycles {
        cfg,
        chances: &chances,
        components: &components,
        chain: Chain::default(),
        states: Vec::new(),
    };
    for component in 0..components.count() as u32 {
        if components.is_cyclic(component) {
            cycles.solve(component, &mut values);
        }
        for &block in components.members(component) {
            let value = values[block as usize];
            for (&target, &chance) in cfg.successors(block).iter().zip(&chances[cfg.out_span(block)]) {
                if components.of(target) != component {
                    values[target as usize] += value * chance;
                }
            }
        }
    }
    values.iter().map(|value| value.to_f64()).collect()
}

/// The probability of each edge, with weights read as [`block_frequencies`] reads them.
pub fn edge_probabilities(cfg: &Cfg, edge_weights: &[f64]) -> Vec<f64> {
    chances(cfg, edge_weights).iter().map(|chance| chance.to_f64()).collect()
}

fn chances(cfg: &Cfg, edge_weights: &[f64]) -> Vec<Wide> {
    let weight = |edge: u32| Wide::new(edge_weights.get(edge as usize).copied().unwrap_or(0.0));
    let mut chances: Vec<Wide> = cfg.edges().map(weight).collect();
    for block in cfg.blocks() {
        let chances = &mut chances[cfg.out_span(block)];
        let total: Wide = chances.iter().copied().sum();
        if total.is_zero() {
            chances.fill(Wide::new(1.0 / chances.len() as f64));
        } else {
            chances.iter_mut().for_each(|chance| *chance = *chance / total);
        }
    }
    chances
}

/// Turns cyclic components into closed Markov chains.
struct Cycles<'a> {
    cfg: &'a Cfg,
    chances: &'a [Wide],
    components: &'a Components,
    chain: Chain,
    /// Each block's state in its component's chain.
    states: Vec<u32>,
}

impl Cycles<'_> {
    /// Replaces the inflows of the component's blocks with their frequencies.
    fn solve(&mut self, component: u32, values: &mut [Wide]) {
        let members = self.components.members(component);
        let inflow: Wide = members.iter().map(|&block| values[block as usize]).sum();
        if inflow.is_zero() {
            return;
        }
        // If the component has a way out, state 0 is the rest of the graph, and each visit is one arrival.
        let endless = self.components.is_terminal(component);
        let first_state = usize::from(!endless);
        self.states.resize(self.cfg.block_count(), 0);
        members
            .iter()
            .zip(first_state as u32..)
            .for_each(|(&block, state)| self.states[block as usize] = state);
        self.chain.reset(first_state + members.len());
        for &block in members {
            let state = self.states[block as usize];
            if !endless && !values[block as usize].is_zero() {
                self.chain.add(0, state, values[block as usize] / inflow);
            }
            for edge in self.cfg.out_edges(block).filter(|&edge| !self.chances[edge as usize].is_zero()) {
                let target = self.cfg.target(edge);
                let to =
                    if self.components.of(target) == component { self.states[target as usize] } else { 0 };
                self.chain.add(state, to, self.chances[edge as usize]);
            }
        }
        let visits = members.iter().zip(&self.chain.solve()[first_state..]);
        let mut scale = inflow;
        if endless {
            let headers = visits.clone().filter(|&(&block, _)| !values[block as usize].is_zero());
            scale = scale * Wide::new(ENDLESS_LOOP_SCALE) / headers.map(|(_, &visits)| visits).sum();
        }
        visits.for_each(|(&block, &visits)| values[block as usize] = visits * scale);
    }
}
