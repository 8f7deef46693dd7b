//! Writes the unit that describes the copies of one unit's code.

mod attributes;
mod calls;
mod expression;
mod locations;
mod references;
mod rows;
mod scopes;
mod tree;

use std::ops::Range;

use afterlink_elf::instruction_map::{InstructionMap, MappedRange};
use afterlink_elf::{AddressSet, Binary};
use gimli::UnitOffset;
use gimli::constants::*;
use rayon::prelude::*;

use self::references::References;
use self::rows::LineTable;
use self::tree::Home;
use crate::Loss;
use crate::address_map::{AddressMap, Mapping, cover};
use crate::encode::{Buffer, Entries, Link, Lists, Part};
use crate::error::Result;
use crate::survey::Survey;

/// New code, in which no address comes twice.
pub(crate) struct Copies<'a> {
    pub ranges: &'a [MappedRange],
    /// Each range as part of the function whose frame it runs in.
    pub mappings: AddressMap,
}

impl<'a> Copies<'a> {
    pub fn new(ranges: &'a [MappedRange]) -> Self {
        let mappings = ranges.iter().enumerate().map(|(index, range)| Mapping::in_frame(index, range));
        Self { ranges, mappings: AddressMap::new(mappings.collect()) }
    }
}

/// The original bytes that have a copy: their own, an inlined one, or a twin's.
pub(crate) fn originals(output: &Binary, origins: &InstructionMap) -> AddressSet {
    let originals = AddressSet::new(output.contents());
    let folded = origins.twins.par_iter().flat_map_iter(|(_, ranges)| ranges);
    origins.ranges.par_iter().chain(folded).for_each(|range| {
        for old in [range.original(), range.frame()] {
            for address in old.start.0..old.end.0 {
                originals.insert(address);
            }
        }
    });
    originals
}

/// A unit that is complete but for its offsets in the sections.
pub(crate) struct NewUnit {
    pub version: u16,
    /// By [`Part`].
    pub parts: [Buffer; 5],
    pub ranges: Vec<Range<u64>>,
    /// The offset and the addresses of each function's entry.
    pub functions: Vec<(usize, Vec<Range<u64>>)>,
}

/// Describes the copies of the surveyed unit with this `index`, as fully as can be.
pub(crate) fn unit(survey: &Survey, index: usize, copies: &Copies) -> (Option<NewUnit>, Option<Loss>) {
    let describe = |has_variables| Describer::run(survey, index, copies, has_variables);
    let unit = || survey.units[index].name();
    match describe(true).map(|it| (it, None)).or_else(|first| describe(false).map(|it| (it, Some(first)))) {
        Ok((new, trouble)) => {
            (new, trouble.map(|it| Loss::Variables { unit: unit(), cause: it.to_string() }))
        }
        Err(trouble) => (None, Some(Loss::Unit { unit: unit(), cause: trouble.to_string() })),
    }
}

struct Describer<'s, 'a> {
    survey: &'s Survey<'a>,
    copies: &'s Copies<'s>,
    /// The unit whose copies are described.
    index: usize,
    version: u16,
    /// Without variables, only names and places are kept, which needs no types.
    has_variables: bool,
    entries: Entries,
    ranges: Lists,
    locations: Lists,
    lines: LineTable<'a>,
    references: References,
    /// The namespaces and types that are open, with the index of the unit that each is from.
    path: Vec<(usize, UnitOffset)>,
}

