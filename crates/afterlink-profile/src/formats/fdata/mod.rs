//! BOLT's `.fdata`: counts of branches or samples, at offsets from symbols.
//!
//! ```text
//! 1 run 2c 1 step/1 0 3 900      from run+0x2c to step+0: 3 mispredictions in 900 passes
//! 1 run 31 57                    after the header `no_lbr`: 57 samples at run+0x31
//! 4 run 18 4 table 40 12         run+0x18 accessed table+0x40 12 times
//! ```

mod describe;
mod fit;
mod stale;

use std::collections::BTreeSet;
use std::io::{self, Read, Write};

use afterlink_elf::Binary;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::Error;
use crate::formats::symbols;
use crate::formats::text::{self, Fields, Problem, expected};
use crate::model::counts::accumulate;

/// Counters balance all but exactly. Branch records that are further off than this were sampled.
pub(crate) const COUNTED_IMBALANCE: f64 = 0.01;
pub(crate) const MAPPED_HEADER: &[u8] = b"boltedcollection";
pub(crate) const SAMPLES_HEADER: &[u8] = b"no_lbr";

/// The sum of any number of `.fdata` files. It takes memory only for records that differ.
#[derive(Clone, Debug, Default)]
pub struct Fdata {
    /// Whether it was mapped back from an optimized file, so that a source may be any place in a block.
    is_mapped: bool,
    /// `None` until a header or a record tells.
    holds_samples: Option<bool>,
    event_names: BTreeSet<Vec<u8>>,
    names: Vec<Name>,
    name_ids: FxHashMap<Box<[u8]>, u32>,
}

/// A symbol or a file, and the records that start in it.
#[derive(Clone, Debug)]
struct Name {
    /// As it is written, with its backslashes.
    text: Box<[u8]>,
    records: IndexMap<Record, Counts, FxBuildHasher>,
    /// The record after the one that was added to last. Files list theirs in much the same order, so this is
    /// usually the next to come, and needs no hashing.
    expected: usize,
}

/// What a line counts. A sample's target is its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Record {
    is_memory: bool,
    from: Location,
    to: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Location {
    name: u32,
    offset: u64,
    is_symbol: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    mispredictions: u64,
    count: u64,
}

impl Fdata {
    /// Adds `weight` times the counts of the text in `source`.
    pub fn add_text(&mut self, source: impl Read, weight: u64) -> Result<(), Error> {
        let earlier = self.holds_samples.take();
        let mut recent = 0;
        text::for_each_line(source, |fields| self.add_line(fields, weight, &mut recent))?;
        self.agree_on_mode(earlier)
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: Fdata) -> Result<(), Error> {
        self.agree_on_mode(other.holds_samples)?;
        self.is_mapped |= other.is_mapped;
        let ids: Vec<u32> = other.names.iter().map(|name| self.intern(&name.text)).collect();
        for (record, counts) in other.records() {
            self.add(record.renamed(&ids), counts, 1);
        }
        self.event_names.extend(other.event_names);
        Ok(())
    }

