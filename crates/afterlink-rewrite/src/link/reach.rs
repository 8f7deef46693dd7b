//! Finds the copies that would lie too far from the old code that they branch to, or that branches to them.
//!
//! New code lies above all data. So the functions that need only high addresses come first, and others follow for as
//! long as the end of the new code stays within their reach.

use std::cmp::Reverse;

use afterlink_analysis::Program;
use afterlink_arch::Encoding;

use crate::elf::highest_code_start;
use crate::emit::Emitted;
use crate::ir::Target;

/// More than the runtime takes, and than a copy is moved for the sake of its alignment.
const RUNTIME_SIZE: u64 = 64 << 10;
const PADDING: u64 = 32;

/// Marks the `copies` that can stay.
pub(crate) fn within_reach<'e>(
    program: &Program,
    copies: impl ExactSizeIterator<Item = &'e Emitted>,
) -> Vec<bool> {
    let mut is_kept = vec![true; copies.len()];
    if !program.abi.has_short_branches {
        return is_kept;
    }
    let forms = program.arch.jump_forms(false);
    let jump = forms[forms.len() - 1].encoding;
    let size = |copy: &Emitted| copy.fragments.iter().map(|it| it.bytes.len() as u64 + PADDING).sum::<u64>();
    let mut needs: Vec<_> = copies
        .enumerate()
        .map(|(index, copy)| (Reverse(lowest_address(copy, jump)), size(copy), index))
        .collect();
    needs.sort_unstable();
    let mut end = highest_code_start(program.binary) + RUNTIME_SIZE;
    for (Reverse(lowest), size, index) in needs {
        is_kept[index] = jump.reach().contains(&jump.distance(lowest, end + size));
        end += if is_kept[index] { size } else { 0 };
    }
    is_kept
}

/// The lowest address that a `jump` must span. A callee may lose its copy, so its original counts.
fn lowest_address(copy: &Emitted, jump: Encoding) -> u64 {
    let fixups = copy.fragments.iter().flat_map(|fragment| fragment.fixups.iter());
    let targets = fixups.filter(|fixup| fixup.encoding == jump).filter_map(|fixup| match fixup.target {
        Target::Entry(address) | Target::Original(address) => Some(address),
        _ => None,
    });
    let patches = copy.patches.iter().map(|&(site, _)| site);
    targets.chain(patches).fold(copy.address.0, |lowest, address| lowest.min(address.0))
}
