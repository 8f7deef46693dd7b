//! Keeps breakpoints out of the jumps that were written over original code.
//!
//! A debugger puts a trap where a line or an inlined function starts. Within a patch, that would change where the
//! jump leads. So whatever starts there is moved to the end of the patch, which no control passes through.

use std::ops::Range;

use gimli::constants::*;
use gimli::{
    Abbreviations, Attribute, AttributeValue, LineProgramHeader, Reader, Section, SectionId, UnitHeader,
    UnitRef,
};

use super::{address, ranges};
use crate::encode::Buffer;
use crate::error::{Result, Trouble};
use crate::lines::{self, Row};
use crate::{Dwarf, Entry, Slice};

/// The rising addresses of all patches.
#[derive(Clone, Copy)]
pub(super) struct Patches<'a> {
    pub sites: &'a [u64],
    pub size: u64,
}

impl Patches<'_> {
    /// The patch that has `address` after its first byte.
    pub fn around(self, address: u64) -> Option<u64> {
        self.sites[..self.sites.partition_point(|&site| site < address)]
            .last()
            .copied()
            .filter(|site| address - site < self.size)
    }

    pub fn within(&self, range: &Range<u64>) -> &[u64] {
        &self.sites[self.sites.partition_point(|&it| it < range.start)
            ..self.sites.partition_point(|&it| it < range.end)]
    }

    /// `address`, or the end of the patch that it lies within.
    fn past(self, address: u64) -> u64 {
        self.around(address).map_or(address, |site| site + self.size)
    }
}

/// A number in a section of the input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub section: SectionId,
    pub offset: usize,
    pub size: usize,
}

/// A range list that takes the place of another.
#[derive(Clone)]
pub(crate) struct NewList {
    /// The field that leads to it, and the offset that this counts from.
    pub field: Field,
    pub base: usize,
    pub ranges: Vec<Range<u64>>,
}

/// The changes to one unit of the input.
#[derive(Clone, Default)]
pub(crate) struct Amendment {
    pub version: u16,
    pub values: Vec<(Field, u64)>,
    pub lists: Vec<NewList>,
    /// The bytes that its line program has, and those that replace them.
    pub line_program: Option<(Range<usize>, Vec<u8>)>,
    /// Where it holds the offset of a line program, and that offset. Programs shift as others change size.
    pub line_references: Vec<(Field, usize)>,
    pub unsafe_patches: Vec<u64>,
}

/// The attributes of the entry at `offset`, each with its place.
fn fields<'a>(
    header: &UnitHeader<Slice<'a>>,
    abbreviations: &Abbreviations,
    offset: gimli::UnitOffset,
) -> Result<Vec<(Attribute<Slice<'a>>, Field)>> {
    let mut reader = header.entries_raw(abbreviations, Some(offset))?;
    let specifications = reader.read_abbreviation()?.map_or(&[][..], |it| it.attributes());
    let each = specifications.iter().map(|&specification| {
        let start = reader.next_offset().0;
        let attribute = reader.read_attribute(specification)?;
        let (offset, size) = (header.offset().0 + start, reader.next_offset().0 - start);
        Ok((attribute, Field { section: header.section(), offset, size }))
    });
    each.collect()
}

impl Amendment {
    pub fn new(dwarf: &Dwarf, header: &UnitHeader<Slice>, abbreviations: &Abbreviations) -> Result<Self> {
        let mut line_references = Vec::new();
        for (attribute, field) in fields(header, abbreviations, header.root_offset())? {
            match attribute.value() {
                AttributeValue::DebugLineRef(offset) => line_references.push((field, offset.0)),
                AttributeValue::DebugMacroRef(gimli::DebugMacroOffset(offset))
                | AttributeValue::SecOffset(offset)
                    if [DW_AT_macros, DW_AT_GNU_macros].contains(&attribute.name()) =>
                {
                    line_references.extend(line_reference_of_macros(dwarf, offset)?);
                }
                _ => {}
            }
        }
        Ok(Self { version: header.version(), line_references, ..Self::default() })
    }

