//! The rules that pin code because something else depends on where it is or on its exact bytes.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use super::{Outline, Pin};
use crate::Binary;
use crate::elf::Section;

const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// The four bytes that glibc and librseq put before a restartable sequence's abort handler.
const RSEQ_SIGNATURE: [u8; 4] = 0x5305_3053u32.to_le_bytes();
/// In a sequence's descriptor, how far the start address lies before the abort address.
const RSEQ_START_TO_ABORT: u64 = 16;
/// The size of one record of `xray_instr_map`, which opens with the self-relative address of a sled.
const XRAY_RECORD: usize = 32;

/// Pins the regions that overlap any of `ranges`, counting padding as part of the region before it.
pub(super) fn pin_ranges(regions: &mut [Region], mut ranges: Vec<(Range<u64>, Pin)>) {
    ranges.sort_by_key(|(range, reason)| (range.start, *reason));
    let mut done = 0;
    for (range, reason) in ranges {
        done += regions[done..].partition_point(|region| region.padded_end <= range.start);
        while let Some(region) = regions.get_mut(done).filter(|region| region.range.start < range.end) {
            region.pin(reason);
            done += 1;
        }
    }
}

/// Applies the rules that concern single regions.
pub(super) fn pin_regions(
    binary: &Binary,
    regions: &mut [Region],
    found: &Findings,
    pointers: &[Pointer],
    behaviours: &FxHashMap<u64, Behaviour>,
) {
    for (region, facts) in regions.iter_mut().zip(&found.facts) {
        region.pin = region.pin.or(facts.pin);
    }
    let at = |address: u64, reason| (address..address.saturating_add(1), reason);
    let mut ranges = found.pinned_ranges.clone();

    // `vfork` only holds its return address in a register while the child uses the stack.
    let fetchers = regions
        .iter()
        .zip(&found.facts)
        .filter(|(_, facts)| facts.fetches_return_address && !facts.has_system_call);
    let fetchers: FxHashSet<u64> = fetchers.map(|(region, _)| region.range.start).collect();
    for call in found.branches.iter().filter(|branch| branch.is_call) {
        if fetchers.contains(&call.target) {
            ranges.extend([call.site, call.target].map(|address| at(address, Pin::UsesReturnAddress)));
        } else if behaviours.get(&call.target) == Some(&Behaviour::Profiles) {
            ranges.push(at(call.site, Pin::PatchSite));
        }
    }

    let site_lists =
        ["__patchable_function_entries", "__mcount_loc"].map(|name| binary.section(name).map(Section::range));
    for (index, &Pointer { site, target, .. }) in pointers.iter().enumerate() {
        if site_lists.iter().flatten().any(|list| list.contains(&site)) {
            // A site may lie in padding before its function.
            let next = regions.get(regions.partition_point(|region| region.range.end <= target));
            ranges.extend(next.map(|region| (target..region.range.start.max(target) + 1, Pin::PatchSite)));
        } else if let Some(start) =
            pointers[..index].last().filter(|it| it.site.wrapping_add(RSEQ_START_TO_ABORT) == site)
            && binary.bytes_from(target.wrapping_sub(4)).starts_with(&RSEQ_SIGNATURE)
        {
            ranges.extend([start.target, target].map(|address| at(address, Pin::RestartableSequence)));
        }
    }
    if let Some(sleds) = binary.section("xray_instr_map") {
        let records = sleds.range().step_by(XRAY_RECORD).take(sleds.data.len() / XRAY_RECORD);
        ranges.extend(records.filter_map(|it| Some(at(it.wrapping_add(binary.word(it)?), Pin::PatchSite))));
    }

    let taken = found.code_addresses.iter().chain(&found.code_guesses).map(|reference| reference.target);
    let taken = taken.chain(pointers.iter().map(|pointer| pointer.target));
    let code_sections = binary.code_sections();
    // Linkers define `__start_` and `__stop_` symbols for sections whose names are C identifiers.
    let named = code_sections.iter().filter(|section| !section.name.starts_with(b"."));
    let mut named: FxHashMap<u64, Range<u64>> =
        named.map(|section| (section.range().end, section.range())).collect();
    ranges
        .extend(taken.filter_map(|address| named.remove(&address)).map(|range| (range, Pin::SectionBounds)));

    let changed = code_sections.iter().flat_map(|section| binary.relocations_in(section.range()));
    ranges.extend(changed.map(|relocation| at(relocation.site, Pin::TextRelocation)));
    pin_ranges(regions, ranges);
}

/// Pins functions whose interior or end address is taken, unless it can be a label of their own indirect
/// jumps. Such an address may be compared with a program counter, which in a copy would never match.
pub(super) fn pin_interiors(
    binary: &Binary,
    regions: &mut [Region],
    outlines: &[Outline],
    owners: &[u32],
    found: &Findings,
    pointers: &[Pointer],
) {
    let in_code = found.code_addresses.iter().map(|it| (it.target, Some(it.region), true));
    let guessed = found.code_guesses.iter().map(|it| (it.target, Some(it.region), false));
    let in_data = pointers.iter().map(|pointer| (pointer.target, None, pointer.is_certain));
    let jumps_indirectly: Vec<bool> = outlines
        .iter()
        .map(|outline| outline.regions.iter().any(|&part| found.facts[part as usize].has_indirect_jump))
        .collect();
    for (target, from, is_certain) in in_code.chain(guessed).chain(in_data) {
        let Some(index) = regions::preceding(regions, target) else { continue };
        let (region, owner) = (&regions[index], owners[index]);
        if target == region.range.start || target > region.padded_end {
            continue;
        }
        let is_own = from.is_none_or(|from| owners.get(from as usize) == Some(&owner));
        let follows_system_call = binary.bytes_from(target.wrapping_sub(2)).starts_with(&SYSCALL);
        let is_label =
            is_own && !follows_system_call && jumps_indirectly[owner as usize] && target <= region.range.end;
        // Without an unwind entry the region may be several functions. A program counter is mostly
        // examined to learn whether a system call has completed.
        let is_sure = is_certain && (region.fde.is_some() || target >= region.range.end);
        if !is_label && (is_sure || found.facts[index].has_system_call) {
            regions[index].pin(Pin::InteriorAddress);
        }
    }
}
