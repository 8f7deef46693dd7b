//! Says where a variable is in each part of a copy.

use std::ops::Range;

use gimli::constants::*;
use gimli::{AttributeValue, Expression, RawLocListEntry};

use super::attributes::Code;
use super::tree::Home;
use super::{Describer, expression};
use crate::Slice;
use crate::address_map::{Mapping, joined};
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
                locations.extend(place(home, old.data, code, mappings));
            } else if let Some((_, entry)) = code.entry.filter(|entry| entry.0 == old.range.begin)
                && let Some(new) = expression::copy(home, old.data, code.inlined, None)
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
        old: Expression<Slice<'a>>,
        code: Code,
    ) {
        let Some(new) = expression::copy(home, old, code.inlined, None) else { return };
        let mappings = code.mappings.all();
        if mappings.iter().any(|mapping| is_affected(home, old, &new, code, mapping)) {
            self.add_location_list(DW_AT_location, &place(home, old, code, mappings.iter().cloned()));
        } else {
            self.entries.attribute(DW_AT_location, DW_FORM_exprloc).block(&new);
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

/// What the expression `old` becomes in `mappings`.
fn place<'a>(
    home: Home<'_, 'a>,
    old: Expression<Slice<'a>>,
    code: Code,
    mappings: impl Iterator<Item = Mapping>,
) -> Vec<Location> {
    let mut mappings = mappings.filter(|mapping| !mapping.new.is_empty()).peekable();
    let Some(new) = mappings.peek().and_then(|_| expression::copy(home, old, code.inlined, None)) else {
        return Vec::new();
    };
    let (mut unaffected, mut locations) = (Vec::new(), Vec::new());
    for mapping in mappings {
        if !is_affected(home, old, &new, code, &mapping) {
            unaffected.push(mapping.new);
        } else if let Some(mended) = expression::copy(home, old, code.inlined, mapping.stale) {
            locations.push((vec![mapping.new], mended));
        }
    }
    locations.push((joined(unaffected.into_iter()), new));
    locations
}

/// Whether `new`, the usual copy of `old`, reads a register that is stale in `mapping`.
fn is_affected<'a>(
    home: Home<'_, 'a>,
    old: Expression<Slice<'a>>,
    new: &Buffer,
    code: Code,
    mapping: &Mapping,
) -> bool {
    mapping.stale.is_some()
        && expression::copy(home, old, code.inlined, mapping.stale).is_none_or(|it| it.bytes != new.bytes)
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
