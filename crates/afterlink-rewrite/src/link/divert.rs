//! The only changes to original code: jumps at entries and labels, and new targets for direct branches.

use afterlink_analysis::program::DirectBranch;
use afterlink_arch::Code;
use afterlink_elf::{AddressSet, InputAddress};
use rayon::prelude::*;

use super::Link;
use super::addresses::Addresses;
use crate::Error;
use crate::elf::Image;

/// How many branches have their new targets in memory at a time.
const BATCH: usize = 1 << 16;

pub(super) fn write(link: &Link, addresses: &Addresses, image: &mut Image) -> Result<(), Error> {
    let (arch, patched) = (link.program.arch, AddressSet::new(link.program.binary.contents()));
    let mut jump = Code::default();
    arch.jump(None, arch.jump_forms(false).len() - 1, &mut jump);
    for (id, copy) in link.copies.with_ids() {
        for &(site, block) in &copy.patches {
            let bytes = image.bytes_at(site.0, jump.bytes.len());
            bytes.copy_from_slice(&jump.bytes);
            for field in &jump.references {
                let distance = (site.in_output() + field.offset).distance_to(addresses.of_block(id, block));
                field.encoding.write(distance, &mut bytes[field.offset as usize..])?;
            }
            patched.insert(site.0);
        }
    }
    let pinned =
        link.program.functions.iter().zip(link.pins).filter(|it| it.1.is_some_and(|pin| !pin.is_choice()));
    let mut pinned: Vec<_> =
        pinned.flat_map(|it| &it.0.regions).map(|&it| &link.program.regions[it as usize].range).collect();
    pinned.sort_unstable_by_key(|range| range.start);
    let retargeted = |branch: &DirectBranch| {
        let target = addresses.diverted(InputAddress(branch.target))?;
        let (offset, encoding) = link.far_field(branch)?;
        let (field, end) =
            (InputAddress(branch.site).in_output() + offset.into(), branch.site + u64::from(branch.length));
        let next = pinned.get(pinned.partition_point(|range| range.end <= branch.site));
        let may_change = !branch.may_be_data && next.is_none_or(|range| branch.site < range.start);
        let is_intact =
            patched.first_in(branch.site.saturating_sub(link.program.abi.patch_size - 1)..end).is_none();
        let reaches = encoding.reach().contains(&field.distance_to(target));
        (may_change && is_intact && reaches).then_some((field, branch.length - offset, encoding, target))
    };
    for batch in link.program.branches.chunks(BATCH) {
        for (field, size, encoding, target) in batch.par_iter().filter_map(retargeted).collect::<Vec<_>>() {
            encoding.write(field.distance_to(target), image.bytes_at(field.0, size.into()))?;
        }
    }
    Ok(())
}
