//! The rules that pin code because something else depends on where it is or on its exact bytes.

use std::ops::Range;

use afterlink_arch::{Control, Register, abi_of, instructions_at};
use rustc_hash::{FxHashMap, FxHashSet};

use super::imports::Behaviour;
use super::pointers::Pointer;
use super::regions::{self, Region};
use super::scan::Findings;
use super::{PinReason, escapes};
use afterlink_elf::Binary;
use afterlink_elf::file::Section;

/// In a sequence's descriptor, how far the start address lies before the abort address.
const RSEQ_START_TO_ABORT: u64 = 16;
/// The size of one record of `xray_instr_map`, which opens with the self-relative address of a sled.
const XRAY_RECORD: usize = 32;

/// Pins the regions that overlap any of `ranges`, counting padding as part of the region before it.
pub(super) fn pin_ranges(regions: &mut [Region], mut ranges: Vec<(Range<u64>, PinReason)>) {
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
    let mut ranges = escapes::used_as_data(binary, found, behaviours);
    ranges.extend_from_slice(&found.pinned_ranges);
    let objects = binary.symbols.iter().filter(|symbol| symbol.is_object);
    ranges.extend(objects.map(|it| (it.address..it.address.saturating_add(it.size), PinReason::ReadAsData)));

    // `vfork` only holds its return address in a register while the child uses the stack.
    let fetchers = regions
        .iter()
        .zip(&found.facts)
        .filter(|(_, facts)| facts.fetches_return_address && !facts.has_system_call);
    let fetchers: FxHashSet<u64> = fetchers.map(|(region, _)| region.range.start).collect();
    for call in found.branches.iter().filter(|branch| branch.is_call) {
        if fetchers.contains(&call.target) {
            ranges.extend([call.site, call.target].map(|address| at(address, PinReason::UsesReturnAddress)));
        } else if behaviours.get(&call.target) == Some(&Behaviour::Profiles) {
            ranges.push(at(call.site, PinReason::PatchSite));
        }
    }

    // Ada's runtime marks a range by two functions that return their own addresses, and hides the frames within it.
    let own_addresses = found.code_addresses.iter().chain(&found.code_guesses);
    let markers =
        own_addresses.map(|it| &regions[it.region as usize].range).filter(|it| is_marker(binary, it));
    let markers: FxHashSet<u64> = markers.map(|range| range.start).collect();
    let marked: Vec<_> = found.branches.iter().filter(|branch| markers.contains(&branch.target)).collect();
    for [a, b] in marked.array_windows() {
        if regions::containing(regions, a.site) == regions::containing(regions, b.site) {
            ranges.push((a.target.min(b.target)..a.target.max(b.target) + 1, PinReason::InteriorAddress));
        }
    }

    let site_lists =
        ["__patchable_function_entries", "__mcount_loc"].map(|name| binary.section(name).map(Section::range));
    // These give a function's address, and then its calls or its faulting loads by their offsets.
    let offset_lists =
        [".llvm_stackmaps", ".llvm_faultmaps"].map(|name| binary.section(name).map(Section::range));
    for list in offset_lists.into_iter().flatten() {
        // The records are not aligned, so at a fixed address only a search finds them.
        let words =
            list.clone().step_by(4).filter_map(|site| binary.word(site).filter(|_| binary.fixed_address));
        let relocated = pointers.iter().filter(|it| list.contains(&it.site)).map(|it| it.target);
        ranges.extend(words.chain(relocated).map(|function| at(function, PinReason::ListedInstruction)));
    }
    let signature = abi_of(binary).abort_signature;
    for (index, &Pointer { site, target, .. }) in pointers.iter().enumerate() {
        if site_lists.iter().flatten().any(|list| list.contains(&site)) {
            // A site may lie in padding before its function.
            let next = regions.get(regions.partition_point(|region| region.range.end <= target));
            ranges.extend(
                next.map(|region| (target..region.range.start.max(target) + 1, PinReason::PatchSite)),
            );
        } else if let Some(start) =
            pointers[..index].last().filter(|it| it.site.wrapping_add(RSEQ_START_TO_ABORT) == site)
            && binary.bytes_from(target.wrapping_sub(signature.len() as u64)).starts_with(signature)
        {
            ranges.extend([start.target, target].map(|address| at(address, PinReason::RestartableSequence)));
        }
    }
    if let Some(sleds) = binary.section("xray_instr_map") {
        let records = sleds.range().step_by(XRAY_RECORD).take(sleds.data.len() / XRAY_RECORD);
        ranges.extend(
            records.filter_map(|it| Some(at(it.wrapping_add(binary.word(it)?), PinReason::PatchSite))),
        );
    }

    let taken = found.code_addresses.iter().chain(&found.code_guesses).map(|reference| reference.target);
    let taken = taken.chain(pointers.iter().map(|pointer| pointer.target));
    let code_sections = binary.code_sections();
    // Linkers define `__start_` and `__stop_` symbols for sections whose names are C identifiers.
    let named = code_sections.iter().filter(|section| !section.name.starts_with(b"."));
    let mut named: FxHashMap<u64, Range<u64>> =
        named.map(|section| (section.range().end, section.range())).collect();
    ranges.extend(
        taken.filter_map(|address| named.remove(&address)).map(|range| (range, PinReason::SectionBounds)),
    );

    let changed = code_sections.iter().flat_map(|section| binary.relocations_in(section.range()));
    ranges.extend(changed.map(|relocation| at(relocation.site, PinReason::TextRelocation)));
    pin_ranges(regions, ranges);
}

/// Whether the function in `range` does no more than return an address within itself.
fn is_marker(binary: &Binary, range: &Range<u64>) -> bool {
    const MAX_SIZE: u64 = 32;
    let body = || instructions_at(binary, range.start).take_while(|it| it.address() < range.end);
    let is_own = |(register, address): (Register, u64)| {
        register.mask() & abi_of(binary).results != 0 && range.contains(&address)
    };
    range.end - range.start <= MAX_SIZE
        && body().all(|it| matches!(it.control(), Control::Next | Control::Return))
        && body().any(|it| it.loaded_address(binary.fixed_address).is_some_and(is_own))
}