    /// Gives up the patches in which `scope`, which cannot be changed, would get a breakpoint.
    pub(super) fn refuse_patches<'a>(
        &mut self,
        unit: UnitRef<Slice<'a>>,
        scope: &Entry<'a>,
        patches: Patches,
    ) -> Result<()> {
        if scope.tag() != DW_TAG_lexical_block {
            let mut starts: Vec<u64> = ranges(unit, scope)?.iter().take(1).map(|range| range.start).collect();
            starts.extend(address(unit, scope, DW_AT_low_pc)?.into_iter().chain(address(
                unit,
                scope,
                DW_AT_entry_pc,
            )?));
            self.unsafe_patches.extend(starts.into_iter().filter_map(|start| patches.around(start)));
        }
        Ok(())
    }

    pub(super) fn move_out_of_patches<'a>(
        &mut self,
        unit: UnitRef<Slice<'a>>,
        scope: &Entry<'a>,
        patches: Patches,
    ) -> Result<()> {
        let address = |name| address(unit, scope, name);
        let (low, entry, ranges) = (address(DW_AT_low_pc)?, address(DW_AT_entry_pc)?, ranges(unit, scope)?);
        let mut bounds = ranges.iter().flat_map(|range| [range.start, range.end]).chain(low).chain(entry);
        if !bounds.any(|bound| patches.around(bound).is_some()) {
            return Ok(());
        }
        // Ends move with starts, so that scopes still nest and neighbours still meet.
        let moved = ranges.iter().map(|range| patches.past(range.start)..patches.past(range.end));
        let moved: Vec<_> = moved.filter(|range| !range.is_empty()).collect();
        for (attribute, field) in fields(&unit.header, &unit.abbreviations, scope.offset())? {
            let in_table = |section, base: usize, index: usize, size: u8| Field {
                section,
                offset: base + index * usize::from(size),
                size: size.into(),
            };
            match (attribute.name(), attribute.value()) {
                (DW_AT_low_pc | DW_AT_high_pc | DW_AT_entry_pc, AttributeValue::Addr(address)) => {
                    self.values.push((field, patches.past(address)));
                }
                (DW_AT_low_pc | DW_AT_high_pc | DW_AT_entry_pc, AttributeValue::DebugAddrIndex(index)) => {
                    let field = in_table(SectionId::DebugAddr, unit.addr_base.0, index.0, 8);
                    self.values.push((field, patches.past(unit.address(index)?)));
                }
                (DW_AT_high_pc, _) if [DW_FORM_data4, DW_FORM_data8].contains(&attribute.form()) => {
                    self.values.push((field, moved.first().map_or(0, |range| range.end - range.start)));
                }
                (DW_AT_high_pc, _) => return Err(Trouble::Unsupported("a scope's size has an unusual form")),
                (DW_AT_ranges, AttributeValue::DebugRngListsIndex(index)) => {
                    let (base, size) = (unit.rnglists_base.0, unit.encoding().format.word_size());
                    let field = in_table(SectionId::DebugRngLists, base, index.0, size);
                    self.lists.push(NewList { field, base, ranges: moved.clone() });
                }
                (DW_AT_ranges, _) => self.lists.push(NewList { field, base: 0, ranges: moved.clone() }),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn move_rows_out_of_patches(
        &mut self,
        dwarf: &Dwarf,
        header: &LineProgramHeader<Slice>,
        mut rows: Vec<Row>,
        patches: Patches,
    ) -> Result<()> {
        let mut is_changed = false;
        for sequence in rows.split_inclusive_mut(|row| row.ends_sequence).filter(|rows| rows[0].address > 1) {
            let end = sequence[sequence.len() - 1].address;
            for &site in patches.within(&(sequence[0].address..end)) {
                let first = sequence.partition_point(|row| row.address <= site);
                let limit = end.min(site + patches.size);
                for row in sequence[first..].iter_mut().take_while(|row| row.address < limit) {
                    (*row, is_changed) = (Row { address: limit, ..row.continued() }, true);
                }
            }
        }
        if !is_changed {
            return Ok(());
        }
        if header.minimum_instruction_length() != 1 {
            return Err(Trouble::Unsupported("its line program counts in units larger than a byte"));
        }
        let (section, start) = (dwarf.debug_line.reader(), header.offset().0);
        let (instructions, prefix) =
            (header.raw_program_buf(), usize::from(header.format().initial_length_size()));
        let mut program = Buffer::default();
        program.push(&section[start..Reader::offset_from(&instructions, section)]);
        lines::write(&mut program, &rows, header.line_encoding(), header.opcode_base());
        // In the 64-bit format the length follows a marker, and its high half stays zero.
        program.set(if prefix == 4 { 0 } else { 4 }, (program.len() - prefix) as u32);
        self.line_program = Some((start..start + prefix + header.unit_length(), program.bytes));
        Ok(())
    }
}

/// The header of a table of macros has a version, flags, and then perhaps the offset of a line program.
fn line_reference_of_macros(dwarf: &Dwarf, offset: usize) -> Result<Option<(Field, usize)>> {
    const IS_64_BIT: u8 = 1;
    const HAS_LINE_PROGRAM: u8 = 2;
    let mut reader = *dwarf.debug_macro.reader();
    reader.skip(offset.saturating_add(2))?;
    let flags = reader.read_u8()?;
    if flags & HAS_LINE_PROGRAM == 0 {
        return Ok(None);
    }
    let size = if flags & IS_64_BIT == 0 { 4 } else { 8 };
    let field = Field { section: SectionId::DebugMacro, offset: offset + 3, size: size.into() };
    Ok(Some((field, reader.read_sized_offset(size)?)))
}
