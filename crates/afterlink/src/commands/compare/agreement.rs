//! Telling a program that we changed from one whose output varies by itself.
//!
//! A difference counts only in something that the original does the same way in every run, and only after
//! so many runs that the coin cannot have dealt all the odd ones to the optimized side.

use std::process::ExitStatus;

use super::capture::{Capture, quote};

/// If the sides are alike, each odd run falls to the optimized one with probability 1/2.
const SURE_RUNS: usize = 10;
/// When time is up this many will do, if the optimized side never once matched.
const FEWEST_RUNS: usize = 5;
/// One line of an output that varies elsewhere takes more, since there are many lines to choose from.
const SURE_RUNS_FOR_LINE: usize = 16;
/// How much of a line is shown.
const QUOTED_BYTES: usize = 100;

/// Whether the sides agree in all that a caller of the command sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Behaviour {
    /// The exit status, or the signal that ended the command.
    pub status: Agreement,
    /// Standard output.
    pub stdout: Agreement,
    /// Standard error.
    pub stderr: Agreement,
}

impl Behaviour {
    /// Whether the optimized side is known to behave differently.
    pub fn differs(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Agreement::Differs(_)))
    }

    /// Whether there are signs of a difference that more runs would settle.
    pub fn is_unclear(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Agreement::Unclear(_)))
    }

    fn parts(&self) -> [&Agreement; 3] {
        [&self.status, &self.stdout, &self.stderr]
    }
}

/// Whether the sides agree in one respect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// All runs gave the same.
    Same,
    /// The original's own runs differ, and no line is steadily different with the optimized side.
    Varies,
    /// Only the optimized side had odd runs, but so few that it may be chance.
    Unclear(Difference),
    /// The optimized side differs.
    Differs(Difference),
    /// It was not compared.
    Ignored,
}

/// How the optimized side departed from the original.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// In how many runs.
    pub runs: usize,
    /// Out of how many.
    pub of: usize,
    /// The first line that shows it. `None` if there is none in the first 64 KiB.
    pub line: Option<Line>,
}

/// One line of output on both sides, or their exit statuses. A long line is cut down to where they part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Counted from 1.
    pub number: usize,
    /// The original's.
    pub original: String,
    /// The optimized side's.
    pub optimized: String,
}

/// What a caller sees of one run.
#[derive(Default)]
pub(super) struct Observed {
    pub status: ExitStatus,
    pub stdout: Capture,
    pub stderr: Capture,
}

#[derive(Default)]
pub(super) struct Judge {
    ignore_output: bool,
    /// Of the status, standard output and standard error.
    records: [Option<Record>; 3],
}

impl Judge {
    pub fn new(ignore_output: bool) -> Self {
        Self { ignore_output, ..Self::default() }
    }

    pub fn add(&mut self, original: Observed, optimized: Observed) {
        let parts = |run: Observed| [Capture::of_text(&run.status.to_string()), run.stdout, run.stderr];
        let judged = if self.ignore_output { &mut self.records[..1] } else { &mut self.records };
        for ((record, original), optimized) in judged.iter_mut().zip(parts(original)).zip(parts(optimized)) {
            match record {
                Some(record) => record.add(&original, optimized),
                None => *record = Some(Record::new(original, optimized)),
            }
        }
    }

    /// A first run often says what no later one does, such as that it is filling a cache.
    pub fn forget_output(&mut self) {
        self.records[1..].fill_with(|| None);
    }

    pub fn is_sure_of_difference(&self) -> bool {
        self.records.iter().flatten().any(Record::is_sure)
    }

    /// Whether more runs could show a difference of which there are signs.
    pub fn has_doubts(&self) -> bool {
        self.records.iter().flatten().any(|record| record.odd_runs() > 0)
    }

    /// Whether the sides have never matched, in too few runs to say so.
    pub fn needs_overtime(&self) -> bool {
        let is_open = |record: &Record| record.never_matched() && record.runs < FEWEST_RUNS;
        self.records.iter().flatten().any(is_open)
    }

    /// The judgement if no more runs follow.
    pub fn behaviour(&self) -> Behaviour {
        let [status, stdout, stderr] = self
            .records
            .each_ref()
            .map(|record| record.as_ref().map_or(Agreement::Ignored, Record::agreement));
        Behaviour { status, stdout, stderr }
    }
}

/// The history of one stream, or of the exit status.
struct Record {
    runs: usize,
    /// What the original gave first.
    expected: Capture,
    original_varies: bool,
    /// How often the optimized side gave something else, and the first such thing.
    mismatches: usize,
    mismatch: Option<Capture>,
    /// The lines that were as expected in every run of the original, and in none of the other side.
    changed_lines: Vec<usize>,
}

impl Record {
    fn new(expected: Capture, optimized: Capture) -> Self {
        let changed_lines = expected.lines().all_differing(&optimized.lines()).collect();
        let mismatch = (optimized != expected).then_some(optimized);
        let mismatches = usize::from(mismatch.is_some());
        Self { runs: 1, expected, original_varies: false, mismatches, mismatch, changed_lines }
    }

    fn add(&mut self, original: &Capture, optimized: Capture) {
        self.runs += 1;
        self.original_varies |= *original != self.expected;
        if !self.changed_lines.is_empty() {
            let (expected, original, optimized) =
                (self.expected.lines(), original.lines(), optimized.lines());
            self.changed_lines.retain(|&line| {
                original.get(line) == expected.get(line) && optimized.differs(&expected, line)
            });
        }
        if optimized != self.expected {
            self.mismatches += 1;
            self.mismatch.get_or_insert(optimized);
        }
    }

    /// The optimized side's runs that differ in something in which the original never did.
    fn odd_runs(&self) -> usize {
        match self.original_varies {
            false => self.mismatches,
            true if self.changed_lines.is_empty() => 0,
            true => self.runs,
        }
    }

    fn is_sure(&self) -> bool {
        self.odd_runs() >= if self.original_varies { SURE_RUNS_FOR_LINE } else { SURE_RUNS }
    }

    fn never_matched(&self) -> bool {
        !self.original_varies && self.mismatches == self.runs
    }

    fn agreement(&self) -> Agreement {
        let difference = || Difference { runs: self.odd_runs(), of: self.runs, line: self.example() };
        match self.odd_runs() {
            0 if self.original_varies => Agreement::Varies,
            0 => Agreement::Same,
            _ if self.is_sure() => Agreement::Differs(difference()),
            FEWEST_RUNS.. if self.never_matched() => Agreement::Differs(difference()),
            _ => Agreement::Unclear(difference()),
        }
    }

    fn example(&self) -> Option<Line> {
        let (expected, found) = (self.expected.lines(), self.mismatch.as_ref()?.lines());
        let index = self.changed_lines.first().copied().or_else(|| expected.all_differing(&found).next())?;
        let (original, optimized) = (expected.get(index)?, found.get(index)?);
        let alike = original.iter().zip(optimized).take_while(|(one, other)| one == other).count();
        let [original, optimized] = [original, optimized].map(|line| quote(line, alike, QUOTED_BYTES));
        Some(Line { number: index + 1, original, optimized })
    }
}
