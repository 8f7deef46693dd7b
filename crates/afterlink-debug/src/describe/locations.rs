//! Says where a variable is in each part of a copy.

use std::ops::Range;

use afterlink_elf::instruction_map::StaleRegisters;
use gimli::constants::*;
use gimli::{AttributeValue, Expression, RawLocListEntry};

use super::attributes::Code;
use super::expression::FrameBase;
use super::tree::Home;
use super::{Describer, expression};
use crate::Slice;
use crate::address_map::{Mapping, cover, joined};
use crate::encode::{Buffer, Link, Part};
use crate::error::Result;

/// An expression, and the new code in which it holds.
type Location = (Vec<Range<u64>>, Buffer);

impl<'s, 'a> Describer<'s, 'a> {
    /// Gives the next entry a copy of the location list `list`.
    pub(super) fn copy_locations(
        &mut self,
        home: Home<'s, 'a>,
        name: DwAt,
        list: AttributeValue<Slice<'a>>,
        code: Code,
    ) -> Result<()> {
        let Some(mut reader) = home.unit.attr_locations(list)? else { return Ok(()) };
        let mut locations = Vec::new();
        while let Some(mut raw) = reader.next_raw()? {
            let is_empty = widen_if_empty(&mut raw);
            let Some(old) = reader.convert_raw(raw)? else { continue };
            if !is_empty {
                let mappings = code.mappings.within(old.range.begin..old.range.end);
                locations.extend(place(mappings, |stale| translate(home, name, old.data, code, stale)));
            } else if let Some((_, entry)) = code.entry.filter(|entry| entry.0 == old.range.begin)
                && code.inlined.is_none()
                && let Some(new) = expression::copy(home, old.data, None, None)
            {
                // gdb heeds an empty range only at the start of a function, where it gives an argument's value.
                locations.push((std::iter::once(entry..entry).collect(), new));
            }
        }
        self.add_location_list(name, &locations);
        Ok(())
    }

    /// Gives the next entry the location `old`, which holds in its whole scope. A stale register can make a list of it.
    pub(super) fn copy_single_location(
        &mut self,
        home: Home<'s, 'a>,
        name: DwAt,
        old: Expression<Slice<'a>>,
        code: Code,
    ) {
        let locations =
            place(code.mappings.all().iter().cloned(), |stale| translate(home, name, old, code, stale));
        match &locations[..] {
            [(ranges, new)] if *ranges == cover(code.mappings.all()) => {
                self.entries.attribute(name, DW_FORM_exprloc).block(new)
            }
            _ => self.add_location_list(name, &locations),
        }
    }

    fn add_location_list(&mut self, name: DwAt, locations: &[Location]) {
        let entries =
            locations.iter().flat_map(|(ranges, new)| ranges.iter().map(move |range| (range.clone(), new)));
        if entries.clone().next().is_some() {
            let offset = self.locations.locations(entries);
            self.entries.attribute(name, DW_FORM_sec_offset).link(Link::Own(Part::Locations), offset);
        }
    }
}

/// What the expression `old` of the attribute `name` becomes where `stale` holds.
fn translate<'a>(
    home: Home<'_, 'a>,
    name: DwAt,
    old: Expression<Slice<'a>>,
    code: Code,
    stale: Option<&StaleRegisters>,
) -> Option<Buffer> {
    match FrameBase::of(home, old.0) {
        // A frame base is an address, which a register only holds.
        Some(base @ FrameBase::Register(_)) if name == DW_AT_frame_base && stale.is_some() => {
            base.compute(stale)
        }
        _ => expression::copy(home, old, code.inlined, stale),
    }
}

/// Each expression that `translate` gives in `mappings`, with the new code in which it holds.
fn place(
    mappings: impl Iterator<Item = Mapping>,
    translate: impl Fn(Option<&StaleRegisters>) -> Option<Buffer>,
) -> Vec<Location> {
    let (mut locations, mut last) = (Vec::<Location>::new(), None);
    for Mapping { new: code, stale, .. } in mappings.filter(|mapping| !mapping.new.is_empty()) {
        if last.as_ref().is_none_or(|(earlier, _)| *earlier != stale) {
            let index = translate(stale.as_deref()).map(|new| {
                locations.iter().position(|it| it.1.bytes == new.bytes).unwrap_or_else(|| {
                    locations.push((Vec::new(), new));
                    locations.len() - 1
                })
            });
            last = Some((stale, index));
        }
        if let Some((_, Some(index))) = last {
            locations[index].0.push(code);
        }
    }
    locations.into_iter().map(|(ranges, new)| (joined(ranges.into_iter()), new)).collect()
}

/// gimli skips empty ranges.
fn widen_if_empty(entry: &mut RawLocListEntry<Slice>) -> bool {
    use RawLocListEntry::{AddressOrOffsetPair, OffsetPair, StartEnd, StartLength, StartxLength};
    match entry {
        AddressOrOffsetPair { begin, end, .. }
        | OffsetPair { begin, end, .. }
        | StartEnd { begin, end, .. }
            if begin == end =>
        {
            *end = end.saturating_add(1);
        }
        StartLength { length: length @ 0, .. } | StartxLength { length: length @ 0, .. } => *length = 1,
        _ => return false,
    }
    true
}
