//! Looks up the CFI row and the LSDA call site of an address, and compares those of the two files as they are written.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::unwind::{CallSite, ExceptionTable, Fde, FrameRule, Row};
use gimli::DwEhPe;
use rustc_hash::FxHashMap;

use crate::analysis::Original;
use crate::fault::{Problem, require};
use crate::processor::Processor;

/// A decoded FDE.
struct Record<'a> {
    fde: &'a Fde,
    /// Empty if they cannot be read.
    rows: Vec<Row<'a>>,
    table: Option<ExceptionTable<'a>>,
    /// Whether the runtime would take a second table for another function's.
    is_known_by_table: bool,
}

/// The unwind information of one file, positioned at one address.
pub struct Cursor<'a> {
    binary: &'a Binary<'a>,
    /// Every FDE met so far. A cursor lasts for one task, which bounds their number.
    records: Vec<Record<'a>>,
    /// The index in `records`, by the FDE's offset.
    indices: FxHashMap<u32, usize>,
    /// The addresses around the position for which everything below is the same.
    span: Range<u64>,
    /// The index of the record that covers the position.
    current: Option<usize>,
    row: usize,
    site: Option<CallSite>,
}

impl<'a> Cursor<'a> {
    pub fn new(binary: &'a Binary<'a>) -> Self {
        let (records, indices) = Default::default();
        Self { binary, records, indices, span: 0..0, current: None, row: 0, site: None }
    }

    pub fn seek(&mut self, address: u64) {
        if self.span.contains(&address) {
            return;
        }
        if !self.record().is_some_and(|record| record.fde.range.contains(&address)) {
            self.current = self.binary.unwind.fde_at(address).map(|fde| self.decode(fde));
        }
        (self.span, self.site) = (address..address.saturating_add(1), None);
        let Some(record) = self.current.map(|index| &self.records[index]) else { return };
        let after = record.rows.partition_point(|row| row.start <= address);
        self.row = after.saturating_sub(1);
        let mut start = record.rows.get(self.row).map_or(address, |row| row.start);
        let mut end = record.rows.get(after).map_or(record.fde.range.end, |row| row.start);
        let sites = record.table.as_ref().map_or(&[][..], |table| &table.sites);
        let (before, rest) = sites.split_at(sites.partition_point(|site| site.range.end <= address));
        start = start.max(before.last().map_or(0, |site| site.range.end));
        match rest.first() {
            Some(site) if site.range.contains(&address) => {
                (start, end) = (start.max(site.range.start), end.min(site.range.end));
                self.site = Some(site.clone());
            }
            Some(site) => end = end.min(site.range.start),
            None => {}
        }
        self.span = start..end;
    }

    fn decode(&mut self, fde: &'a Fde) -> usize {
        *self.indices.entry(fde.offset).or_insert_with(|| {
            let rows = self.binary.unwind.rows(fde).unwrap_or_default();
            let table = ExceptionTable::read(self.binary, fde);
            let is_known_by_table =
                table.as_ref().is_some_and(|it| self.binary.compares_exception_tables(fde) && it.may_catch());
            self.records.push(Record { fde, rows, table, is_known_by_table });
            self.records.len() - 1
        })
    }

    fn record(&self) -> Option<&Record<'a>> {
        self.current.map(|index| &self.records[index])
    }

    /// Whether `address` has the row and the call site of the position.
    pub fn is_alike_at(&self, address: u64) -> bool {
        self.span.contains(&address)
    }

    pub fn is_covered(&self) -> bool {
        self.current.is_some()
    }

    pub fn rule(&self) -> Option<&FrameRule<'a>> {
        self.record()?.rows.get(self.row).map(|row| &row.rule)
    }

    /// What the CIE adds to the rule: the return address's column, and its marks, such as that of a signal frame.
    pub fn frame_kind(&self) -> Option<(gimli::Register, u8)> {
        let cie = self.binary.unwind.cie(self.record()?.fde);
        Some((cie.entry.return_address_register(), cie.marks))
    }

    /// The personality routine, and whether that is the address of a pointer to it.
    fn personality(&self) -> Option<(u64, bool)> {
        let field = self.binary.unwind.cie(self.record()?.fde).personality?;
        Some((field.target, DwEhPe(field.encoding.byte()).is_indirect()))
    }

    pub fn has_table(&self) -> bool {
        self.record().is_some_and(|record| record.fde.exceptions.is_some())
    }

    fn table(&self) -> Option<&ExceptionTable<'a>> {
        self.record()?.table.as_ref()
    }
}

