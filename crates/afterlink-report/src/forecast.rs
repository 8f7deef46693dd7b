//! Whether optimizing will help, from figures that do not depend on the machine.

use afterlink_profile::Uncounted;
use serde::Serialize;

use crate::Study;
use crate::footprint::{FOOTPRINT_PAGE, LINE};

/// Hot code is the fewest lines or pages that hold this share of the executed bytes.
pub(crate) const HOT_SHARE: f64 = 0.99;
/// Hot code that sheds this many pages, 1 MiB, was far too large for the first level of caches.
const MANY_PAGES: u64 = 256;
/// This many taken branches fewer, in a thousand instructions, are worth something by themselves.
const MANY_BRANCHES: f64 = 20.0;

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
    /// The share of those that lie in functions that move.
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

/// What a [`Forecast`] comes to. `docs/report.md` holds the rule against measured programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Hot code sheds both many pages and many taken branches.
    Large,
    /// It sheds one or the other.
    Modest,
    /// It sheds neither.
    Little,
}

impl Reading {
    /// A stable name for machine-readable output.
    pub fn code(self) -> &'static str {
        match self {
            Self::Large => "large",
            Self::Modest => "modest",
            Self::Little => "little",
        }
    }

    /// What to expect, of the time that is spent in the file itself.
    pub fn headline(self) -> &'static str {
        match self {
            Self::Large => "Expect a large gain: 10% or more",
            Self::Modest => "Expect a modest gain: 2% to 10%",
            Self::Little => "Expect little or no gain: under 2%",
        }
    }
}

impl Forecast {
    /// Taken branches for each thousand instructions.
    pub fn branch_rate(&self) -> Change<f64> {
        self.taken_branches.map(|&taken| taken as f64 * 1000.0 / self.instructions.max(1) as f64)
    }

    /// The plain reading of the figures.
    pub fn reading(&self) -> Reading {
        match self.savings() {
            (true, true) => Reading::Large,
            (false, false) => Reading::Little,
            _ => Reading::Modest,
        }
    }

    /// The reason for the reading, in sentences.
    pub fn reason(&self) -> String {
        let reason = match self.savings() {
            (true, true) => "The hot code will lie in far fewer pages, and take far fewer branches.",
            (true, false) => "The hot code will lie in far fewer pages, but few taken branches can go.",
            (false, true) => "The hot code will take far fewer branches, but has few pages to shed.",
            (false, false) => "The hot code has few pages to shed, and few taken branches can go.",
        };
        let may_miss = self.is_estimate && self.reading() != Reading::Large;
        let mut reason = reason.to_owned();
        if may_miss {
            reason += " These counts are estimates, and counters may find more.";
        }
        if self.uncounted.called > 0 {
            reason += " Uncounted functions ran too, and the time spent in them will not shrink.";
        }
        reason
    }

    /// Whether many pages are saved, and whether many branches are.
    fn savings(&self) -> (bool, bool) {
        let (pages, rate) = (self.hot_pages, self.branch_rate());
        (pages.before >= pages.after + MANY_PAGES, rate.before >= rate.after + MANY_BRANCHES)
    }
}

impl Study<'_> {
    /// The figures that tell whether optimizing will help.
    pub fn forecast(&self) -> Forecast {
        let hot = |size| self.footprints.map(|footprint| footprint.working_set(size).needed(HOT_SHARE));
        let (before, after) = self.summary.taken_branches.unwrap_or_default();
        Forecast {
            hot_lines: hot(LINE),
            hot_pages: hot(FOOTPRINT_PAGE),
            taken_branches: Change { before, after },
            instructions: self.activity.instructions,
            coverage: self.summary.coverage.unwrap_or_default(),
            uncounted: self.summary.uncounted,
            is_estimate: self.is_estimate,
        }
    }
}
