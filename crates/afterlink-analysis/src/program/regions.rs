//! Divides the code sections into regions: runs of bytes that are decoded from their start.
//!
//! Each unwind entry is a region. What lies between is padding, or more regions, divided at symbols and
//! at the entries that a first scan has found.

use std::ops::Range;

use afterlink_arch::{Control, abi_of, instructions_in};

use super::PinReason;
use afterlink_elf::file::Section;
use afterlink_elf::limits::MAX_FUNCTION_SIZE;
use afterlink_elf::{AddressSet, Binary};

/// Below this share of code with unwind entries, the rest is taken for compiler output built without them.
const USUAL_COVERAGE: f64 = 0.9;

/// A function, or one part of a function that the compiler has split.
#[derive(Clone, Debug)]
pub struct Region {
    /// Its bytes.
    pub range: Range<u64>,
    /// The end of the padding that follows it.
    pub padded_end: u64,
    /// Its index in the unwind table's FDEs.
    pub fde: Option<u32>,
    /// Why it must not change, if it must not.
    pub pin: Option<PinReason>,
}

impl Region {
    fn new(range: Range<u64>, fde: Option<u32>, pin: Option<PinReason>) -> Self {
        let too_large = (range.end - range.start > MAX_FUNCTION_SIZE).then_some(PinReason::TooLarge);
        Self { padded_end: range.end, range, fde, pin: pin.or(too_large) }
    }

    /// Pins the region, unless it is pinned already for a better reason than its size.
    pub(super) fn pin(&mut self, reason: PinReason) {
        self.pin = self.pin.filter(|&pin| pin != PinReason::TooLarge).or(Some(reason));
    }
}

/// The index of the last region that starts at or before `address`.
pub(super) fn preceding(regions: &[Region], address: u64) -> Option<usize> {
    regions.partition_point(|region| region.range.start <= address).checked_sub(1)
}

/// The index of the region that holds `address`.
pub(super) fn containing(regions: &[Region], address: u64) -> Option<usize> {
    preceding(regions, address).filter(|&index| address < regions[index].range.end)
}

/// Whether the linker made `section` and filled it with stubs.
pub(super) fn holds_stubs(section: &Section) -> bool {
    section.name.starts_with(b".plt") || section.name == b".iplt"
}

/// The regions that unwind entries and symbols give, by rising address.
pub(super) fn carve(binary: &Binary) -> Vec<Region> {
    let mut regions: Vec<Region> = Vec::with_capacity(binary.unwind.fdes.len() + 16);
    for section in binary.code_sections() {
        let (first, bounds) = (regions.len(), section.range());
        let fdes = &binary.unwind.fdes;
        let from = fdes.partition_point(|fde| fde.range.start < bounds.start);
        let within = fdes.iter().zip(0..).skip(from).take_while(|(fde, _)| fde.range.start < bounds.end);
        let mut cursor = bounds.start;
        for (fde, index) in within.filter(|(fde, _)| !fde.range.is_empty()) {
            let end = fde.range.end.min(bounds.end);
            if let Some(last) = regions.last_mut().filter(|_| fde.range.start < cursor) {
                cursor = cursor.max(end);
                *last = Region::new(last.range.start..cursor, last.fde, Some(PinReason::OddUnwindEntry));
                continue;
            }
            carve_gap(binary, cursor..fde.range.start, &mut regions);
            let pin = if binary.unwind.cie(fde).entry.is_signal_trampoline() {
                Some(PinReason::SignalFrame)
            } else {
                (end < fde.range.end).then_some(PinReason::OddUnwindEntry)
            };
            regions.push(Region::new(fde.range.start..end, Some(index), pin));
            cursor = end;
        }
        carve_gap(binary, cursor..bounds.end, &mut regions);
        if holds_stubs(section) {
            regions[first..].iter_mut().for_each(|region| region.pin = Some(PinReason::LinkerStubs));
        }
    }
    regions
}

