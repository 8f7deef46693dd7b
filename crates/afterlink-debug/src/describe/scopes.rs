//! Describes the copy of a function: its scopes and their variables.

use std::collections::BTreeMap;
use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::attributes::Code;
use super::expression::Inlined;
use super::tree::{Home, Tree};
use super::{Describer, calls};

use crate::address_map::{AddressMap, Mapping, cover, holding, joined};
use crate::error::Result;
use crate::survey::{self, Function};

/// The name of the label that makes gdb keep a block which has no variables.
const STATEMENT_LABEL: &[u8] = b"afterlink.statement";

/// One instance of a function.
#[derive(Clone, Copy)]
pub(super) struct Body<'t, 's, 'a> {
    pub home: Home<'s, 'a>,
    pub tree: &'t Tree<'a>,
    /// The index of each call in `tree`, by its return address.
    pub calls: &'t FxHashMap<u64, usize>,
    /// If it runs in its caller's frame, what that has passed.
    pub inlined: Option<Inlined<'t>>,
    /// Where the function starts, in the input and in the copy.
    pub entry: Option<(u64, u64)>,
}

impl<'t> Body<'t, '_, '_> {
    pub fn code(&self, mappings: &'t AddressMap) -> Code<'t> {
        Code { mappings, inlined: self.inlined, entry: self.entry }
    }
}

/// `ranges` with a range that starts at `entry` first. That is where gdb takes a function to start.
pub(super) fn entered_at(mut ranges: Vec<Range<u64>>, entry: Option<u64>) -> Vec<Range<u64>> {
    if let Some((entry, index)) = entry.and_then(|entry| Some((entry, holding(&ranges, entry)?))) {
        let first = entry..std::mem::replace(&mut ranges[index].end, entry);
        ranges.retain(|range| !range.is_empty());
        ranges.insert(0, first);
    }
    ranges
}

fn first_arrival(mappings: &AddressMap, address: u64) -> Option<u64> {
    mappings.arrivals(address).map(|mapping| mapping.new.start).min()
}

impl<'s, 'a> Describer<'s, 'a> {
    /// Returns the offset and the addresses of the new entry, unless the function was only inlined.
    pub(super) fn function(
        &mut self,
        home: Home<'s, 'a>,
        function: &Function,
    ) -> Result<Option<(usize, Vec<Range<u64>>)>> {
        let mappings = AddressMap::new(self.copies.mappings.of(&function.ranges));
        let entry = first_arrival(&mappings, function.ranges[0].start);
        let ranges = entered_at(cover(mappings.all()), entry);
        if ranges.is_empty() {
            return Ok(None);
        }
        let tree = Tree::read(home, function.offset)?;
        let calls = &calls::by_return_address(home, &tree);
        let body = Body {
            home,
            tree: &tree,
            calls,
            inlined: None,
            entry: Some(function.ranges[0].start).zip(entry),
        };
        self.enter(home, &function.path)?;
        self.copy_attributes(home, &tree.entries[0], Some(body.code(&mappings)))?;
        self.add_ranges(&ranges);
        let offset = self.entries.open(DW_TAG_subprogram);
        self.fill_scope(body, 0, &mappings)?;
        Ok(Some((offset, ranges)))
    }

    /// Adds the children of the open scope, which stands for the entry `index` and has `mappings`, and closes it.
    pub(super) fn fill_scope(
        &mut self,
        body: Body<'_, 's, 'a>,
        index: usize,
        mappings: &AddressMap,
    ) -> Result<()> {
        let mut inner = Vec::new();
        self.add_children(body, index, mappings, &mut inner)?;
        let mut inner = joined(inner.into_iter());
        let mut calls = BTreeMap::<u64, Vec<Mapping>>::new();
        for mapping in
            mappings.all().iter().filter(|it| it.is_callee && holding(&inner, it.new.start).is_none())
        {
            calls.entry(mapping.old.start).or_default().push(mapping.clone());
        }
        for call in calls.values() {
            self.add_inlined_call(body, call, &mut inner)?;
        }
        self.separate_statements(&cover(mappings.all()), &joined(inner.into_iter()));
        self.entries.close();
        Ok(())
    }