    /// Writes the text. Equal counts give equal bytes, in whatever order they were added.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.is_mapped {
            out.write_all(&[MAPPED_HEADER, b"\n"].concat())?;
        }
        if self.holds_samples() {
            let words = [SAMPLES_HEADER].into_iter().chain(self.event_names.iter().map(Vec::as_slice));
            out.write_all(&words.collect::<Vec<_>>().join(&b' '))?;
            out.write_all(b"\n")?;
        }
        let mut order: Vec<usize> = (0..self.names.len()).collect();
        order.sort_unstable_by_key(|&id| &self.names[id].text);
        let mut ranks = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&id, rank)| ranks[id] = rank);
        for is_memory in [false, true] {
            for &id in &order {
                let records = self.names[id].records.iter().filter(|(it, _)| it.is_memory == is_memory);
                let mut records: Vec<_> = records.collect();
                records.sort_unstable_by_key(|(record, _)| record.renamed(&ranks));
                records.into_iter().try_for_each(|(record, counts)| self.write_line(record, counts, out))?;
            }
        }
        Ok(())
    }

    /// Every name by which BOLT knows a function of `binary`, with its address.
    pub fn function_names(binary: &Binary) -> impl Iterator<Item = (String, u64)> {
        let functions = symbols::aliases(binary).into_iter().filter(|alias| alias.is_function);
        functions.map(|alias| (String::from_utf8_lossy(&alias.name).into_owned(), alias.address))
    }

    /// Whether it counts samples, not branches.
    pub fn holds_samples(&self) -> bool {
        self.holds_samples == Some(true)
    }

    /// The symbol in which each branch or sample lies, what tells it from others there, and its count.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = (&[u8], (u64, &[u8], u64), u64)> {
        self.code_records().map(|(Record { from, to, .. }, count)| {
            (self.name(from), (from.offset, self.name(to), to.offset), count)
        })
    }

    fn name(&self, location: Location) -> &[u8] {
        &self.names[location.name as usize].text
    }

    fn records(&self) -> impl Iterator<Item = (Record, Counts)> {
        self.names.iter().flat_map(|name| &name.records).map(|(&record, &counts)| (record, counts))
    }

    fn code_records(&self) -> impl Iterator<Item = (Record, u64)> {
        self.names.iter().flat_map(Name::code_records)
    }

    fn agree_on_mode(&mut self, other: Option<bool>) -> Result<(), Error> {
        if self.holds_samples.zip(other).is_some_and(|(ours, theirs)| ours != theirs) {
            return Err(Error::DifferentFormats(".fdata with branches", ".fdata with samples"));
        }
        self.holds_samples = self.holds_samples.or(other);
        Ok(())
    }

    fn intern(&mut self, text: &[u8]) -> u32 {
        self.name_ids.get(text).copied().unwrap_or_else(|| {
            let id = self.names.len() as u32;
            self.names.push(Name { text: text.into(), records: IndexMap::default(), expected: 0 });
            self.name_ids.insert(text.into(), id);
            id
        })
    }

    fn add(&mut self, record: Record, counts: Counts, weight: u64) {
        let Name { records, expected, .. } = &mut self.names[record.from.name as usize];
        if records.get_index(*expected).is_none_or(|(&next, _)| next != record) {
            let entry = records.entry(record);
            *expected = entry.index();
            entry.or_default();
        }
        let sum = &mut records[*expected];
        *expected += 1;
        accumulate(&mut sum.mispredictions, counts.mispredictions, weight);
        accumulate(&mut sum.count, counts.count, weight);
    }

    /// `recent` is the source of the line before. Most lines repeat it, which spares hashing the name.
    fn add_line(&mut self, fields: &mut Fields, weight: u64, recent: &mut u32) -> Result<(), Problem> {
        if !fields.0[0].is_ascii_digit() {
            return self.add_header(fields);
        }
        let is_memory = fields.0[0] >= b'3';
        let from = self.location(fields, is_memory, *recent)?;
        *recent = from.name;
        let is_sample = !is_memory && *self.holds_samples.get_or_insert(false);
        let Name { records, expected, .. } = &self.names[from.name as usize];
        let likely = records.get_index(*expected).map_or(from.name, |(next, _)| next.to.name);
        let to = if is_sample { from } else { self.location(fields, is_memory, likely)? };
        let mispredictions = if is_sample || is_memory { 0 } else { fields.count()? };
        self.add(Record { is_memory, from, to }, Counts { mispredictions, count: fields.count()? }, weight);
        Ok(())
    }

    fn add_header(&mut self, fields: &mut Fields) -> Result<(), Problem> {
        match fields.word() {
            MAPPED_HEADER => self.is_mapped = true,
            SAMPLES_HEADER if self.holds_samples == Some(false) => {
                return Err("the header `no_lbr` follows branch records".into());
            }
            SAMPLES_HEADER => {
                self.holds_samples = Some(true);
                while !fields.0.is_empty() {
                    self.event_names.insert(fields.word().to_vec());
                }
            }
            word => return Err(expected("a record, which starts with a digit", word)),
        }
        Ok(())
    }

    #[inline(always)]
    fn location(&mut self, fields: &mut Fields, is_memory: bool, likely: u32) -> Result<Location, Problem> {
        let is_symbol = match (fields.word(), is_memory) {
            (b"0", false) | (b"3", true) => false,
            (b"1" | b"2", false) | (b"4" | b"5", true) => true,
            (word, false) => return Err(expected("a kind of location from 0 to 2", word)),
            (word, true) => return Err(expected("a kind of location from 3 to 5", word)),
        };
        let is_likely = self.names.get(likely as usize).is_some_and(|name| fields.skip(&name.text));
        let name = if is_likely { likely } else { self.intern(fields.escaped_word()) };
        Ok(Location { name, offset: fields.offset()?, is_symbol })
    }

    fn write_line(&self, record: &Record, counts: &Counts, out: &mut impl Write) -> io::Result<()> {
        let is_sample = self.holds_samples() && !record.is_memory;
        for &location in &[record.from, record.to][..if is_sample { 1 } else { 2 }] {
            out.write_all(&[b'0' + u8::from(location.is_symbol) + 3 * u8::from(record.is_memory), b' '])?;
            out.write_all(self.name(location))?;
            write!(out, " {:x} ", location.offset)?;
        }
        if is_sample || record.is_memory {
            writeln!(out, "{}", counts.count)
        } else {
            writeln!(out, "{} {}", counts.mispredictions, counts.count)
        }
    }
}

impl Record {
    fn renamed(self, ids: &[u32]) -> Self {
        let renamed = |location: Location| Location { name: ids[location.name as usize], ..location };
        Self { from: renamed(self.from), to: renamed(self.to), ..self }
    }
}

impl Name {
    fn code_records(&self) -> impl Iterator<Item = (Record, u64)> {
        self.records
            .iter()
            .filter(|(record, _)| !record.is_memory)
            .map(|(&record, counts)| (record, counts.count))
    }
}

impl Location {
    /// Its address, given that of each name.
    fn address(self, addresses: &[Option<u64>]) -> Option<u64> {
        addresses[self.name as usize].filter(|_| self.is_symbol)?.checked_add(self.offset)
    }
}
