//! Comparing the bytes of the two files.

use std::ops::Range;

use afterlink_elf::Binary;

use crate::fault::{Fault, Problem};

/// The offset of the first byte in which two slices of one length differ.
pub fn first_difference(left: &[u8], right: &[u8]) -> Option<usize> {
    const STRIDE: usize = 32;
    let strides = left.as_chunks::<STRIDE>().0.iter().zip(right.as_chunks::<STRIDE>().0);
    let same = STRIDE * strides.take_while(|(left, right)| left == right).count();
    left[same..].iter().zip(&right[same..]).position(|(left, right)| left != right).map(|at| same + at)
}

/// The address of the first change in bytes that lie at `start`. For an address that may change, `excused`
/// gives the end of its field.
pub fn first_change(start: u64, old: &[u8], new: &[u8], excused: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let mut offset = 0;
    loop {
        let address = start + (offset + first_difference(old.get(offset..)?, new.get(offset..)?)?) as u64;
        let Some(end) = excused(address) else { return Some(address) };
        offset = (end - start) as usize;
    }
}

/// Requires every loaded byte to be unchanged, unless it is `exempt` or `excused`.
pub fn check(
    input: &Binary,
    output: &Binary,
    excused: &impl Fn(u64) -> Option<u64>,
    mut exempt: Vec<Range<u64>>,
) -> Result<(), Fault> {
    exempt.push(u64::MAX..u64::MAX);
    exempt.sort_by_key(|range| range.start);
    for load in input.loads() {
        let (mut start, end) = (load.p_vaddr, load.p_vaddr + load.p_filesz);
        for skipped in &exempt {
            let range = start..skipped.start.min(end);
            if !range.is_empty() {
                let bytes = input.bytes_in(range.clone()).zip(output.bytes_in(range));
                if let Some(at) =
                    bytes.map_or(Some(start), |(old, new)| first_change(start, old, new, excused))
                {
                    return Err(Problem::ChangedByte.at(at));
                }
            }
            start = start.max(skipped.end);
        }
    }
    Ok(())
}