fn carve_gap(binary: &Binary, gap: Range<u64>, regions: &mut Vec<Region>) {
    if gap.is_empty() {
        return;
    }
    let symbols = &binary.symbols[binary.symbols.partition_point(|symbol| symbol.address <= gap.start)..];
    let cuts =
        symbols.iter().take_while(|symbol| symbol.address < gap.end).filter(|symbol| symbol.is_function);
    let mut start = gap.start;
    for end in cuts.map(|symbol| symbol.address).chain([gap.end]) {
        let bytes = binary.bytes_in(start..end).unwrap_or_default();
        let code_start = start + filler_length(binary, bytes) as u64;
        if let Some(last) = regions.last_mut().filter(|last| last.padded_end == start) {
            last.padded_end = code_start;
        }
        if code_start < end && bytes.iter().any(|&byte| byte != 0) {
            regions.push(Region::new(code_start..end, None, None));
        }
        start = end;
    }
}

/// How many bytes at the start of `bytes` are padding.
fn filler_length(binary: &Binary, bytes: &[u8]) -> usize {
    if bytes.iter().all(|&byte| byte == abi_of(binary).trap_byte) {
        return bytes.len();
    }
    afterlink_arch::of(binary)
        .decode(bytes, 0)
        .take_while(|it| it.is_filler())
        .map(|filler| filler.size())
        .sum()
}

/// Whether so much code lacks unwind entries that a compiler must have left them out.
pub(super) fn built_without_unwind_entries(regions: &[Region]) -> bool {
    let size = |region: &Region| (region.range.end - region.range.start) as f64;
    let own = regions.iter().filter(|region| region.pin != Some(PinReason::LinkerStubs));
    let covered: f64 = own.clone().filter(|region| region.fde.is_some()).map(size).sum();
    covered < USUAL_COVERAGE * own.map(size).sum::<f64>()
}

/// Divides a region with no unwind entry where functions seem to start. A wrong guess costs only speed:
/// control that crosses a boundary is treated like a tail call.
pub(super) fn divide(
    binary: &Binary,
    region: &Region,
    called: &AddressSet,
    taken: [&AddressSet; 2],
) -> Vec<Region> {
    let mut parts = Vec::new();
    let (mut start, mut end) = (region.range.start, region.range.start);
    // A pointer into a function that has an indirect jump, or past the start of a branch, is a label.
    let (mut branches_reach, mut has_indirect_jump, mut continues) = (0, false, true);
    let mut has_returned = false;
    let bytes = binary.bytes_in(region.range.clone()).unwrap_or_default();
    let abi = abi_of(binary);
    for instruction in instructions_in(binary, region.range.clone()).filter(|it| !it.is_filler()) {
        let address = instruction.address();
        let detached = !continues && address > branches_reach && !has_indirect_jump;
        // What nothing refers to is a region too, so that its calls do not count as its neighbour's. Linkers and
        // runtimes pad with traps, and compilers align the function that follows a return.
        let follows_trap =
            address > end && bytes[(address - 1 - region.range.start) as usize] == abi.trap_byte;
        let follows_padding = address % abi.function_alignment == 0
            && (follows_trap && !continues && address > branches_reach || detached && has_returned);
        let is_entry = called.contains(address)
            || follows_padding
            || (detached && taken.iter().any(|set| set.contains(address)));
        if is_entry && end > start {
            parts.push(Region { padded_end: address, ..Region::new(start..end, None, None) });
            (start, branches_reach, has_indirect_jump) = (address, 0, false);
        }
        let control = instruction.control();
        match control {
            Control::Branch(target) if target < region.range.end => {
                branches_reach = branches_reach.max(target)
            }
            Control::IndirectJump => has_indirect_jump |= instruction.may_dispatch(),
            _ => {}
        }
        has_returned = control == Control::Return;
        continues = control.continues() && !control.is_call();
        end = instruction.end();
    }
    if end > start {
        parts.push(Region { padded_end: region.padded_end, ..Region::new(start..end, None, None) });
    }
    parts
}
