//! One pass over the input's units, which finds what describes copied code and what a patch has made dangerous.

mod outline;
mod patches;
mod split;

use std::ops::Range;

use afterlink_elf::AddressSet;
use afterlink_elf::instruction_map::InstructionMap;
use gimli::{Unit, UnitHeader, UnitRef, UnitType};
use rayon::prelude::*;

pub(crate) use self::outline::{Function, NAMED_TYPES, Outline};
use self::patches::Patches;
pub(crate) use self::patches::{Amendment, Field};
pub(crate) use self::split::SplitFiles;
use crate::address_map::{Mapping, joined};
use crate::error::{Result, Trouble};
use crate::lines::{self, Row};
use crate::{Dwarf, Entry, Loss, Slice};

pub(crate) struct Survey<'a> {
    /// The units that describe code which was copied or inlined.
    pub units: Vec<Surveyed<'a>>,
    /// One for every unit of the input.
    pub amendments: Vec<Amendment>,
    pub losses: Vec<Loss>,
    /// Each range of each function, by rising address, with the indices of its unit and of the function.
    functions: Vec<(Range<u64>, usize, usize)>,
}

pub(crate) struct Surveyed<'a> {
    main: &'a Dwarf<'a>,
    unit: Unit<Slice<'a>>,
    /// The unit that has the entries, if `unit` is only its skeleton.
    split: Option<(Dwarf<'a>, Unit<Slice<'a>>)>,
    /// Whether a reader of this file cannot follow a reference from one unit to another.
    units_stand_alone: bool,
    pub ranges: Vec<Range<u64>>,
    pub outline: Outline<'a>,
    /// The rows of copied code by rising address, each with the distance to the next address that has one.
    rows: Vec<(Row, u32)>,
}

impl<'a> Survey<'a> {
    pub fn run(
        dwarf: &'a Dwarf<'a>,
        split: &'a SplitFiles<'a>,
        copied: &AddressSet,
        origins: &InstructionMap,
    ) -> Result<Self> {
        let _phase = tracing::info_span!("survey units").entered();
        let headers = dwarf.units().chain(dwarf.type_units()).collect::<gimli::Result<Vec<_>>>()?;
        let mut cache = gimli::AbbreviationsCache::new();
        cache.populate(gimli::AbbreviationsCacheStrategy::Duplicates, &dwarf.debug_abbrev, dwarf.units());
        // gdb 13 loses its way between units when there is a `.debug_types`. A Zig program's own reader uses the
        // wrong abbreviations in another unit, and then names no frame of any stack trace.
        let units_stand_alone = !gimli::Section::reader(&dwarf.debug_types).is_empty()
            || headers.par_iter().any(|header| is_from_zig(dwarf, &cache, header) == Some(true));
        let sites: Vec<u64> = origins.patches.iter().map(|site| site.0).collect();
        let patches = Patches { sites: &sites, size: origins.patch_size };
        let surveyor = Surveyor { dwarf, split, cache, copied, patches, units_stand_alone };
        let results =
            headers.into_par_iter().enumerate().map(|(index, header)| surveyor.visit(index, header));
        let mut survey = Self { units: vec![], amendments: vec![], losses: vec![], functions: vec![] };
        for (unit, amendment, loss) in results.collect::<Result<Vec<_>>>()? {
            survey.units.extend(unit);
            survey.amendments.push(amendment);
            survey.losses.extend(loss);
        }
        for (unit, surveyed) in survey.units.iter().enumerate() {
            for (index, function) in surveyed.outline.functions.iter().enumerate() {
                survey.functions.extend(function.ranges.iter().map(|range| (range.clone(), unit, index)));
            }
        }
        survey.functions.sort_by_key(|function| function.0.start);
        Ok(survey)
    }

    /// The function that has `address`, with the index of its unit.
    pub fn function_at(&self, address: u64) -> Option<(usize, &Function)> {
        let (range, unit, index) =
            self.functions[..self.functions.partition_point(|it| it.0.start <= address)].last()?;
        range.contains(&address).then(|| (*unit, &self.units[*unit].outline.functions[*index]))
    }
}

impl<'a> Surveyed<'a> {
    /// The unit that has the line program.
    pub fn skeleton(&self) -> UnitRef<'_, Slice<'a>> {
        self.unit.unit_ref(self.main)
    }

    /// The unit that has the entries.
    pub fn entries(&self) -> UnitRef<'_, Slice<'a>> {
        self.split.as_ref().map_or(self.skeleton(), |(dwarf, unit)| unit.unit_ref(dwarf))
    }

    /// Whether new units must import its entries instead of referring to them. They cannot refer to another file.
    pub fn is_out_of_reach(&self) -> bool {
        self.is_split() || self.units_stand_alone
    }

    /// Whether its entries lie in another file.
    pub fn is_split(&self) -> bool {
        self.split.is_some()
    }

    pub fn name(&self) -> String {
        name(&self.entries())
    }

    /// The rows for the original code of `mapping`. The first may start before it.
    pub fn rows_of(&self, mapping: &Mapping) -> impl Iterator<Item = Row> {
        let mut first = self.rows.partition_point(|(row, _)| row.address < mapping.old.start);
        let starts_with_row = self.rows.get(first).is_some_and(|(row, _)| row.address == mapping.old.start);
        let reaches = |(row, size): &(Row, u32)| row.address + u64::from(*size) > mapping.old.start;
        first -= usize::from(!starts_with_row && self.rows[..first].last().is_some_and(reaches));
        self.rows[first..].iter().map(|it| it.0).take_while(|row| row.address < mapping.old.end)
    }
}

fn name(unit: &Unit<Slice>) -> String {
    unit.name.map_or_else(
        || format!("the unit at {:#x}", unit.header.offset().0),
        |it| it.to_string_lossy().into(),
    )
}

