//! The extended travelling salesman (ext-TSP) score of a block order.

use super::{Jump, Node};

/// How much a jump is worth for each time it is taken, by direction and distance.
///
/// Distance runs from the end of the source to the start of the target. A jump's worth falls linearly
/// from its weight to 0 at its distance limit. Weights must not be negative.
#[derive(Clone, Debug, PartialEq)]
pub struct ExtTsp {
    /// The weight of a fall-through from a block that has several jumps.
    pub conditional_fall_through: f64,
    /// The weight of a fall-through from a block that has one jump, which then needs no instruction.
    pub unconditional_fall_through: f64,
    /// The weight of a forward jump.
    pub forward: f64,
    /// The weight of a backward jump.
    pub backward: f64,
    /// The distance limit of a forward jump, in bytes.
    pub forward_distance: u32,
    /// The distance limit of a backward jump, in bytes.
    pub backward_distance: u32,
}

impl Default for ExtTsp {
    fn default() -> Self {
        ExtTsp {
            conditional_fall_through: 1.0,
            unconditional_fall_through: 1.05,
            forward: 0.1,
            backward: 0.1,
            forward_distance: 1024,
            backward_distance: 640,
        }
    }
}

impl ExtTsp {
    /// The total worth of the jumps when the blocks lie in the given order.
    ///
    /// Sizes count as at least 1. Jumps from or to a block that the order leaves out are worth nothing.
    pub fn score(&self, nodes: &[Node], jumps: &[Jump], order: &[u32]) -> f64 {
        let mut spans = vec![None; nodes.len()];
        let mut end = 0;
        for &block in order.iter().filter(|&&block| (block as usize) < nodes.len()) {
            let start = end;
            end += nodes[block as usize].bytes();
            spans[block as usize] = Some((start, end));
        }
        let jumps = jumps.iter().filter(|jump| jump.fits(nodes));
        let mut out_degrees = vec![0; nodes.len()];
        jumps.clone().for_each(|jump| out_degrees[jump.from as usize] += 1);
        let scorer = Scorer::new(self);
        let worth = |jump: &Jump| {
            let gap = spans[jump.to as usize]?.0 - spans[jump.from as usize]?.1;
            Some(jump.count as f64 * scorer.worth(gap, self.fall_through(out_degrees[jump.from as usize])))
        };
        jumps.filter_map(worth).sum()
    }

    /// The weight of a fall-through from a block with this many jumps.
    pub(super) fn fall_through(&self, out_degree: u32) -> f64 {
        if out_degree > 1 { self.conditional_fall_through } else { self.unconditional_fall_through }
    }
}

/// The model with its divisions done.
pub(super) struct Scorer {
    /// The weight and its change for each byte of gap, forwards and then backwards.
    lines: [(f64, f64); 2],
}

impl Scorer {
    pub(super) fn new(model: &ExtTsp) -> Scorer {
        let slope = |weight: f64, distance: u32| weight / f64::from(distance.max(1));
        let forward = (model.forward, -slope(model.forward, model.forward_distance));
        Scorer { lines: [forward, (model.backward, slope(model.backward, model.backward_distance))] }
    }

    /// The change in worth for each byte of gap, if it is the same all the way out to this one, or else 0.
    #[inline]
    pub(super) fn slope_up_to(&self, gap: i64) -> f64 {
        let (weight, slope) = self.lines[usize::from(gap < 0)];
        if weight + slope * gap as f64 >= 0.0 { slope } else { 0.0 }
    }

    /// The worth of taking a jump once, whose target starts `gap` bytes after its source ends.
    #[inline]
    pub(super) fn worth(&self, gap: i64, fall_through: f64) -> f64 {
        let (weight, slope) = self.lines[usize::from(gap < 0)];
        let worth = weight + slope * gap as f64;
        if gap == 0 {
            fall_through
        } else if worth > 0.0 {
            worth
        } else {
            0.0
        }
    }
}