/// A span of the copy and a span of the original that agree in everything.
#[derive(Default)]
struct Agreement {
    new: Range<u64>,
    old: Range<u64>,
    landing_pad: Option<u64>,
}

/// One thread's cursors into both files.
pub struct Cfi<'a> {
    pub old: Cursor<'a>,
    pub new: Cursor<'a>,
    /// In the input, within the callees of pending calls.
    pub callee: Cursor<'a>,
    /// The last one found. Most instructions lie within it.
    agreed: Agreement,
}

impl<'a> Cfi<'a> {
    pub fn new(input: &'a Binary<'a>, output: &'a Binary<'a>) -> Self {
        let (old, new, callee) = (Cursor::new(input), Cursor::new(output), Cursor::new(input));
        Self { old, new, callee, agreed: Agreement::default() }
    }

    #[inline]
    fn is_agreed(&self, new: u64, old: u64) -> bool {
        self.agreed.new.contains(&new) && self.agreed.old.contains(&old)
    }

    /// Checks that two addresses have the same row and the same handlers. Returns the copy's landing pad.
    #[inline]
    pub fn compare<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        new: u64,
        old: u64,
    ) -> Result<Option<u64>, Problem> {
        if !self.is_agreed(new, old) {
            require(self.has_same_rule(new, old), Problem::Cfi)?;
            let landing_pad = self.compare_handlers(original, new, old).ok_or(Problem::Exceptions)?;
            self.agreed = Agreement { new: self.new.span.clone(), old: self.old.span.clone(), landing_pad };
        }
        Ok(self.agreed.landing_pad)
    }

    /// Whether the rows are the same, and mean the same at both addresses.
    #[inline]
    pub fn has_same_rule(&mut self, new: u64, old: u64) -> bool {
        if self.is_agreed(new, old) {
            return true;
        }
        self.new.seek(new);
        self.old.seek(old);
        let Some((new, old)) = self.new.rule().zip(self.old.rule()) else {
            return self.new.current.is_none() && self.old.current.is_none();
        };
        new == old && self.new.frame_kind() == self.old.frame_kind() && !old.depends_on_address()
    }

    /// If the same happens to an exception at both addresses: the copy's landing pad, if it has one.
    pub fn compare_handlers<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        new: u64,
        old: u64,
    ) -> Option<Option<u64>> {
        self.new.seek(new);
        self.old.seek(old);
        let same = |condition: bool| condition.then_some(None);
        same(
            self.new.personality() == self.old.personality() && self.new.has_table() == self.old.has_table(),
        )?;
        if !self.old.has_table() {
            return Some(None);
        }
        let (new_table, old_table) = (self.new.table()?, self.old.table()?);
        same(new_table.format == old_table.format && !new_table.runs_on)?;
        same(!self.old.record()?.is_known_by_table)?;
        let Some((new, old)) = self.new.site.as_ref().zip(self.old.site.as_ref()) else {
            return same(self.new.site.is_none() && self.old.site.is_none());
        };
        same(new_table.actions(new.action)? == old_table.actions(old.action)?)?;
        let Some((pad, old_pad)) = new.landing_pad.zip(old.landing_pad) else {
            return same(new.landing_pad == old.landing_pad);
        };
        same(self.new.rule()?.args_size == self.old.rule()?.args_size)?;
        original.is_equivalent(pad, old_pad).then_some(Some(pad))
    }
}