    /// `inner` gets the addresses of the scopes among them.
    fn add_children(
        &mut self,
        body: Body<'_, 's, 'a>,
        parent: usize,
        mappings: &AddressMap,
        inner: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        for index in body.tree.children(parent) {
            let entry = &body.tree.entries[index];
            match entry.tag() {
                DW_TAG_lexical_block | DW_TAG_inlined_subroutine | DW_TAG_try_block | DW_TAG_catch_block
                    if entry.has_attr(DW_AT_low_pc) || entry.has_attr(DW_AT_ranges) =>
                {
                    self.add_scope(body, index, mappings, inner)?;
                }
                _ if !self.has_variables => {}
                DW_TAG_call_site | DW_TAG_GNU_call_site if body.inlined.is_some() => {}
                DW_TAG_call_site | DW_TAG_GNU_call_site => self.add_call_sites(body, index, mappings)?,
                DW_TAG_label => {
                    let old = body.home.address(entry, DW_AT_low_pc)?;
                    self.copy_attributes(body.home, entry, None)?;
                    if let Some(new) = old.and_then(|old| first_arrival(mappings, old)) {
                        self.entries.attribute(DW_AT_low_pc, DW_FORM_addr).push(&new.to_le_bytes());
                    }
                    self.entries.open(DW_TAG_label);
                    self.entries.close();
                }
                // Types stay where they are, and nested functions are described on their own.
                tag if is_part_of_code(tag) => {
                    self.copy_attributes(body.home, entry, Some(body.code(mappings)))?;
                    let offset = self.entries.open(tag);
                    self.references.note_copy(body.home.key(entry.offset()), offset);
                    self.add_children(body, index, mappings, inner)?;
                    self.entries.close();
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_scope(
        &mut self,
        body: Body<'_, 's, 'a>,
        index: usize,
        outer: &AddressMap,
        inner: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        let entry = &body.tree.entries[index];
        let old = survey::ranges(body.home.unit, entry)?;
        let mappings = outer.of(&old);
        let is_call = entry.tag() == DW_TAG_inlined_subroutine;
        if mappings.iter().all(|mapping| mapping.new.is_empty()) {
            if !is_call && self.has_variables && entry.has_attr(DW_AT_abstract_origin) {
                // Without this empty block, gdb would put the abstract one's variables in the outer scope.
                self.copy_attributes(body.home, entry, None)?;
                self.add_range(0..0);
                self.entries.open(entry.tag());
                self.entries.close();
            }
            return Ok(());
        }
        let start = old[0].start;
        for (mappings, arrival) in instances(mappings, is_call.then_some(start)) {
            let ranges = entered_at(cover(mappings.all()), arrival);
            self.copy_attributes(body.home, entry, Some(body.code(&mappings)))?;
            self.add_ranges(&ranges);
            let old_entry = body.home.address(entry, DW_AT_entry_pc)?;
            if let Some(new) = old_entry.and_then(|old| first_arrival(&mappings, old)) {
                self.entries.attribute(DW_AT_entry_pc, DW_FORM_addr).push(&new.to_le_bytes());
            }
            self.entries.open(entry.tag());
            self.fill_scope(body, index, &mappings)?;
            inner.extend(ranges);
        }
        Ok(())
    }

    /// gdb gives a line one breakpoint in each block, at the lowest address. A statement that has been
    /// duplicated, or that now follows a later part of its line, gets a block of its own so that it is not missed.
    fn separate_statements(&mut self, scope: &[Range<u64>], inner: &[Range<u64>]) {
        let (mut chosen, mut starts) = (FxHashMap::<(u32, u32), (u64, u64)>::default(), Vec::new());
        let statements = scope.iter().flat_map(|range| self.lines.statements_in(range));
        for statement in statements.filter(|it| holding(inner, it.new).is_none()) {
            let (new, lowest) = chosen.entry(statement.line).or_insert((statement.new, statement.old));
            if statement.old <= *lowest && statement.new != *new {
                *lowest = statement.old;
                starts.push(statement.new);
            }
        }
        starts.dedup();
        for start in starts {
            self.add_range(start..start + 1);
            self.entries.open(DW_TAG_lexical_block);
            self.entries.attribute(DW_AT_name, DW_FORM_string).string(STATEMENT_LABEL);
            self.entries.attribute(DW_AT_artificial, DW_FORM_flag_present);
            // gdb lists a label that has no address among the variables.
            self.entries.attribute(DW_AT_low_pc, DW_FORM_addr).push(&start.to_le_bytes());
            self.entries.open(DW_TAG_label);
            self.entries.close();
            self.entries.close();
        }
    }
}

/// Divides the mappings of an inlined function that starts at `start`, so that each part has one start, which is
/// returned with it. A breakpoint on the function is set at the start of each.
pub(super) fn instances(mut mappings: Vec<Mapping>, start: Option<u64>) -> Vec<(AddressMap, Option<u64>)> {
    let arrival = |mapping: &Mapping| {
        start.filter(|it| mapping.begins && mapping.old.contains(it)).map(|it| mapping.place(it))
    };
    let first = mappings.iter().filter_map(arrival).min();
    let is_duplicate = |mapping: &mut Mapping| {
        !mapping.new.is_empty() && arrival(mapping).is_some_and(|it| Some(it) != first)
    };
    let duplicates = mappings.extract_if(.., is_duplicate).map(|mapping| (arrival(&mapping), vec![mapping]));
    let mut parts: Vec<_> = duplicates.collect();
    parts.insert(0, (first, mappings));
    parts.retain(|(_, mappings)| mappings.iter().any(|mapping| !mapping.new.is_empty()));
    parts.into_iter().map(|(arrival, mappings)| (AddressMap::new(mappings), arrival)).collect()
}

fn is_part_of_code(tag: DwTag) -> bool {
    matches!(
        tag,
        DW_TAG_formal_parameter
            | DW_TAG_variable
            | DW_TAG_constant
            | DW_TAG_lexical_block
            | DW_TAG_unspecified_parameters
            | DW_TAG_GNU_formal_parameter_pack
            | DW_TAG_template_type_parameter
            | DW_TAG_template_value_parameter
            | DW_TAG_GNU_template_parameter_pack
            | DW_TAG_GNU_template_template_param
            | DW_TAG_imported_module
            | DW_TAG_imported_declaration
    )
}
