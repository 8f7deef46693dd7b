//! What a command has to say, before it becomes text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use afterlink::{LeftAlone, Outcome, Pin, Recorded, Report, TunedFile};

use crate::arguments::Rewrite;

pub enum Reply<'a> {
    Rewritten { output: &'a Path, outcome: Box<Outcome>, list: bool },
    Several { files: Vec<TunedFile>, list: bool },
    Verified { output: &'a Path, report: Report },
    Recorded { output: &'a Path, recorded: Recorded },
    Profile(crate::profile::Report<'a>),
}

impl<'a> Reply<'a> {
    pub fn rewritten(arguments: &'a Rewrite, mut outcome: Outcome) -> Self {
        sort_left_alone(&mut outcome);
        Self::Rewritten { output: &arguments.output, outcome: outcome.into(), list: arguments.list }
    }

    pub fn several(arguments: &Rewrite, mut files: Vec<TunedFile>) -> Self {
        files.iter_mut().flat_map(|file| &mut file.result).for_each(sort_left_alone);
        Self::Several { files, list: arguments.list }
    }
}

/// Puts the functions left alone in the order of reports: hottest first, then by address.
fn sort_left_alone(outcome: &mut Outcome) {
    outcome.summary.left_alone.sort_by_key(|function| (Reverse(function.executed), function.address));
}

/// How much code was left alone for one reason.
#[derive(Default)]
pub struct Tally {
    pub functions: u64,
    pub bytes: u64,
}

/// The totals for each reason, largest first.
pub fn by_reason(left_alone: &[LeftAlone]) -> Vec<(Pin, Tally)> {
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
