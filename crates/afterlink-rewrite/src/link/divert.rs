//! The only changes to original code: jumps at entries and labels, and new targets for direct branches.

use afterlink_analysis::Pin;
use afterlink_analysis::x86::JUMP_SIZE;
use afterlink_elf::AddressSet;
use rayon::prelude::*;

use super::addresses::Addresses;
use super::{Link, distance};
use crate::Error;
use crate::elf::Image;

const JUMP: u8 = 0xe9;

pub(super) fn write(link: &Link, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
    let patched = AddressSet::new(link.program.binary.contents());
    for (copy, index) in link.copies.iter().zip(0..) {
        for &(site, piece) in &copy.patches {
            let bytes = image.bytes_at(site, JUMP_SIZE as usize);
            bytes[0] = JUMP;
            bytes[1..].copy_from_slice(&distance(site + JUMP_SIZE, addresses.of_piece(index, piece))?);
            patched.insert(site);
        }
    }
    // A function that an option leaves out is understood as well as any other.
    let pinned =
        link.program.outlines.iter().zip(link.pins).filter(|it| !matches!(it.1, None | Some(Pin::Excluded)));
    let mut pinned: Vec<_> =
        pinned.flat_map(|it| &it.0.regions).map(|&it| &link.program.regions[it as usize].range).collect();
    pinned.sort_unstable_by_key(|range| range.start);
    let retargeted = link.program.branches.par_iter().filter_map(|branch| {
        let target = addresses.diverted(branch.target).filter(|_| u64::from(branch.length) >= JUMP_SIZE)?;
        let end = branch.site + u64::from(branch.length);
        let next = pinned.get(pinned.partition_point(|range| range.end <= branch.site));
        let may_change = next.is_none_or(|range| branch.site < range.start);
        let is_intact = patched.first_in(branch.site.saturating_sub(JUMP_SIZE - 1)..end).is_none();
        (may_change && is_intact).then_some((end, target))
    });
    for (end, target) in retargeted.collect::<Vec<_>>() {
        image.bytes_at(end - 4, 4).copy_from_slice(&distance(end, target)?);
    }
    Ok(())
}
