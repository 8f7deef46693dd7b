//! How far inference had to move a profile's counts from what was measured.

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::Cfg;
use afterlink_flow::infer::{Observed, Weight};
use afterlink_profile::attach::Counts;
use afterlink_profile::samples::{Events, RawCounts};
use afterlink_profile::{Profile, carried_measurements};
use rustc_hash::FxHashMap;

/// What a profile's counts were made from.
pub enum Measurements {
    /// Counters of this build, which the profile holds as they were.
    Counters,
    /// Counters of another build.
    Earlier(Profile),
    /// Samples or branch records, in the program's addresses.
    Events(Events),
    /// Finished estimates, files of mixed kinds, or samples of other code.
    Unavailable,
}

/// The measurements, ready to be held against counts.
pub(crate) enum Gauge {
    Counters,
    /// By the index of each function that has a partner in the other build.
    Earlier(FxHashMap<FunctionId, Observed>),
    Events(RawCounts),
    None,
}

/// The measured and the inferred amount at each place where there are both, and not both are zero.
pub(crate) type Pairs = Vec<[f64; 2]>;

impl Gauge {
    pub fn new(measurements: Measurements, program: &Program) -> Self {
        match measurements {
            Measurements::Counters => Self::Counters,
            Measurements::Earlier(counters) => Self::Earlier(carried_measurements(&counters, program)),
            Measurements::Events(events) => Self::Events(RawCounts::new(events, program)),
            Measurements::Unavailable => Self::None,
        }
    }

    /// What was measured, as the page calls it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Counters => "counters",
            Self::Earlier(_) => "earlier",
            Self::Events(seen) if seen.is_plain() => "samples",
            Self::Events(_) => "branches",
            Self::None => "none",
        }
    }

    /// Replaces `measured`, which is what the profile holds for the function at `index`, with what was really
    /// measured.
    pub fn restate(&self, index: FunctionId, function: &Function, cfg: &Cfg, measured: &mut Observed) {
        match self {
            Self::Counters => {}
            Self::Earlier(carried) => {
                *measured = carried.get(&index).cloned().unwrap_or_else(|| Observed::unknown(cfg))
            }
            Self::Events(seen) => *measured = seen.observed(index, function, cfg),
            Self::None => *measured = Observed::unknown(cfg),
        }
    }

    /// Plain samples fall on instructions. All other measurements count edges.
    pub fn pairs(&self, function: &Function, counts: &Counts) -> Pairs {
        let pair = |(measured, inferred): (&Weight, f64)| {
            Some([measured.count()? as f64, inferred]).filter(|&pair| pair != [0.0; 2])
        };
        if matches!(self, Self::Events(seen) if seen.is_plain()) {
            let blocks = function.blocks.iter().zip(&counts.inferred.blocks);
            let executed = blocks.map(|(block, &count)| count as f64 * block.instructions.len() as f64);
            return counts.measured.blocks.iter().zip(executed).filter_map(pair).collect();
        }
        let inferred = counts.inferred.edges.iter().map(|&count| count as f64);
        counts.measured.edges.iter().zip(inferred).filter_map(pair).collect()
    }
}

/// The share of the measurements that must move to match the inferred counts. Scale does not matter, since
/// samples have none. Counts that no measurement backs are wholly inferred.
pub(crate) fn correction<'p>(pairs: impl Iterator<Item = &'p [f64; 2]> + Clone) -> Option<f64> {
    let [measured, inferred] = [0, 1].map(|side| pairs.clone().map(|pair| pair[side]).sum::<f64>());
    let distances = pairs.map(|pair| (pair[0] / measured - pair[1] / inferred).abs());
    match (measured > 0.0, inferred > 0.0) {
        (true, true) => Some(distances.sum::<f64>() / 2.0),
        (false, false) => None,
        _ => Some(1.0),
    }
}

#[cfg(test)]
mod tests {
    use super::correction;

    #[test]
    fn correction_is_the_share_that_moves_at_any_scale() {
        assert_eq!(correction([[3.0, 300.0], [1.0, 100.0]].iter()), Some(0.0));
        assert_eq!(correction([[3.0, 200.0], [1.0, 200.0]].iter()), Some(0.25));
        assert_eq!(correction([[3.0, 0.0], [0.0, 7.0]].iter()), Some(1.0));
        assert_eq!(correction([[0.0, 7.0]].iter()), Some(1.0));
        assert_eq!(correction([].iter()), None);
    }
}
