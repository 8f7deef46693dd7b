//! Describes the calls of a copy: those that it makes, and those that were inlined in it.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::Register;
use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::expression::{FrameBase, Inlined};
use super::scopes::{Body, entered_at, instances};
use super::tree::{Home, Tree};
use super::{Describer, expression};
use crate::Entry;
use crate::address_map::{AddressMap, Mapping, cover};
use crate::encode::{Buffer, Link};
use crate::error::Result;
use crate::survey::Function;

/// The attribute that holds a call's return address, if `entry` is a call.
fn return_attribute(entry: &Entry) -> Option<DwAt> {
    match entry.tag() {
        DW_TAG_call_site => Some(DW_AT_call_return_pc),
        DW_TAG_GNU_call_site => Some(DW_AT_low_pc),
        _ => None,
    }
}

/// The index of each call in `tree`, by its return address.
pub(super) fn by_return_address<'a>(home: Home<'_, 'a>, tree: &Tree<'a>) -> FxHashMap<u64, usize> {
    let each = tree.entries.iter().zip(0..);
    each.filter_map(|(entry, index)| Some((home.address(entry, return_attribute(entry)?).ok()??, index)))
        .collect()
}

/// What `caller` passes in registers at the call that returns to `address`.
fn arguments(caller: Body, address: u64) -> Vec<(Register, Buffer)> {
    let parameters = caller.calls.get(&address).into_iter().flat_map(|&call| caller.tree.children(call));
    let known = parameters.filter_map(|index| {
        let expression = |name| caller.tree.entries[index].attr(name)?.exprloc_value();
        let value = expression(DW_AT_call_value).or_else(|| expression(DW_AT_GNU_call_site_value))?;
        let register = expression::register(caller.home, expression(DW_AT_location)?.0)?;
        Some((register, expression::copy(caller.home, value, None, None)?))
    });
    known.collect()
}

impl<'s, 'a> Describer<'s, 'a> {
    /// Shows the callee's code that runs in place of one `call` as an inlined frame.
    pub(super) fn add_inlined_call(
        &mut self,
        caller: Body<'_, 's, 'a>,
        call: &[Mapping],
        inner: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        // A promoted call has several callees, and a callee may have jumped on to another function.
        let mut callees = BTreeMap::<_, (&Function, Vec<Mapping>)>::new();
        for mapping in call {
            let own = Mapping::of(mapping.index as usize, &self.copies.ranges[mapping.index as usize]);
            if let Some((unit, function)) = self.survey.function_at(own.old.start) {
                callees.entry((unit, function.offset)).or_insert((function, Vec::new())).1.push(own);
            }
        }
        // What one callee passes on to the next is not known.
        let arguments = if callees.len() == 1 { arguments(caller, call[0].old.end) } else { Vec::new() };
        let row = caller.home.surveyed.rows_of(&call[0]).last();
        for ((unit, offset), (function, mappings)) in callees {
            let home = Home::new(self.survey, unit);
            let tree = Tree::read(home, offset)?;
            let frame_base = tree.entries[0]
                .attr(DW_AT_frame_base)
                .and_then(|it| FrameBase::of(home, it.exprloc_value()?.0));
            for (mappings, arrival) in instances(mappings, Some(function.ranges[0].start)) {
                if tree.entries[0].has_attr(DW_AT_abstract_origin) {
                    self.copy_named(home, &tree.entries[0], &[DW_AT_abstract_origin])?;
                } else {
                    self.entries
                        .attribute(DW_AT_abstract_origin, DW_FORM_ref_addr)
                        .link(Link::Abstract(home.key(offset)), 0);
                }
                if let Some(row) = row {
                    let file = self.lines.file(caller.home, row.file.into())?;
                    for (name, value) in [
                        (DW_AT_call_file, file),
                        (DW_AT_call_line, row.line),
                        (DW_AT_call_column, row.column),
                    ] {
                        self.entries.attribute(name, DW_FORM_udata).unsigned(value.into());
                    }
                }
                let ranges = entered_at(cover(mappings.all()), arrival);
                self.add_ranges(&ranges);
                self.entries.open(DW_TAG_inlined_subroutine);
                self.add_hidden_statics(home)?;
                self.fill_scope(
                    Body {
                        home,
                        tree: &tree,
                        inlined: Some(Inlined { arguments: &arguments, frame_base }),
                        entry: None,
                        calls: &FxHashMap::default(),
                    },
                    0,
                    &mappings,
                )?;
                inner.extend(ranges);
            }
        }
        Ok(())
    }

    /// Debuggers recover a callee's arguments from the entry of the call that it returns to.
    pub(super) fn add_call_sites(
        &mut self,
        body: Body<'_, 's, 'a>,
        index: usize,
        mappings: &AddressMap,
    ) -> Result<()> {
        let (entry, home) = (&body.tree.entries[index], body.home);
        let Some(after) = return_attribute(entry) else { return Ok(()) };
        let (start, end) = (home.address(entry, DW_AT_call_pc)?, home.address(entry, after)?);
        let Some(byte) = end.map(|end| end.wrapping_sub(1)).or(start) else { return Ok(()) };
        for mapping in mappings.within(byte..byte.saturating_add(1)).filter(|mapping| !mapping.is_callee) {
            let range = &self.copies.ranges[mapping.index as usize];
            let Some(transfer) = range.transfer else { continue };
            self.copy_call_attributes(home, entry, transfer)?;
            for (name, old, new) in [(DW_AT_call_pc, start, range.start.0), (after, end, range.end().0)] {
                old.into_iter()
                    .for_each(|_| self.entries.attribute(name, DW_FORM_addr).push(&new.to_le_bytes()));
            }
            self.entries.open(entry.tag());
            for parameter in
                body.tree.children(index).map(|child| &body.tree.entries[child]).filter(|it| has_place(it))
            {
                self.copy_attributes(home, parameter, None)?;
                self.entries.open(parameter.tag());
                self.entries.close();
            }
            self.entries.close();
        }
        Ok(())
    }
}

/// A parameter that the compiler removed is known by an entry that must lie in the unit of the call.
fn has_place(parameter: &Entry) -> bool {
    parameter.has_attr(DW_AT_location)
}
