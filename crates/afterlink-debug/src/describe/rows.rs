//! The line table of a new unit.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Copies;
use super::tree::Home;
use crate::address_map::{Mapping, holding};
use crate::encode::Buffer;
use crate::error::Result;
use crate::lines::{self, Row};
use crate::survey::Survey;

/// A row that starts a statement in new code.
pub(super) struct Statement {
    pub new: u64,
    pub old: u64,
    pub line: (u32, u32),
}

pub(super) struct LineTable<'a> {
    /// The first of each is the unit's own.
    directories: Vec<Vec<u8>>,
    files: Vec<(u64, &'a [u8])>,
    /// The index in `files`, by a unit's index and its own number for the file.
    numbers: FxHashMap<(usize, u64), u32>,
    rows: Vec<Row>,
    /// By rising new address.
    statements: Vec<Statement>,
}

impl<'a> LineTable<'a> {
    pub fn new(home: Home<'_, 'a>) -> Result<Self> {
        let directories = vec![compilation_directory(home)?.to_vec()];
        let (files, numbers, rows, statements) = Default::default();
        let mut table = Self { directories, files, numbers, rows, statements };
        // File zero is the unit's own. Version 4 does not list it, and only some compilers use it.
        let own = table.entry(home, 0)?.unwrap_or((0, home.unit.name.map_or(b"?", |name| name.slice())));
        table.files.push(own);
        table.numbers.insert((home.index, 0), 0);
        Ok(table)
    }

    /// The number here of the file that has `number` in `home`; zero if there is none.
    pub fn file(&mut self, home: Home<'_, 'a>, number: u64) -> Result<u32> {
        if let Some(&known) = self.numbers.get(&(home.index, number)) {
            return Ok(known);
        }
        let Some(entry) = self.entry(home, number)? else { return Ok(0) };
        let index =
            (1..self.files.len()).find(|&index| self.files[index] == entry).unwrap_or(self.files.len());
        self.files.extend((index == self.files.len()).then_some(entry));
        self.numbers.insert((home.index, number), index as u32);
        Ok(index as u32)
    }

    /// The directory here, and the name, of the file that has `number` in `home`.
    fn entry(&mut self, home: Home<'_, 'a>, number: u64) -> Result<Option<(u64, &'a [u8])>> {
        let unit = home.surveyed.skeleton();
        let header = unit.unit.line_program.as_ref().map(|program| program.header());
        let Some((header, file)) = header.and_then(|header| Some((header, header.file(number)?))) else {
            return Ok(None);
        };
        let base = compilation_directory(home)?;
        let directory = match file.directory(header).filter(|_| file.directory_index() != 0) {
            Some(directory) => unit.attr_string(directory)?.slice(),
            None => &[],
        };
        // An inlined function may have been compiled in another directory.
        let directory = match directory {
            [] => base.to_vec(),
            _ if directory[0] == b'/' || base == self.directories[0] => directory.to_vec(),
            _ => [base, b"/", directory].concat(),
        };
        let known = self.directories.iter().position(|it| *it == directory || directory.is_empty());
        let index = known.unwrap_or_else(|| {
            self.directories.push(directory);
            self.directories.len() - 1
        });
        let name = unit.attr_string(file.path_name())?.slice();
        Ok(Some((index as u64, if name.is_empty() { b"?" } else { name })))
    }

