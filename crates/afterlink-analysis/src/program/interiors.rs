//! Pins functions whose interior or end address is taken for anything but a jump. Such an address may be compared
//! with a program counter or a return address, which in a copy would never match.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use super::{FunctionExtent, FunctionId, PinReason};
use afterlink_arch::{Control, instructions_in};
use afterlink_elf::{AddressSet, Binary};

/// A longer run of pointers is a collection of unrelated ones, such as the GOT.
const MAX_LIST: usize = 32;
/// In a fixed-address file, this many numbers in a row that all equal return addresses are no accident.
const MIN_RETURN_ADDRESSES: usize = 3;
/// The most bytes from one word of a table of return addresses to the next.
const MAX_RECORD_SIZE: u64 = 256;

/// What the rules read.
pub(super) struct Interiors<'a> {
    pub binary: &'a Binary<'a>,
    pub regions: &'a [Region],
    pub functions: &'a [FunctionExtent],
    pub owners: &'a [FunctionId],
    pub found: &'a Findings,
    pub return_addresses: &'a AddressSet,
    /// An interior address that is also called, or named as a function, is only a second entry.
    pub entered: &'a AddressSet,
    pub data_references: &'a AddressSet,
}

/// One place that takes an address of code.
#[derive(Clone, Copy)]
struct Use {
    target: u64,
    /// Otherwise it may be a number that only looks like an address.
    is_certain: bool,
    /// Whether it stands where the function's own jumps could find it.
    may_be_label: bool,
}

impl Interiors<'_> {
    /// The code that must stay.
    pub fn find(&self, pointers: &[Pointer]) -> Vec<(Range<u64>, PinReason)> {
        let mut pinned = Vec::new();
        self.find_in_code(&mut pinned);
        self.find_in_data(pointers, &mut pinned);
        pinned.into_iter().map(|range| (range, PinReason::InteriorAddress)).collect()
    }

    fn find_in_code(&self, pinned: &mut Vec<Range<u64>>) {
        for (references, is_certain) in
            [(&self.found.code_addresses, true), (&self.found.code_guesses, false)]
        {
            for taken in references.chunk_by(|a, b| a.region == b.region) {
                let (from, owner) = (taken[0].region as usize, Some(self.owners[taken[0].region as usize]));
                let mut examines_others = false;
                for &target in taken.iter().map(|reference| &reference.target) {
                    let (is_own, returns) =
                        (self.owner(target) == owner, self.return_addresses.contains(target));
                    let may_be_label = is_own && !(returns && is_certain);
                    if let Some(region) = self.unexplained(Use { target, is_certain, may_be_label }) {
                        examines_others |= is_certain
                            && !is_own
                            && !self.entered.contains(target)
                            && region.contains(&target);
                        pinned.push(region);
                    }
                }
                // Code that looks for one instruction of another function looks for all that it names. The
                // instruction that may fault is often a function's first.
                if examines_others && self.found.facts[from].pin.is_none() && taken.len() <= MAX_LIST {
                    pinned.extend(taken.iter().map(|it| it.target..it.target + 1));
                }
            }
        }
    }

    fn find_in_data(&self, pointers: &[Pointer], pinned: &mut Vec<Range<u64>>) {
        let returns = |pointer: &Pointer| self.return_addresses.contains(pointer.target);
        let in_table = |a: &Pointer, b: &Pointer| {
            returns(a) && returns(b) && a.target != b.target && b.site.wrapping_sub(a.site) <= MAX_RECORD_SIZE
        };
        let tables = pointers.chunk_by(in_table).filter(|run| run.len() >= MIN_RETURN_ADDRESSES);
        let listed: FxHashSet<u64> = tables.flatten().map(|pointer| pointer.site).collect();
        let got = self.binary.section(".got").map_or(0..0, |section| section.range());

        for list in pointers.chunk_by(|a, b| a.site.wrapping_add(8) == b.site) {
            // A label may happen to follow a call, but not all labels of a table do.
            let mut labelled: Option<FxHashSet<Option<FunctionId>>> = None;
            for (index, pointer @ &Pointer { site, target, .. }) in list.iter().enumerate() {
                let may_be_label = !returns(pointer) || {
                    let others =
                        list.iter().filter(|it| !returns(it) && self.interior_of(it.target).is_some());
                    let owners =
                        labelled.get_or_insert_with(|| others.map(|it| self.owner(it.target)).collect());
                    owners.contains(&self.owner(target))
                };
                let is_certain = pointer.is_certain
                    || !may_be_label && (listed.contains(&site) || self.data_references.contains(site));
                let unexplained = self.unexplained(Use { target, is_certain, may_be_label });
                let Some(region) =
                    unexplained.or_else(|| self.region_before_filler(target).filter(|_| is_certain))
                else {
                    continue;
                };
                if pointer.is_certain
                    && !self.entered.contains(target)
                    && list.len() <= MAX_LIST
                    && !got.contains(&site)
                {
                    match list[..index].last() {
                        // An end address closes the range that the pointer before it opens.
                        Some(start) if target >= region.end => pinned.push(start.target..target),
                        _ => pinned.extend(list.iter().map(|it| it.target..it.target + 1)),
                    }
                }
                pinned.push(region);
            }
        }
    }

    /// The region that `address` lies in or at the end of, unless it is that region's start.
    fn interior_of(&self, address: u64) -> Option<usize> {
        let index = regions::preceding(self.regions, address)?;
        let region = &self.regions[index];
        (address != region.range.start && address <= region.padded_end).then_some(index)
    }

    /// The region that ends at `address`, if what follows there is no function, since it never jumps or returns.
    fn region_before_filler(&self, address: u64) -> Option<Range<u64>> {
        let index = regions::preceding(self.regions, address)?;
        let (before, region) = (&self.regions[index.checked_sub(1)?], &self.regions[index]);
        let is_filler =
            || instructions_in(self.binary, region.range.clone()).all(|it| it.control() == Control::Next);
        (address == region.range.start && address == before.range.end && region.fde.is_none() && is_filler())
            .then(|| before.range.clone())
    }

    fn owner(&self, address: u64) -> Option<FunctionId> {
        regions::preceding(self.regions, address).map(|index| self.owners[index])
    }

    /// The region that must stay because of this use.
    fn unexplained(&self, Use { target, is_certain, may_be_label }: Use) -> Option<Range<u64>> {
        let index = self.interior_of(target)?;
        let (region, facts) = (&self.regions[index], &self.found.facts);
        let parts = &self.functions[self.owners[index]].regions;
        let is_label = may_be_label
            && target <= region.range.end
            && !self
                .binary
                .bytes_in(region.range.start..target)
                .is_some_and(|it| afterlink_arch::of(self.binary).ends_with_system_call(it))
            && (facts[index].has_indirect_jump
                || parts.iter().any(|&it| facts[it as usize].has_indirect_jump));
        // Without an unwind entry the region may be several functions, but none of those starts at a return
        // address. A program counter is mostly examined to learn whether a system call has completed.
        let is_inside =
            region.fde.is_some() || target >= region.range.end || self.return_addresses.contains(target);
        (!is_label && (is_certain && is_inside || facts[index].has_system_call)).then(|| region.range.clone())
    }
}
