//! What the commands that write binaries report.

mod json;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use afterlink::{LeftAlone, Outcome, Pin, Ranking, TunedFile, TunedService};
use serde_json::Value;

use super::{CommandOutput, ranking};

/// `list` asks for a line on each function.
pub enum Rewritten<'a> {
    One { output: &'a Path, outcome: Box<Outcome>, list: bool },
    Several { files: Vec<TunedFile>, list: bool, found: Option<Found<'a>> },
}

/// How the files were found, if none was named.
pub struct Found<'a> {
    directory: &'a Path,
    ranking: Ranking,
    was_in_place: bool,
}

impl<'a> Rewritten<'a> {
    pub fn one(output: &'a Path, mut outcome: Outcome, list: bool) -> Self {
        sort_left_alone(&mut outcome);
        show_ir(&outcome);
        Self::One { output, outcome: outcome.into(), list }
    }

    pub fn several(files: Vec<TunedFile>, list: bool) -> Self {
        Self::of_files(files, list, None)
    }

    pub fn service(directory: &'a Path, service: TunedService, list: bool) -> Self {
        let TunedService { ranking, files, was_in_place, .. } = service;
        Self::of_files(files, list, Some(Found { directory, ranking, was_in_place }))
    }

    fn of_files(mut files: Vec<TunedFile>, list: bool, found: Option<Found<'a>>) -> Self {
        for outcome in files.iter_mut().flat_map(|file| &mut file.result) {
            sort_left_alone(outcome);
            show_ir(outcome);
        }
        Self::Several { files, list, found }
    }

    /// Any outcome, since what was seen of the training run is the same in all.
    fn first(&self) -> Option<&Outcome> {
        match self {
            Self::One { outcome, .. } => Some(outcome),
            Self::Several { files, .. } => files.iter().flat_map(|file| &file.result).next(),
        }
    }

    /// What the training run showed beyond the files.
    fn notes(&self) -> Vec<String> {
        let (subject, has_allocator) = match self {
            Self::One { outcome, .. } => ("The file holds", outcome.allocator.is_some()),
            Self::Several { files, .. } => (
                "The tuned files hold",
                files.iter().flat_map(|file| &file.result).any(|it| it.allocator.is_some()),
            ),
        };
        let is_found = matches!(self, Self::Several { found: Some(_), .. });
        let describe = if is_found { ranking::little_time } else { ranking::overshadowed };
        let Some(outcome) = self.first() else { return Vec::new() };
        let mut notes = Vec::from_iter(outcome.overshadowed.as_ref().map(|it| describe(subject, it)));
        notes.extend(outcome.malloc_share.filter(|_| !has_allocator).map(ranking::malloc));
        notes
    }
}

impl CommandOutput for Rewritten<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::One { output, outcome, list } => text::rewritten(out, output, outcome, *list, false)?,
            Self::Several { files, list, found } => {
                text::several(out, files, *list, found.is_some())?;
                found.iter().try_for_each(|found| text::found(out, found))?;
            }
        }
        self.notes().iter().try_for_each(|note| writeln!(out, "{note}"))
    }

    fn json(&self) -> Value {
        let mut report = match self {
            Self::One { outcome, list, .. } => json::rewritten(outcome, *list),
            Self::Several { files, list, .. } => json::several(files, *list),
        };
        if let Self::Several { found: Some(found), .. } = self {
            report["ranking"] = ranking::json(&found.ranking);
            report["in_place"] = found.was_in_place.into();
        }
        report["overshadowed"] =
            self.first().and_then(|it| it.overshadowed.as_ref()).map(ranking::overshadowed_json).into();
        report["malloc_share"] = self.first().and_then(|it| it.malloc_share).into();
        report
    }
}

/// Prints what `--print-ir` asked for. It goes to standard error, so that JSON stays readable.
fn show_ir(outcome: &Outcome) {
    // There is nowhere left to report a failure to print.
    let _ = io::stderr().write_all(outcome.summary.ir.as_bytes());
}

/// Puts the functions left alone in the order of reports: hottest first, then by address.
fn sort_left_alone(outcome: &mut Outcome) {
    outcome.summary.left_alone.sort_by_key(|function| (Reverse(function.executed), function.address));
}

/// How much code was left alone for one reason.
#[derive(Default)]
struct Tally {
    functions: u64,
    bytes: u64,
}

/// The totals for each reason, largest first.
fn by_reason(left_alone: &[LeftAlone]) -> Vec<(Pin, Tally)> {
    let mut tallies = BTreeMap::<Pin, Tally>::new();
    for function in left_alone {
        let tally = tallies.entry(function.reason).or_default();
        tally.functions += 1;
        tally.bytes += function.size;
    }
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_key(|(_, tally)| Reverse(tally.bytes));
    tallies
}