    /// Gives `mappings`, which cover `ranges`, the rows of their originals.
    pub fn place_rows(
        &mut self,
        survey: &Survey<'a>,
        copies: &Copies,
        home: Home<'_, 'a>,
        mut mappings: Vec<Mapping>,
        ranges: &[Range<u64>],
    ) -> Result<()> {
        mappings.retain(|mapping| holding(ranges, mapping.new.start).is_some());
        mappings.sort_unstable_by_key(|mapping| (mapping.new.start, mapping.index));
        let mut end = 0;
        for mapping in mappings {
            let own = Mapping::of(mapping.index as usize, &copies.ranges[mapping.index as usize]);
            let callee = mapping.is_callee.then(|| survey.function_at(own.old.start)).flatten();
            let (home, mapping) = callee.map_or((home, mapping), |(unit, _)| (Home::new(survey, unit), own));
            let mut rows = home.surveyed.rows_of(&mapping).peekable();
            if mapping.new.start != end
                || !mapping.new.is_empty() && rows.peek().is_none_or(|it| it.address > mapping.old.start)
            {
                self.end_sequence(end);
            }
            end = mapping.new.end;
            for old in rows {
                let begins = mapping.begins && old.address >= mapping.old.start;
                let (address, file) = (mapping.place(old.address), self.file(home, old.file.into())?);
                let mut row = Row { address, file, ..if begins { old } else { old.continued() } };
                if callee.is_some() {
                    // A debugger would take these for the caller's, and move its breakpoints past them.
                    (row.ends_prologue, row.begins_epilogue) = (false, false);
                }
                let repeats = self.rows.last().is_some_and(|last| Row { address, ..last.continued() } == row);
                if row.is_statement || !(repeats || mapping.new.is_empty()) {
                    self.rows.push(row);
                }
                if row.is_statement {
                    self.statements.push(Statement {
                        new: address,
                        old: old.address,
                        line: (file, row.line),
                    });
                }
            }
        }
        self.end_sequence(end);
        Ok(())
    }

    fn end_sequence(&mut self, address: u64) {
        if self.rows.last().is_some_and(|last| !last.ends_sequence) {
            self.rows.push(Row { address, ends_sequence: true, ..Row::default() });
        }
    }

    /// gdb 13 looks for the end of a prologue among the rows of the function's first file, up to and including the
    /// address after the function. With none of its own there, a function would get its breakpoints in the next
    /// copy, which no padding holds off. That copy then tells of its empty prologue the older way, by two rows.
    ///
    /// `entered` has the range with which each function starts.
    pub fn keep_prologues_apart(&mut self, mut entered: Vec<Range<u64>>) {
        entered.sort_unstable_by_key(|range| range.start);
        let mut doubled = Vec::new();
        for range in entered {
            let [first, next, past] = [range.start, range.end, range.end + 1]
                .map(|address| self.rows.partition_point(|row| row.address < address));
            let rows = &self.rows[first..next];
            let Some(file) = rows.iter().find(|row| !row.ends_sequence).map(|row| row.file) else { continue };
            // gdb forgets a row when one of another file has the same address.
            let is_plain = |same: &&[Row]| same.iter().all(|row| row.ends_sequence || row.file == file);
            let mut groups = rows.chunk_by(|a, b| a.address == b.address).peekable();
            let has_own = groups.peek().is_some_and(is_plain)
                && groups.filter(is_plain).flatten().any(|row| row.ends_prologue && row.line != 0);
            if !has_own {
                doubled.extend((next..past).filter(|&at| std::mem::take(&mut self.rows[at].ends_prologue)));
            }
        }
        doubled.sort_unstable();
        let rows = std::mem::take(&mut self.rows).into_iter().enumerate();
        let counted = rows.map(|(at, row)| (row, 1 + usize::from(doubled.binary_search(&at).is_ok())));
        self.rows = counted.flat_map(|(row, count)| std::iter::repeat_n(row, count)).collect();
    }

    pub fn statements_in(&self, range: &Range<u64>) -> &[Statement] {
        let rest = &self.statements[self.statements.partition_point(|it| it.new < range.start)..];
        &rest[..rest.partition_point(|it| it.new < range.end)]
    }

    pub fn finish(self, version: u16) -> Buffer {
        lines::program(version, &self.directories, &self.files, &self.rows)
    }
}

fn compilation_directory<'a>(home: Home<'_, 'a>) -> Result<&'a [u8]> {
    let unit = home.surveyed.skeleton();
    let first = unit.unit.line_program.as_ref().and_then(|program| program.header().directory(0));
    Ok(first.map(|it| unit.attr_string(it)).transpose()?.or(unit.comp_dir).map_or(&[], |it| it.slice()))
}
