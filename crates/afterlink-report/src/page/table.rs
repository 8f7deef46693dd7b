//! The table of functions: those that ran, by rank, and then the pinned ones.

use afterlink_analysis::{FunctionId, PinReason};
use afterlink_rewrite::{Pass, Remarks};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::names::Names;
use super::{is_default, pack};
use crate::activity::Active;
use crate::{Study, quality};

/// More would slow the page down, and crowd the graphs out.
pub(super) const MAX_ROWS: usize = 50_000;
/// Rows are packed in parallel, in lines of this many.
const ROWS_PER_LINE: usize = 4096;

#[derive(Default, Serialize)]
struct Row {
    address: u64,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    size: u64,
    executed: u64,
    calls: u64,
    #[serde(skip_serializing_if = "is_default")]
    correction: Option<f32>,
    /// The code of the reason why it stays.
    #[serde(skip_serializing_if = "is_default")]
    pin: Option<&'static str>,
    /// The size of its copy's hot part and of its cold part.
    #[serde(skip_serializing_if = "is_default")]
    copy: Option<[u32; 2]>,
    /// The rank of the function whose copy it uses, if that is another.
    #[serde(skip_serializing_if = "is_default")]
    keeper: Option<u32>,
    /// Taken branches, before and after.
    #[serde(skip_serializing_if = "is_default")]
    taken: Option<(u64, u64)>,
    /// How many places each pass changed, in the order of the passes.
    #[serde(skip_serializing_if = "is_default")]
    changes: Vec<u64>,
}

/// Why each function that is pinned is so, by its index.
pub(super) fn pins(study: &Study) -> FxHashMap<FunctionId, PinReason> {
    let left_alone = study.summary.left_alone.iter();
    left_alone.filter_map(|it| Some((study.program.function_at(it.address)?, it.reason))).collect()
}

/// The functions that are pinned and have no rank, largest first.
pub(super) fn idle(study: &Study, pins: &FxHashMap<FunctionId, PinReason>) -> Vec<FunctionId> {
    let functions = &study.program.functions;
    let mut idle: Vec<FunctionId> = pins
        .keys()
        .copied()
        .filter(|&index| study.activity.rank_at(functions[index].address).is_none())
        .collect();
    idle.sort_unstable_by_key(|&index| (std::cmp::Reverse(functions[index].size), index));
    idle
}

/// The packed rows, and their number.
pub(super) fn packed(study: &Study, names: &Names) -> (String, usize) {
    let pins = pins(study);
    let idle: Vec<_> =
        idle(study, &pins).into_iter().map(|index| Active { index, ..Active::default() }).collect();
    let functions: Vec<&Active> = study.activity.functions.iter().chain(&idle).take(MAX_ROWS).collect();
    let row = |function: &&Active| {
        let extent = &study.program.functions[function.index];
        Row {
            address: extent.address,
            name: names.of_function(function.index),
            size: extent.size,
            executed: function.executed,
            calls: function.calls,
            correction: quality::correction(function.pairs.iter()).map(|share| share as f32),
            pin: pins.get(&function.index).map(|pin| pin.code()),
            ..study
                .copies
                .of(extent.address)
                .map_or_else(Row::default, |it| copied(study, it, extent.address))
        }
    };
    let lines =
        functions.par_chunks(ROWS_PER_LINE).map(|rows| pack(&rows.iter().map(row).collect::<Vec<_>>()));
    (lines.collect::<Vec<_>>().join("\n"), functions.len())
}

/// What `remarks` says of the function at `address`. The figures of a shared copy are in one row alone.
fn copied(study: &Study, remarks: &Remarks, address: u64) -> Row {
    let size = |is_cold| remarks.pieces.iter().filter(|it| it.is_cold == is_cold).map(|it| it.size).sum();
    let copy = Some([size(false), size(true)]);
    if remarks.address != address {
        let changes = Pass::ALL.iter().map(|&pass| (pass == Pass::Fold).into()).collect();
        return Row { copy, keeper: study.activity.rank_at(remarks.address), changes, ..Row::default() };
    }
    let changes = Pass::ALL.iter().map(|&pass| remarks.changes[pass]).collect();
    Row { copy, taken: Some(remarks.taken_branches), changes, ..Row::default() }
}
