//! The code that an output may start with, to move its copies to huge pages.
//!
//! Like the runtime of an instrumented file it is trusted, but only as these exact bytes, for a range of new code, and
//! going on where the input starts.

use afterlink_elf::Binary;
use afterlink_elf::map::{CODE_SECTION, HUGE_PAGE_SECTION};
use object::elf;

use super::loads::new_segment_flags;

/// Whether starting at the output's `new` means the same as starting at the input's `old`.
pub fn starts_alike(input: &Binary, output: &Binary, old: u64, new: u64) -> bool {
    old == new || only_moves_code(input, output, old, new).is_some()
}

fn only_moves_code(input: &Binary, output: &Binary, old: u64, new: u64) -> Option<()> {
    let (huge, stub) = (input.machine.huge_pages?, output.section(HUGE_PAGE_SECTION)?);
    let start = output.section(CODE_SECTION)?.header.sh_addr;
    let flags = new_segment_flags(input, output, start..stub.range().end);
    let is_placed = stub.is_code() && stub.header.sh_addr == new && flags == Some(elf::PF_R.0 | elf::PF_X.0);
    let mut ends = (start..=new).step_by(huge.size as usize).skip(1);
    (is_placed && ends.any(|end| (huge.stub)(new, start..end, old).is_some_and(|it| it == stub.data)))
        .then_some(())
}

/// Whether the first segment may have `alignment`, so that the copies are loaded on a huge page.
pub fn explain_alignment(output: &Binary, alignment: u64) -> bool {
    let first = &output.loads()[0];
    output.machine.huge_pages.is_some_and(|huge| huge.size == alignment)
        && first.p_vaddr % alignment == first.p_offset % alignment
        && output.section(HUGE_PAGE_SECTION).is_some()
}
