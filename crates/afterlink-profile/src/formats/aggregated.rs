//! BOLT's pre-aggregated form: counts of branches, ranges and samples, by address.
//!
//! ```text
//! B 4005f0 400610 900 3          a taken branch: 900 passes, 3 mispredictions
//! F 400610 400632 900            straight-line execution, also as `f` and `r`
//! T 4005f0 400610 400632 900 3   both at once, also as `R`; the mispredictions may be missing
//! S 400614 57                    samples
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::io::{self, Read, Write};

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use xxhash_rust::xxh3::Xxh3;

use crate::formats::text::{self, Fields, Problem, expected};
use crate::model::counts::Share;
use crate::model::counts::accumulate;
use crate::samples::edge_matching::{self, Sources};
use crate::samples::{Events, map_back};
use crate::{Error, Fitted};

/// The name of the event of records that were mapped back from an optimized file.
const MAPPED_EVENT: &str = "afterlink-mapped-back";
/// Stands for a build id, before an address in an unknown file.
const ELSEWHERE: &str = "X";
/// In a trace, this address and those above it say that the branch or the range is missing.
const ABSENT: u64 = -3i64 as u64;

/// The sum of any number of pre-aggregated files.
#[derive(Clone, Debug, Default)]
pub struct Aggregated {
    /// Whether the source of a branch may be any place in its block.
    is_mapped: bool,
    /// The count and the mispredictions.
    records: BTreeMap<Record, [u64; 2]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Record {
    Branch(Place, Place),
    /// With the letter that says how it was entered.
    Range(char, Place, Place),
    Sample(Place),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Place {
    build_id: Option<Box<str>>,
    address: u64,
}

impl Aggregated {
    /// Adds `weight` times the counts of the text in `source`.
    pub fn add_text(&mut self, source: impl Read, weight: u64) -> Result<(), Error> {
        text::for_each_line(source, |fields| self.add_line(fields, weight))
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: Aggregated) {
        self.is_mapped |= other.is_mapped;
        other.records.into_iter().for_each(|(record, counts)| self.add(record, counts, 1));
    }

    /// Writes the text, with each trace as its branch and its range.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.is_mapped {
            writeln!(out, "E {MAPPED_EVENT}")?;
        }
        self.records.iter().try_for_each(|(record, [count, mispredictions])| match record {
            Record::Branch(from, to) => writeln!(out, "B {from} {to} {count} {mispredictions}"),
            Record::Range(letter, first, last) => writeln!(out, "{letter} {first} {last} {count}"),
            Record::Sample(place) => writeln!(out, "S {place} {count}"),
        })
    }