impl<'s, 'a> Describer<'s, 'a> {
    fn run(
        survey: &'s Survey<'a>,
        index: usize,
        copies: &'s Copies,
        has_variables: bool,
    ) -> Result<Option<NewUnit>> {
        let home = Home::new(survey, index);
        let mappings = copies.mappings.of(&home.surveyed.ranges);
        let ranges = cover(&mappings);
        if ranges.is_empty() {
            return Ok(None);
        }
        let version = home.unit.encoding().version.clamp(4, 5);
        let mut this = Self {
            survey,
            copies,
            index,
            version,
            has_variables,
            entries: Entries::default(),
            ranges: Lists::new(version),
            locations: Lists::new(version),
            lines: LineTable::new(home)?,
            references: References::default(),
            path: Vec::new(),
        };
        this.lines.place_rows(survey, copies, home, mappings, &ranges)?;
        this.open_root(home, &ranges)?;

        for (offset, path) in home.surveyed.outline.private.iter().filter(|_| has_variables) {
            this.enter(home, path)?;
            this.make_visible(home, *offset)?;
        }
        this.resolve_references()?;
        let mut functions = Vec::new();
        for function in &home.surveyed.outline.functions {
            functions.extend(this.function(home, function)?);
            this.resolve_references()?;
        }
        this.enter(home, &[])?;
        this.entries.close();
        this.lines.keep_prologues_apart(functions.iter().map(|(_, ranges)| ranges[0].clone()).collect());

        let Self { entries: Entries { mut info, mut abbreviations, .. }, lines, .. } = this;
        info.close_length(0);
        abbreviations.push(&[0]);
        let parts =
            [info, abbreviations, lines.finish(version), this.ranges.finish(), this.locations.finish()];
        Ok(Some(NewUnit { version, parts, ranges, functions }))
    }

    fn open_root(&mut self, home: Home<'s, 'a>, ranges: &[Range<u64>]) -> Result<()> {
        let info = &mut self.entries.info;
        info.push(&[0, 0, 0, 0, self.version as u8, 0]);
        info.push(if self.version >= 5 { &[DW_UT_compile.0, 8] } else { &[] });
        info.link(Link::Own(Part::Abbreviations), 0);
        info.push(if self.version >= 5 { &[] } else { &[8] });

        let root = home.unit.entry(home.unit.header.root_offset())?;
        self.copy_named(home, &root, &[DW_AT_producer, DW_AT_language, DW_AT_name])?;
        if let Some(directory) = home.surveyed.skeleton().comp_dir.or(home.unit.comp_dir) {
            self.entries.attribute(DW_AT_comp_dir, DW_FORM_string).string(&directory);
        } else {
            // `dwz` may have moved the text to its shared file.
            self.copy_named(home, &root, &[DW_AT_comp_dir])?;
        }
        self.entries.attribute(DW_AT_stmt_list, DW_FORM_sec_offset).link(Link::Own(Part::Lines), 0);
        self.entries.attribute(DW_AT_low_pc, DW_FORM_addr).push(&[0; 8]);
        // libbacktrace joins a range to the one before it across a gap of one byte. If that byte is another unit's,
        // it then finds no unit for the addresses behind it. It joins nothing in falling order.
        let mut ranges = ranges.to_vec();
        if ranges.array_windows().any(|[first, second]| first.end + 1 == second.start) {
            ranges.reverse();
        }
        self.add_range_list(&ranges);
        self.entries.open(DW_TAG_compile_unit);
        Ok(())
    }

    /// Makes the next entry a child of the namespaces and types of `path`, which are declared again here.
    fn enter(&mut self, home: Home<'s, 'a>, path: &[UnitOffset]) -> Result<()> {
        let shared =
            self.path.iter().zip(path).take_while(|&(&open, &wanted)| open == (home.index, wanted)).count();
        self.path.drain(shared..).for_each(|_| self.entries.close());
        for &offset in &path[shared..] {
            let entry = home.unit.entry(offset)?;
            self.copy_named(home, &entry, &[DW_AT_name, DW_AT_export_symbols])?;
            if ![DW_TAG_namespace, DW_TAG_module].contains(&entry.tag()) {
                self.entries.attribute(DW_AT_declaration, DW_FORM_flag_present);
            }
            self.entries.open(entry.tag());
            self.path.push((home.index, offset));
        }
        Ok(())
    }

    /// Gives the next entry these addresses.
    fn add_ranges(&mut self, ranges: &[Range<u64>]) {
        match ranges {
            [range] => self.add_range(range.clone()),
            _ => self.add_range_list(ranges),
        }
    }

    fn add_range(&mut self, range: Range<u64>) {
        self.entries.attribute(DW_AT_low_pc, DW_FORM_addr).push(&range.start.to_le_bytes());
        self.entries
            .attribute(DW_AT_high_pc, DW_FORM_data4)
            .push(&((range.end - range.start) as u32).to_le_bytes());
    }

    fn add_range_list(&mut self, ranges: &[Range<u64>]) {
        let offset = self.ranges.ranges(ranges);
        self.entries.attribute(DW_AT_ranges, DW_FORM_sec_offset).link(Link::Own(Part::Ranges), offset);
    }
}
