//! The table of functions: those that ran, by rank, and then the pinned ones.

use std::collections::BTreeMap;

use afterlink_analysis::{FunctionId, PinReason};
use afterlink_rewrite::{Pass, Remarks};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::names::{Callee, Names};
use super::{is_default, pack};
use crate::activity::Active;
use crate::{Study, quality};

/// More would slow the page down, and crowd the graphs out.
pub(super) const MAX_ROWS: usize = 50_000;
/// Of the functions that the table lacks, only so many have their names in the page.
const MAX_UNLISTED_NAMES: usize = 20_000;
/// Rows are packed in parallel, in lines of this many.
const ROWS_PER_LINE: usize = 4096;

#[derive(Default, Serialize)]
struct Row {
    address: u64,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    /// The hash of its symbol.
    #[serde(skip_serializing_if = "is_default")]
    symbol: Option<u32>,
    size: u64,
    /// The start and the size of each of its parts, if it has several, and of each part of its copy.
    #[serde(skip_serializing_if = "is_default")]
    parts: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    copy_parts: Vec<(u64, u64)>,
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
    /// Executed instructions, before and after.
    #[serde(skip_serializing_if = "is_default")]
    work: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inlined: Vec<Inlined>,
}

/// A callee, how many calls of it are inlined, how often those run, and the address of the hottest block of them.
type Inlined = (Callee, u32, u64, u64);

/// A function that is not in the table.
#[derive(Serialize)]
struct Unlisted {
    address: u64,
    size: u64,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    symbol: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    parts: Vec<(u64, u64)>,
    /// Whether it ran or is pinned, and only room is lacking.
    #[serde(skip_serializing_if = "is_default")]
    is_cut: bool,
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

/// The packed rows, the packed functions that have none, and the number of rows.
pub(super) fn packed(study: &Study, names: &Names) -> (String, String, usize) {
    let pins = pins(study);
    let idle: Vec<_> =
        idle(study, &pins).into_iter().map(|index| Active { index, ..Active::default() }).collect();
    let mut functions: Vec<&Active> = study.activity.functions.iter().chain(&idle).collect();
    let mut is_cut = vec![Some(false); study.program.functions.len()];
    for (position, function) in functions.iter().enumerate() {
        is_cut[function.index] = (position >= MAX_ROWS).then_some(true);
    }
    functions.truncate(MAX_ROWS);
    let parts = parts(study);
    let parts = |index| parts.get(&index).cloned().unwrap_or_default();
    let row = |function: &&Active| {
        let extent = &study.program.functions[function.index];
        Row {
            address: extent.address,
            name: names.of_function(function.index),
            symbol: names.symbol_hash(function.index),
            size: extent.size,
            parts: parts(function.index),
            executed: function.executed,
            calls: function.calls,
            correction: quality::correction(function.pairs.iter()).map(|share| share as f32),
            pin: pins.get(&function.index).map(|pin| pin.code()),
            ..treatment(names, extent.address, pins.get(&function.index).copied())
        }
    };
    let lines =
        functions.par_chunks(ROWS_PER_LINE).map(|rows| pack(&rows.iter().map(row).collect::<Vec<_>>()));

    let has_names = is_cut.len() - functions.len() <= MAX_UNLISTED_NAMES;
    let unlisted = study.program.par_function_ids().filter_map(|index| {
        let extent = &study.program.functions[index];
        Some(Unlisted {
            is_cut: is_cut[index]?,
            address: extent.address,
            size: extent.size,
            name: has_names.then(|| names.of_function(index)).flatten(),
            symbol: names.symbol_hash(index).filter(|_| has_names),
            parts: parts(index),
        })
    });
    (lines.collect::<Vec<_>>().join("\n"), pack(&unlisted.collect::<Vec<_>>()), functions.len())
}

/// The start and the size of each part of the functions that have several.
fn parts(Study { program, .. }: &Study) -> FxHashMap<FunctionId, Vec<(u64, u64)>> {
    let mut parts = FxHashMap::<_, Vec<_>>::default();
    for range in program.regions.iter().map(|region| &region.range) {
        if let Some(index) = program.function_at(range.start) {
            parts.entry(index).or_default().push((range.start, range.end - range.start));
        }
    }
    parts.retain(|_, parts| parts.len() > 1);
    parts
}

/// What the passes did to the function at `address`. The figures of a shared copy are in one row alone, and each
/// change is in one row, so that the rows add up to the totals.
fn treatment(names: &Names, address: u64, pin: Option<PinReason>) -> Row {
    let Study { activity, copies, work, .. } = names.study;
    let only = |wanted| Pass::ALL.iter().map(|&pass| (pass == wanted).into()).collect();
    let Some(&position) = copies.by_original.get(&address) else {
        let has_stayed = matches!(pin, Some(PinReason::NoGain | PinReason::EarlierLayout));
        return Row { changes: if has_stayed { only(Pass::Select) } else { Vec::new() }, ..Row::default() };
    };
    let remarks = &copies.all_remarks[position];
    let part = |is_cold| {
        let pieces = || remarks.pieces.iter().filter(move |it| it.is_cold == is_cold);
        let (first, last) = (pieces().next()?, pieces().next_back()?);
        let [start, last_start] = [first, last].map(|piece| copies.map[piece.in_map].start.0);
        Some((start, last_start + u64::from(last.size) - start))
    };
    let size = |is_cold| remarks.pieces.iter().filter(|it| it.is_cold == is_cold).map(|it| it.size).sum();
    let copy = Some([size(false), size(true)]);
    if remarks.address != address {
        return Row {
            copy,
            keeper: activity.rank_at(remarks.address),
            changes: only(Pass::Fold),
            ..Row::default()
        };
    }
    Row {
        copy,
        copy_parts: [false, true].into_iter().filter_map(part).collect(),
        taken: Some(remarks.taken_branches),
        changes: Pass::ALL
            .iter()
            .map(|&pass| if pass == Pass::Fold { 0 } else { remarks.changes[pass] })
            .collect(),
        work: Some((work[position].before, work[position].after)),
        inlined: inlined(names, remarks),
        ..Row::default()
    }
}

fn inlined(names: &Names, remarks: &Remarks) -> Vec<Inlined> {
    let Study { program, copies, .. } = names.study;
    let mut sums = BTreeMap::<u64, (u32, u64)>::new();
    for &(callee, count) in &remarks.inlined {
        let (calls, runs) = sums.entry(callee).or_default();
        (*calls, *runs) = (*calls + 1, runs.saturating_add(count));
    }
    let mut hottest = FxHashMap::default();
    for piece in remarks.pieces.iter().filter(|piece| copies.map[piece.in_map].inlined_at.is_some()) {
        let mapped = copies.map[piece.in_map];
        let best =
            hottest.entry(program.function_at(mapped.origin.0)).or_insert((piece.count, mapped.start.0));
        *best = (*best).max((piece.count, mapped.start.0));
    }
    let describe = |(callee, (calls, runs))| {
        let place = hottest.get(&program.function_at(callee)).map_or(0, |&(_, address)| address);
        (names.callee(callee), calls, runs, place)
    };
    sums.into_iter().map(describe).collect()
}