    /// What `events` in the optimized file `output` mean for the file that it was made from.
    pub fn mapped_back(events: &Events, output: &Binary) -> Result<Self, Error> {
        let events = map_back(events, output)?;
        let place = |address: Option<u64>| match address {
            Some(address) => Place { build_id: None, address: address.wrapping_sub(base(output)) },
            None => Place { build_id: Some(ELSEWHERE.into()), address: 0 },
        };
        let branches =
            events.branches.iter().map(|(&(a, b), count)| (Record::Branch(place(a), place(b)), count));
        let ranges =
            events.ranges.iter().map(|(&(a, b), n)| (Record::Range('F', place(Some(a)), place(Some(b))), n));
        let samples = events.samples.iter().map(|(&at, count)| (Record::Sample(place(Some(at))), count));
        let records = branches.chain(ranges).chain(samples).map(|(record, &count)| (record, [count, 0]));
        Ok(Self { is_mapped: true, records: records.collect() })
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    pub(crate) fn tallies(&self) -> impl Iterator<Item = (&Record, u64)> {
        self.records.iter().map(|(record, &[count, _])| (record, count))
    }

    /// The records by their addresses in `binary`, and the share of counts that concern it.
    pub(crate) fn events(&self, binary: &Binary) -> (Events, f64) {
        let own_id: String =
            binary.build_id().unwrap_or_default().iter().map(|it| format!("{it:02x}")).collect();
        let address = |place: &Place| {
            let is_own = place.build_id.as_ref().is_none_or(|id| **id == own_id);
            place.address.checked_add(base(binary)).filter(|_| is_own)
        };
        let (mut events, mut own) = (Events::default(), Share::default());
        for (record, count) in self.tallies() {
            let sum = match record {
                Record::Branch(from, to) => Some((address(from), address(to)))
                    .filter(|&ends| ends != (None, None))
                    .map(|ends| events.branches.entry(ends).or_default()),
                Record::Range(_, first, last) => {
                    address(first).zip(address(last)).map(|ends| events.ranges.entry(ends).or_default())
                }
                Record::Sample(place) => address(place).map(|at| events.samples.entry(at).or_default()),
            };
            own.add(count, sum.is_some());
            sum.into_iter().for_each(|sum| accumulate(sum, count, 1));
        }
        (events, own.ratio())
    }

    pub(crate) fn fit(&self, program: &Program) -> Fitted {
        let (events, own) = self.events(program.binary);
        let fitted = edge_matching::fit(
            program,
            events,
            if self.is_mapped { Sources::Blocks } else { Sources::Instructions },
        );
        Fitted { matched: fitted.matched * own, ..fitted }
    }

    fn add(&mut self, record: Record, counts: [u64; 2], weight: u64) {
        let sums = self.records.entry(record).or_default();
        sums.iter_mut().zip(counts).for_each(|(sum, count)| accumulate(sum, count, weight));
    }

    fn add_line(&mut self, fields: &mut Fields, weight: u64) -> Result<(), Problem> {
        match fields.word() {
            b"E" => self.is_mapped |= std::mem::take(&mut fields.0) == MAPPED_EVENT.as_bytes(),
            b"S" => self.add(Record::Sample(place(fields)?), [fields.count()?, 0], weight),
            b"B" => {
                let branch = Record::Branch(place(fields)?, place(fields)?);
                self.add(branch, [fields.count()?, fields.count()?], weight);
            }
            &[letter @ (b'F' | b'f' | b'r')] => {
                let range = Record::Range(letter.into(), place(fields)?, place(fields)?);
                self.add(range, [fields.count()?, 0], weight);
            }
            &[letter @ (b'T' | b'R')] => {
                let (branch, first, last) = (place(fields)?, place(fields)?, place(fields)?);
                let count = fields.count()?;
                let mispredictions = if fields.0.is_empty() { 0 } else { fields.count()? };
                if last.address < ABSENT {
                    let entered = match (letter, branch.address as i64) {
                        (b'R', _) | (_, -3) => 'r',
                        (_, -2) => 'f',
                        _ => 'F',
                    };
                    self.add(Record::Range(entered, first.clone(), last), [count, 0], weight);
                }
                if branch.address < ABSENT {
                    self.add(Record::Branch(branch, first), [count, mispredictions], weight);
                }
            }
            word => return Err(expected("one of the records E, S, B, F, f, r, T and R", word)),
        }
        Ok(())
    }
}

/// What addresses are relative to.
fn base(binary: &Binary) -> u64 {
    if binary.fixed_address { 0 } else { binary.image().start }
}

fn place(fields: &mut Fields) -> Result<Place, Problem> {
    let word = fields.word();
    let parse = || {
        let mut parts = str::from_utf8(word).ok()?.rsplitn(2, ':');
        let address = match parts.next()? {
            marker @ ("-1" | "-2" | "-3") => marker.parse::<i64>().ok()? as u64,
            digits => text::hexadecimal(digits.as_bytes())?,
        };
        let build_id =
            parts.next().map(|id| if id == ELSEWHERE { id.into() } else { id.to_lowercase().into() });
        Some(Place { build_id, address })
    };
    parse().ok_or_else(|| expected("a hexadecimal address", word))
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.build_id.iter().try_for_each(|id| write!(formatter, "{id}:"))?;
        write!(formatter, "{:x}", self.address)
    }
}

impl Record {
    /// A hash of what it counts.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = Xxh3::new();
        self.hash(&mut hasher);
        hasher.digest()
    }
}
