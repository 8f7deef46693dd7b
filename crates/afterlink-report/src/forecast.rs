//! What optimizing would change, in figures that do not depend on the machine.
//!
//! They promise no speed-up: programs with like figures have gained 1% and 7%.

use afterlink_profile::Uncounted;
use serde::Serialize;

use crate::Study;
use crate::footprint::{FOOTPRINT_PAGE, LINE};

/// Hot code is the fewest lines or pages that hold this share of the executed bytes.
pub(crate) const HOT_SHARE: f64 = 0.99;

/// Something in the input, and in the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Change<T = u64> {
    /// In the input.
    pub before: T,
    /// In the output.
    pub after: T,
}

impl<T> Change<T> {
    pub(crate) fn map<U>(&self, figure: impl Fn(&T) -> U) -> Change<U> {
        Change { before: figure(&self.before), after: figure(&self.after) }
    }
}

/// What optimizing would change, by the profile.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// The fewest 64-byte cache lines that hold 99% of the executed bytes.
    pub hot_lines: Change,
    /// The same for 4 KiB pages.
    pub hot_pages: Change,
    /// Taken direct jumps in the functions that move.
    pub taken_branches: Change,
    /// The profile's executed instructions. If it is an estimate, only ratios to this mean anything.
    pub instructions: u64,
    /// How many fewer the copies execute for the same work. It is negative if they execute more.
    pub instructions_saved: i64,
    /// The share of the profile's instructions that lie in functions that move.
    pub coverage: f64,
    /// The functions that are in none of these figures.
    #[serde(with = "UncountedFields")]
    pub uncounted: Uncounted,
    /// Whether the counts come from samples, or from another build.
    pub is_estimate: bool,
}

#[derive(Serialize)]
#[serde(remote = "Uncounted")]
struct UncountedFields {
    functions: usize,
    bytes: u64,
    called: usize,
}

impl Forecast {
    /// Taken branches for each thousand instructions.
    pub fn branch_rate(&self) -> Change<f64> {
        self.taken_branches.map(|&taken| taken as f64 * 1000.0 / self.instructions.max(1) as f64)
    }

    /// What the figures leave out, in sentences.
    pub fn caveats(&self) -> Vec<&'static str> {
        let estimated = "These counts are estimates, and counters may find more.";
        let uncounted = "Uncounted functions ran too, and the time spent in them will not shrink.";
        let caveats =
            [self.is_estimate.then_some(estimated), (self.uncounted.called > 0).then_some(uncounted)];
        caveats.into_iter().flatten().collect()
    }
}

impl Study<'_> {
    /// What optimizing would change.
    pub fn forecast(&self) -> Forecast {
        let hot = |size| self.footprints.map(|footprint| footprint.working_set(size).needed(HOT_SHARE));
        let (before, after) = self.summary.taken_branches.unwrap_or_default();
        Forecast {
            hot_lines: hot(LINE),
            hot_pages: hot(FOOTPRINT_PAGE),
            taken_branches: Change { before, after },
            instructions: self.activity.instructions,
            instructions_saved: self.work.iter().fold(0, |sum, it| it.saved().saturating_add(sum)),
            coverage: self.summary.coverage.unwrap_or_default(),
            uncounted: self.summary.uncounted,
            is_estimate: self.is_estimate,
        }
    }
}
