//! Decides whether sampled counts are good enough to lay a program out by.
//!
//! Moving code has a price: a jump at each old entry, and a far branch wherever the counts are wrong. What
//! there is to gain depends on how badly the code is ordered now, and how much of it we get depends on how
//! much of the run the evidence covers.

use std::iter::Sum;

use afterlink_analysis::Function;
use afterlink_analysis::function::Terminator;
use afterlink_flow::{Cfg, Flow};

use super::Source;

/// The largest share of a run that the evidence may have missed.
const MAX_UNSEEN: f64 = 0.3;
/// Against a compiler that had a profile, only nearly complete paths do better.
const MAX_UNSEEN_IF_WELL_ORDERED: f64 = 0.005;
/// The share of forward branches that are mostly taken is near 0.1 in code that was compiled with a
/// profile, and from 0.25 to 0.45 in other code.
const WELL_ORDERED: f64 = 0.18;
/// Fewer forward branches than this do not tell the two apart.
const ENOUGH_SITES: usize = 100;

/// Totals over some functions.
#[derive(Clone, Copy, Default)]
pub struct SampleQuality {
    observations: f64,
    /// Blocks or edges that were observed exactly once.
    seen_once: f64,
    /// The number of forward branches that ran.
    sites: usize,
    /// Their weight, and that of those that are mostly taken.
    branches: f64,
    misordered: f64,
}

impl SampleQuality {
    /// `observations` has one count for each block or for each edge.
    pub fn of(function: &Function, cfg: &Cfg, flow: &Flow, observations: &[u64]) -> Self {
        let mut quality = Self {
            observations: observations.iter().map(|&count| count as f64).sum(),
            seen_once: observations.iter().filter(|&&count| count == 1).count() as f64,
            ..Self::default()
        };
        for block in cfg.blocks() {
            if matches!(function.block(block).terminator, Terminator::Branch { taken, .. } if taken > block) {
                let count = flow.blocks[block as usize];
                // The root keeps one hot loop from speaking for the program.
                let weight = (count as f64).sqrt();
                quality.sites += usize::from(count > 0);
                quality.branches += weight;
                if flow.edges[cfg.out_edges(block).start as usize] > count / 2 {
                    quality.misordered += weight;
                }
            }
        }
        quality
    }

    /// Whether a layout by these counts is likely to be faster than the present one.
    pub fn pays(&self, source: Source) -> bool {
        // By Good and Turing, this is also the share of the run that went where nothing was observed.
        let unseen = self.seen_once / self.observations.max(1.0);
        let is_well_ordered = self.sites >= ENOUGH_SITES && self.misordered < WELL_ORDERED * self.branches;
        match source {
            _ if !is_well_ordered => unseen <= MAX_UNSEEN,
            Source::Paths => unseen <= MAX_UNSEEN_IF_WELL_ORDERED,
            Source::Samples => false,
        }
    }
}

impl Sum for SampleQuality {
    fn sum<I: Iterator<Item = Self>>(qualities: I) -> Self {
        qualities.fold(Self::default(), |sum, quality| Self {
            observations: sum.observations + quality.observations,
            seen_once: sum.seen_once + quality.seen_once,
            sites: sum.sites + quality.sites,
            branches: sum.branches + quality.branches,
            misordered: sum.misordered + quality.misordered,
        })
    }
}
