//! Puts amended units and new ones together, into whole sections.

use std::collections::BTreeMap;
use std::ops::Range;

use afterlink_elf::file::write::Rope;
use gimli::SectionId;

use crate::container::{Container, MAX_SECTION_SIZE, TOO_LARGE};
use crate::describe::NewUnit;
use crate::encode::{Buffer, Link, Lists, Part};
use crate::error::{Result, Trouble};
use crate::survey::{Amendment, Field};

/// A section of the input with its changes.
struct Growing<'a> {
    old: &'a [u8],
    /// New bytes for old ones, by where those start.
    replacements: BTreeMap<usize, (usize, Vec<u8>)>,
    additions: Vec<Vec<u8>>,
    size: usize,
}

struct Sections<'a> {
    container: &'a Container,
    changed: BTreeMap<&'static str, Growing<'a>>,
}

/// The new contents of each section that changes.
pub(crate) fn sections<'a>(
    container: &'a Container,
    units: Vec<NewUnit>,
    mut amendments: Vec<Amendment>,
) -> Result<BTreeMap<&'static str, Rope<'a>>> {
    let _phase = tracing::info_span!("link units").entered();
    let mut sections = Sections { container, changed: BTreeMap::new() };
    sections.replace_line_programs(&mut amendments)?;
    amendments.iter().try_for_each(|amendment| sections.amend(amendment))?;
    sections.add(units)?;
    sections.changed.into_iter().map(|(name, section)| Ok((name, section.finish()?))).collect()
}

fn section_of(part: Part, version: u16) -> SectionId {
    match (part, version >= 5) {
        (Part::Info, _) => SectionId::DebugInfo,
        (Part::Abbreviations, _) => SectionId::DebugAbbrev,
        (Part::Lines, _) => SectionId::DebugLine,
        (Part::Ranges, false) => SectionId::DebugRanges,
        (Part::Ranges, true) => SectionId::DebugRngLists,
        (Part::Locations, false) => SectionId::DebugLoc,
        (Part::Locations, true) => SectionId::DebugLocLists,
    }
}

impl<'a> Sections<'a> {
    fn get(&mut self, id: SectionId) -> Result<&mut Growing<'a>> {
        let old = self.container.contents(id.name())?;
        let unchanged =
            || Growing { old, replacements: BTreeMap::new(), additions: Vec::new(), size: old.len() };
        Ok(self.changed.entry(id.name()).or_insert_with(unchanged))
    }

    fn set(&mut self, Field { section, offset, size }: Field, value: u64) -> Result<()> {
        let bytes = value
            .to_le_bytes()
            .get(..size)
            .ok_or(Trouble::Unsupported("an offset has an unusual form"))?
            .to_vec();
        self.get(section)?.replacements.insert(offset, (offset + size, bytes));
        Ok(())
    }

    /// Makes room for `size` bytes at the end of a section, and returns their offset.
    fn reserve(&mut self, id: SectionId, size: usize) -> Result<usize> {
        if size == 0 {
            return Ok(0);
        }
        let section = self.get(id)?;
        section.size += size;
        Ok(section.size - size)
    }

    /// Fills the oldest room that is still empty.
    fn fill(&mut self, id: SectionId, bytes: Vec<u8>) -> Result<()> {
        if !bytes.is_empty() {
            self.get(id)?.additions.push(bytes);
        }
        Ok(())
    }

    fn replace_line_programs(&mut self, amendments: &mut [Amendment]) -> Result<()> {
        let programs = amendments.iter_mut().filter_map(|amendment| amendment.line_program.take());
        let programs: BTreeMap<_, _> = programs.map(|(old, new)| (old.start, (old.end, new))).collect();
        let mut shift = 0;
        let shifts = programs.iter().map(|(start, (end, new))| {
            shift += new.len() as isize - (end - start) as isize;
            (*end, shift)
        });
        let shifts: Vec<(usize, isize)> = shifts.collect();
        for &(field, offset) in amendments.iter().flat_map(|amendment| &amendment.line_references) {
            if let Some(&(_, shift)) = shifts[..shifts.partition_point(|it| it.0 <= offset)].last() {
                self.set(field, offset.wrapping_add_signed(shift) as u64)?;
            }
        }
        if !programs.is_empty() {
            let section = self.get(SectionId::DebugLine)?;
            (section.size, section.replacements) = (section.size.wrapping_add_signed(shift), programs);
        }
        Ok(())
    }

    fn amend(&mut self, amendment: &Amendment) -> Result<()> {
        amendment.values.iter().try_for_each(|&(field, value)| self.set(field, value))?;
        let (mut lists, id) = (Lists::new(amendment.version), section_of(Part::Ranges, amendment.version));
        let offsets = amendment.lists.iter().map(|list| {
            let start = lists.reset_base();
            start.unwrap_or(lists.ranges(&list.ranges))
        });
        let offsets: Vec<usize> = offsets.collect();
        let bytes = lists.finish().bytes;
        let start = self.reserve(id, bytes.len())?;
        for (list, offset) in amendment.lists.iter().zip(offsets) {
            self.set(list.field, (start + offset).wrapping_sub(list.base) as u64)?;
        }
        self.fill(id, bytes)
    }

    fn add(&mut self, units: Vec<NewUnit>) -> Result<()> {
        const PARTS: [Part; 5] =
            [Part::Info, Part::Abbreviations, Part::Lines, Part::Ranges, Part::Locations];
        let (mut starts, mut functions) = (Vec::new(), Vec::new());
        for unit in &units {
            let each = PARTS
                .iter()
                .map(|&part| self.reserve(section_of(part, unit.version), unit.parts[part as usize].len()));
            let own = each.collect::<Result<Vec<usize>>>()?;
            for (offset, ranges) in &unit.functions {
                functions
                    .extend(ranges.iter().map(|range| (range.clone(), own[Part::Info as usize] + offset)));
            }
            starts.push(own);
        }
        functions.sort_by_key(|function| function.0.start);
        let has_address_index = self.container.section(SectionId::DebugAranges.name()).is_some();
        let stays_in_unit = self.container.section(SectionId::DebugTypes.name()).is_some();
        for (unit, starts) in units.into_iter().zip(starts) {
            // See `Surveyed::is_out_of_reach`.
            let (own, size) = (starts[Part::Info as usize], unit.parts[Part::Info as usize].len());
            let reach = if stays_in_unit { own..own + size } else { 0..usize::MAX };
            let function_at = |address: u64| {
                let (range, offset) =
                    functions[..functions.partition_point(|it| it.0.start <= address)].last()?;
                (range.contains(&address) && reach.contains(offset)).then_some(*offset)
            };
            if has_address_index {
                let set = address_set(starts[Part::Info as usize], &unit.ranges);
                self.reserve(SectionId::DebugAranges, set.len())?;
                self.fill(SectionId::DebugAranges, set)?;
            }
            for (part, buffer) in PARTS.into_iter().zip(unit.parts) {
                self.fill(section_of(part, unit.version), resolve(buffer, &starts, function_at))?;
            }
        }
        Ok(())
    }
}

