//! What the commands that write binaries report.

mod json;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use afterlink::{LeftAlone, Outcome, Pin, TunedFile};
use serde_json::Value;

use super::CommandOutput;

/// `list` asks for a line on each function.
pub enum Rewritten<'a> {
    One { output: &'a Path, outcome: Box<Outcome>, list: bool },
    Several { files: Vec<TunedFile>, list: bool },
}

impl<'a> Rewritten<'a> {
    pub fn one(output: &'a Path, mut outcome: Outcome, list: bool) -> Self {
        sort_left_alone(&mut outcome);
        show_ir(&outcome);
        Self::One { output, outcome: outcome.into(), list }
    }

    pub fn several(mut files: Vec<TunedFile>, list: bool) -> Self {
        for outcome in files.iter_mut().flat_map(|file| &mut file.result) {
            sort_left_alone(outcome);
            show_ir(outcome);
        }
        Self::Several { files, list }
    }
}

impl CommandOutput for Rewritten<'_> {
    fn text(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::One { output, outcome, list } => text::rewritten(out, output, outcome, *list),
            Self::Several { files, list } => text::several(out, files, *list),
        }
    }

    fn json(&self) -> Value {
        match self {
            Self::One { outcome, list, .. } => json::rewritten(outcome, *list),
            Self::Several { files, list } => json::several(files, *list),
        }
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
