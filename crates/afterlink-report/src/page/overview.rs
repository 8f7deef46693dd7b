//! What the page says about the file as a whole.

use std::collections::BTreeSet;

use afterlink_analysis::PinReason;
use afterlink_rewrite::Pass;
use serde::Serialize;

use super::heat::HeatMap;
use super::{Heading, table};
use crate::footprint::{FOOTPRINT_PAGE, LINE, WorkingSet};
use crate::forecast::HOT_SHARE;
use crate::{Change, Forecast, Study, quality};

/// The shares of executed bytes at which a reader can ask for exact figures.
const STOPS: [f64; 8] = [0.1, 0.25, 0.5, 0.75, 0.9, 0.95, HOT_SHARE, 0.999];

#[derive(Serialize)]
pub(super) struct Overview<'a> {
    version: &'static str,
    #[serde(flatten)]
    heading: &'a Heading,
    forecast: Forecast,
    branch_rate: Change<f64>,
    caveats: Vec<&'static str>,
    code_size: Change,
    functions: Functions,
    /// What was measured, and how far inference moved it.
    measured: &'static str,
    correction: Option<f64>,
    heat: HeatMap,
    hot_share: f64,
    lines: Curves,
    pages: Curves,
    passes: Vec<PassTotal>,
    pins: Vec<Pin>,
}

#[derive(Serialize)]
struct Functions {
    all: usize,
    ran: usize,
    moved: usize,
    /// Pinned, and not seen to run.
    idle: usize,
}

/// The working set in granules of one size.
#[derive(Serialize)]
struct Curves {
    size: u64,
    points: Change<Vec<(usize, f64)>>,
    /// How many granules each of [`STOPS`] needs.
    stops: Vec<(f64, Change)>,
}

#[derive(Serialize)]
struct PassTotal {
    name: &'static str,
    effect: &'static str,
    /// What it counts.
    unit: &'static str,
    places: u64,
}

#[derive(Serialize)]
struct Pin {
    code: &'static str,
    reason: String,
}

impl<'a> Overview<'a> {
    pub fn new(study: &Study, heading: &'a Heading) -> Self {
        let Study { activity, summary, copies, footprints, .. } = study;
        let (forecast, pins) = (study.forecast(), table::pins(study));
        let curves = |size| {
            let sets = footprints.map(|footprint| footprint.working_set(size));
            let stops = STOPS.map(|share| (share, sets.map(|set| set.needed(share))));
            Curves { size, points: sets.map(WorkingSet::curve), stops: stops.into() }
        };
        let passes = summary.passes.iter().map(|&(pass, places)| {
            let (effect, unit) = wording(pass);
            PassTotal { name: pass.name(), effect, unit, places }
        });
        let reasons: BTreeSet<PinReason> = pins.values().copied().collect();
        let pin = |reason: PinReason| Pin { code: reason.code(), reason: reason.to_string() };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            heading,
            branch_rate: forecast.branch_rate(),
            caveats: forecast.caveats(),
            forecast,
            code_size: Change {
                before: summary.code_bytes,
                after: summary.code_bytes + copies.code.len() as u64,
            },
            functions: Functions {
                all: summary.functions,
                ran: activity.functions.len(),
                moved: summary.moved.len(),
                idle: table::idle(study, &pins).len(),
            },
            measured: activity.gauge.name(),
            correction: quality::correction(activity.functions.iter().flat_map(|function| &function.pairs)),
            heat: HeatMap::new(study),
            hot_share: HOT_SHARE,
            lines: curves(LINE),
            pages: curves(FOOTPRINT_PAGE),
            passes: passes.collect(),
            pins: reasons.into_iter().map(pin).collect(),
        }
    }
}

/// What `pass` did, and the thing that its count is of.
fn wording(pass: Pass) -> (&'static str, &'static str) {
    match pass {
        Pass::BlockOrder => ("Reordered blocks, so that frequent branches fall through", "function"),
        Pass::Split => ("Moved blocks that never ran to a cold part", "function"),
        Pass::FunctionOrder => ("Placed callers near their callees", "function"),
        Pass::Align => ("Chose where in a cache line the entry lies", "function"),
        Pass::DirectCalls => ("Bypassed linker stubs and constant pointers", "call"),
        Pass::LibraryCalls => ("Called the library's own exports directly, behind a test", "call"),
        Pass::Fold => ("Gave identical functions one copy", "twin"),
        Pass::Frameless => ("Ran the paths that call nothing with no frame", "function"),
        Pass::Inline => ("Ran small callees in place of hot calls", "call"),
        Pass::PromoteCalls => ("Tested for the usual targets of indirect calls", "target"),
        Pass::PromoteCases => ("Tested for the usual case of a switch", "case"),
        Pass::DropGuards => ("Dropped checks of jump tables that the compiler had just made", "table"),
        Pass::ThreadJumps => ("Sent branches to jumps straight on", "jump"),
        Pass::DuplicateTails => ("Replaced hot jumps with copies of their targets", "tail"),
        Pass::Propagate => ("Simplified inlined calls and duplicated tails", "instruction"),
        Pass::RedirectPointers => ("Pointed virtual tables at the copy", "function"),
        Pass::Select => ("Left functions in place that a copy would not make faster", "function"),
    }
}