/// `starts` has the offset of each part of the buffer's unit, and `function_at` gives that of each copy's entry.
fn resolve(
    Buffer { mut bytes, links }: Buffer,
    starts: &[usize],
    function_at: impl Fn(u64) -> Option<usize>,
) -> Vec<u8> {
    for (at, link) in links {
        let field: &mut [u8; 4] = bytes[at..].first_chunk_mut().expect("a link has four bytes");
        let value = match link {
            Link::Own(part) => Some(u32::from_le_bytes(*field) as usize + starts[part as usize]),
            Link::Function(address) => function_at(address),
            _ => None,
        };
        value.into_iter().for_each(|value| *field = (value as u32).to_le_bytes());
    }
    bytes
}

/// The record in `.debug_aranges` for the unit at `offset`.
fn address_set(offset: usize, ranges: &[Range<u64>]) -> Vec<u8> {
    let mut set = Buffer::default();
    set.push(&[0, 0, 0, 0, 2, 0]);
    set.push(&(offset as u32).to_le_bytes());
    // The sizes of an address and a segment, and padding.
    set.push(&[8, 0, 0, 0, 0, 0]);
    for range in ranges.iter().chain([&(0..0)]) {
        set.push([range.start, range.end - range.start].map(u64::to_le_bytes).as_flattened());
    }
    set.close_length(0);
    set.bytes
}

impl<'a> Growing<'a> {
    fn finish(self) -> Result<Rope<'a>> {
        const OVERLAP: Trouble = Trouble::Unsupported("its records overlap");
        if self.size as u64 > MAX_SECTION_SIZE {
            return Err(TOO_LARGE);
        }
        let (mut rope, mut kept) = (Rope::new(), 0);
        for (start, (end, bytes)) in self.replacements {
            rope.extend([self.old.get(kept..start).ok_or(OVERLAP)?.into(), bytes.into()]);
            kept = end;
        }
        rope.push(self.old.get(kept..).ok_or(OVERLAP)?.into());
        rope.extend(self.additions.into_iter().map(Into::into));
        Ok(rope)
    }
}
