//! Linear decoding of a region that may hold data.
//!
//! Data reads as instructions that refer anywhere, and which ones depends on where decoding gets back in
//! step. The checker starts afresh after one invalid byte, and at each symbol outside the unwind entries. It
//! refuses a patch over what it then finds, so the scan must find the same.

use std::ops::ControlFlow;

use afterlink_arch::{Control, Instruction, abi_of, instructions_in};
use afterlink_elf::Binary;

use super::Region;

/// Shows the instructions of `region` to `visit`, by rising address. That also gets the bytes that follow, and says how
/// many of them it has dealt with.
#[inline]
pub(super) fn sweep(
    binary: &Binary,
    region: &Region,
    mut visit: impl FnMut(&Instruction, Control, &[u8]) -> usize,
) {
    let index = |address: u64| binary.symbols.partition_point(|symbol| symbol.address < address);
    let symbols = match region.fde {
        Some(_) => &[][..],
        None => &binary.symbols[index(region.range.start)..index(region.range.end)],
    };
    let mut start = region.range.start;
    for end in symbols.iter().map(|symbol| symbol.address).chain([region.range.end]) {
        let bytes = binary.bytes_in(start..end).unwrap_or_default();
        while let ControlFlow::Break(invalid) = instructions_in(binary, start..end).visit(|instruction| {
            let control = instruction.control();
            let rest = match control {
                Control::Invalid => &[],
                _ => &bytes[bytes.len() - (end - instruction.end()) as usize..],
            };
            let skipped = visit(instruction, control, rest);
            match control {
                Control::Invalid => ControlFlow::Break(instruction.address()),
                _ => ControlFlow::Continue(skipped),
            }
        }) {
            start = invalid + abi_of(binary).instruction_alignment;
        }
        start = end;
    }
}
