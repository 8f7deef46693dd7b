//! Compares what an unwinder sees at an address of the copy with what it sees in the original.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::unwind::{CallSite, Cfa, ExceptionTable, Fde, FrameRule, Row, STACK_POINTER};
use gimli::DwEhPe;
use iced_x86::Register;
use rustc_hash::FxHashMap;

use crate::fault::{Problem, require};
use crate::original::Original;
use crate::tables::PadEdge;
use crate::walk_context::Context;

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
struct Cursor<'a> {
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
    fn new(binary: &'a Binary<'a>) -> Self {
        let (records, indices) = Default::default();
        Self { binary, records, indices, span: 0..0, current: None, row: 0, site: None }
    }

    fn seek(&mut self, address: u64) {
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

    fn rule(&self) -> Option<&FrameRule<'a>> {
        self.record()?.rows.get(self.row).map(|row| &row.rule)
    }

    /// What the CIE adds to the rule: the return address's column, and whether this is a signal frame.
    fn frame_kind(&self) -> Option<(gimli::Register, bool)> {
        let cie = &self.binary.unwind.cie(self.record()?.fde).entry;
        Some((cie.return_address_register(), cie.is_signal_trampoline()))
    }

    /// The personality routine, and whether that is the address of a pointer to it.
    fn personality(&self) -> Option<(u64, bool)> {
        let field = self.binary.unwind.cie(self.record()?.fde).personality?;
        Some((field.target, DwEhPe(field.encoding.byte()).is_indirect()))
    }

    fn has_table(&self) -> bool {
        self.record().is_some_and(|record| record.fde.exceptions.is_some())
    }

    fn table(&self) -> Option<&ExceptionTable<'a>> {
        self.record()?.table.as_ref()
    }
}

/// A span of the copy and a span of the original.
#[derive(Default)]
struct Spans(Range<u64>, Range<u64>);

impl Spans {
    fn contain(&self, new: u64, old: u64) -> bool {
        self.0.contains(&new) && self.1.contains(&old)
    }
}

/// One thread's cursors into both files.
pub struct Frames<'a> {
    old: Cursor<'a>,
    new: Cursor<'a>,
    /// In the input, at inlined instructions.
    callee: Cursor<'a>,
    /// The spans that were last found to agree in everything. Most instructions lie within them.
    agreed: Spans,
    /// The call sites met so far whose landing pads are pieces.
    pub pad_edges: Vec<PadEdge>,
}

impl<'a> Frames<'a> {
    pub fn new(context: &Context<'a>) -> Self {
        let (old, new) = (Cursor::new(context.input), Cursor::new(context.output));
        Self { old, new, callee: Cursor::new(context.input), agreed: Spans::default(), pad_edges: Vec::new() }
    }

    /// Checks a copied instruction. A signal handler unwinds from its first byte, and a callee from its last.
    #[inline]
    pub fn check_copied(
        &mut self,
        original: &mut Original,
        new: Range<u64>,
        old: Range<u64>,
    ) -> Result<(), Problem> {
        for (new, old) in [(new.start, old.start), (new.end - 1, old.end - 1)] {
            if !self.agreed.contain(new, old) {
                require(self.has_rule_of(new, old, 0), Problem::FrameRule)?;
                self.compare_handlers(original).ok_or(Problem::Exceptions)?;
                self.agreed = Spans(self.new.span.clone(), self.old.span.clone());
            }
        }
        Ok(())
    }

    /// Whether the rule at `new` is that of `old`, with the stack pointer lowered by `stack_depth`.
    pub fn has_rule_of(&mut self, new: u64, old: u64, stack_depth: i64) -> bool {
        if stack_depth == 0 && self.agreed.contain(new, old) {
            return true;
        }
        self.new.seek(new);
        self.old.seek(old);
        let Some((new, old)) = self.new.rule().zip(self.old.rule()) else {
            return self.new.current.is_none() && self.old.current.is_none();
        };
        let cfa = match old.cfa {
            Cfa::Register(STACK_POINTER, offset) => {
                Cfa::Register(STACK_POINTER, offset.wrapping_add(stack_depth))
            }
            other => other,
        };
        new.cfa == cfa
            && new.registers[..] == old.registers[..]
            && new.args_size == old.args_size
            && self.new.frame_kind() == self.old.frame_kind()
            && !old.depends_on_address()
    }

    /// Whether the input has no frame and no exception table at `old`.
    pub fn is_bare(&mut self, old: u64) -> bool {
        self.callee.seek(old);
        self.callee.rule().is_some_and(FrameRule::is_frameless) && !self.callee.has_table()
    }

    /// Whether an exception at `new` may lead to a landing pad.
    pub fn has_landing_pad(&mut self, new: u64) -> bool {
        self.new.seek(new);
        self.new.site.as_ref().is_some_and(|site| site.landing_pad.is_some())
    }

    /// The register that gives the frame address at `new`; `None` if an expression does.
    pub fn frame_register(&mut self, new: u64) -> Option<Register> {
        use Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
        let by_number = [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
        self.new.seek(new);
        match self.new.rule().map(|rule| rule.cfa) {
            Some(Cfa::Register(number, _)) => by_number.get(usize::from(number)).copied(),
            Some(Cfa::Expression(_)) => None,
            None => Some(RSP),
        }
    }

    /// Compares what happens to an exception at the two cursors.
    fn compare_handlers(&mut self, original: &mut Original) -> Option<()> {
        let same = |condition: bool| condition.then_some(());
        same(
            self.new.personality() == self.old.personality() && self.new.has_table() == self.old.has_table(),
        )?;
        if !self.old.has_table() {
            return Some(());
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
        let edge = PadEdge { pad, covered: new.range.clone() };
        if original.context.pieces.code.contains(&pad) && self.pad_edges.last() != Some(&edge) {
            self.pad_edges.push(edge);
        }
        same(original.is_equivalent(pad, old_pad))
    }
}