/// Whether Zig's compiler wrote the unit. Returns `None` if its producer cannot be read.
fn is_from_zig<'a>(
    dwarf: &Dwarf<'a>,
    cache: &gimli::AbbreviationsCache,
    header: &UnitHeader<Slice<'a>>,
) -> Option<bool> {
    let abbreviations = cache.get(&dwarf.debug_abbrev, header.debug_abbrev_offset()).ok()?;
    let root = header.entry(&abbreviations, header.root_offset()).ok()?;
    let producer = dwarf.attr_line_string(root.attr_value(gimli::DW_AT_producer)?).ok()?;
    Some(producer.starts_with(b"zig "))
}

/// The attribute `name` of `entry`, if that is an address.
pub(crate) fn address<'a>(
    unit: UnitRef<Slice<'a>>,
    entry: &Entry<'a>,
    name: gimli::DwAt,
) -> Result<Option<u64>> {
    Ok(entry.attr_value(name).map_or(Ok(None), |value| unit.attr_address(value))?)
}

/// The addresses of `entry`, in its own order. Linkers point those of discarded code at zero or one.
pub(crate) fn ranges<'a>(unit: UnitRef<Slice<'a>>, entry: &Entry<'a>) -> Result<Vec<Range<u64>>> {
    let (mut reader, mut ranges) = (unit.die_ranges(entry)?, Vec::new());
    while let Some(range) = reader.next()? {
        ranges.extend((range.begin > 1 && range.begin < range.end).then_some(range.begin..range.end));
    }
    Ok(ranges)
}

struct Surveyor<'a, 's> {
    dwarf: &'a Dwarf<'a>,
    split: &'a SplitFiles<'a>,
    cache: gimli::AbbreviationsCache,
    copied: &'s AddressSet,
    patches: Patches<'s>,
    units_stand_alone: bool,
}

impl<'a> Surveyor<'a, '_> {
    /// Fails only if not even the unit's addresses can be read, so that nothing is known to be safe.
    fn visit(
        &self,
        index: usize,
        header: UnitHeader<Slice<'a>>,
    ) -> Result<(Option<Surveyed<'a>>, Amendment, Option<Loss>)> {
        let abbreviations = self.cache.get(&self.dwarf.debug_abbrev, header.debug_abbrev_offset())?;
        let mut amendment = Amendment::new(self.dwarf, &header, &abbreviations)?;
        let root = header.entry(&abbreviations, header.root_offset())?;
        let has_code = root.has_attr(gimli::DW_AT_ranges) || root.has_attr(gimli::DW_AT_high_pc);
        if !has_code || matches!(header.type_(), UnitType::Type { .. }) {
            return Ok((None, amendment, None));
        }
        let unit = Unit::new_with_abbreviations(self.dwarf, header, abbreviations)?;
        let ranges = joined(ranges(unit.unit_ref(self.dwarf), &root)?.into_iter());
        if !ranges.iter().any(|range| self.copied.first_in(range.clone()).is_some()) {
            return Ok((None, amendment, None));
        }
        let (split, loss) = match self.split.find(index, &unit) {
            Ok(split) => (split, None),
            Err(loss) => (None, Some(loss)),
        };
        let (outline, rows) = Default::default();
        let units_stand_alone = self.units_stand_alone;
        let mut surveyed =
            Surveyed { main: self.dwarf, unit, split, units_stand_alone, ranges, outline, rows };
        let mut filled = amendment.clone();
        match self.fill(&mut surveyed, &mut filled) {
            Ok(()) => Ok((Some(surveyed), filled, loss)),
            Err(trouble) => {
                amendment
                    .unsafe_patches
                    .extend(surveyed.ranges.iter().flat_map(|it| self.patches.within(it)));
                Ok((None, amendment, Some(Loss::Unit { unit: surveyed.name(), cause: trouble.to_string() })))
            }
        }
    }

    fn fill(&self, surveyed: &mut Surveyed<'a>, amendment: &mut Amendment) -> Result<()> {
        let (unit, is_skeleton) = (surveyed.entries(), surveyed.unit.dwo_id.is_some());
        if unit.encoding().address_size != 8 {
            return Err(Trouble::Unsupported("its addresses are not 64 bits wide"));
        }
        let outline =
            Outline::read(unit, surveyed.is_out_of_reach(), self.copied, |scope| match is_skeleton {
                // The files of split units belong to the build, and are never changed.
                true => amendment.refuse_patches(unit, scope, self.patches),
                false => amendment.move_out_of_patches(unit, scope, self.patches),
            })?;
        surveyed.outline = outline;
        let Some(program) = surveyed.unit.line_program.clone() else { return Ok(()) };
        let rows = lines::read(program.clone())?;
        if is_skeleton && !surveyed.is_split() {
            // The missing file may have an inlined function that starts at any row.
            amendment.unsafe_patches.extend(rows.iter().filter_map(|row| self.patches.around(row.address)));
        }

        for sequence in rows.split_inclusive(|row| row.ends_sequence).filter(|rows| rows[0].address > 1) {
            let mut groups = sequence.chunk_by(|a, b| a.address == b.address).peekable();
            while let Some((group, next)) = groups.next().zip(groups.peek()) {
                let (start, end) = (group[0].address, next[0].address);
                if self.copied.first_in(start..end).is_some() {
                    surveyed.rows.extend(group.iter().map(|&row| (row, (end - start) as u32)));
                }
            }
        }
        surveyed.rows.sort_by_key(|(row, _)| row.address);
        surveyed.rows.shrink_to_fit();
        amendment.move_rows_out_of_patches(self.dwarf, program.header(), rows, self.patches)
    }
}
