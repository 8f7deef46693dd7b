//! Gives the origins that the fragments list their final addresses.

use afterlink_elf::instruction_map::{InstructionMap, MappedRange, Transfer};

use super::Link;
use super::addresses::Addresses;

pub(super) fn collect(link: &Link, addresses: &Addresses) -> InstructionMap {
    let mut map = InstructionMap { patch_size: link.program.abi.patch_size, ..InstructionMap::default() };
    for (id, fragment, address) in link.fragments(addresses) {
        let first = map.ranges.len();
        for listed in &fragment.origins {
            let direct = listed.target.map(|target| Transfer::Direct(addresses.resolve(id, target)));
            let (start, transfer) = (address + listed.range.start.0 as u32, direct.or(listed.range.transfer));
            map.ranges.push(MappedRange { start, transfer, ..listed.range.clone() });
        }
        let copy = &link.copies[id];
        for &twin in &copy.twins {
            let distance = copy.address.distance_to(twin);
            let ranges = map.ranges[first..].iter().map(|range| in_twin(range.clone(), distance));
            map.twins.entry(twin).or_default().extend(ranges);
        }
    }
    map.patches = link.copies.iter().flat_map(|copy| &copy.patches).map(|&(site, _)| site).collect();
    map.patches.sort_unstable();
    map
}

/// `range` as code of the twin that lies `distance` after its function. Twins have the same callees.
fn in_twin(range: MappedRange, distance: i64) -> MappedRange {
    match range.inlined_at {
        Some(call) => MappedRange { inlined_at: Some(call.shifted(distance)), ..range },
        None => MappedRange { origin: range.origin.shifted(distance), ..range },
    }
}
