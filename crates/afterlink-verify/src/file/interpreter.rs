//! What Linux before 6.7 needs of a program's interpreter.
//!
//! It maps what the file holds of each segment. Then it clears the rest of the page in which the last one's contents
//! end, and adds zeroed pages after that. No other segment gets its zeros.

use afterlink_elf::Binary;
use object::{LittleEndian as LE, elf};

use super::loads::WRITE;
use crate::fault::{Fault, Problem, require};

pub fn check(input: &Binary, output: &Binary) -> Result<(), Fault> {
    let (Some(old), Some(last)) = (input.loads().last(), output.loads().last()) else { return Ok(()) };
    let (zeros, end) = (old.p_vaddr + old.p_filesz, old.p_vaddr + old.p_memsz);
    let (is_loader, page) = (is_loader(input), input.machine.page_size);
    if zeros < end && (is_loader || output.file_offset(zeros).is_some()) {
        // The loader of glibc takes its first memory from the rest of the page.
        let stored = output.bytes_in(zeros..end).and(output.file_offset(zeros)).and_then(|offset| {
            output.bytes.get(offset..)?.get(..(end.next_multiple_of(page) - zeros) as usize)
        });
        let is_zeroed = stored.is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0));
        require(is_zeroed, Problem::ZeroFill.at(zeros))?;
    }
    let contents_end = last.p_vaddr + last.p_filesz;
    let can_clear = last.p_flags.0 & WRITE != 0 || contents_end.is_multiple_of(page);
    require(!is_loader || can_clear, Problem::ZeroFill.at(contents_end))
}

/// Whether the file can start with no help, and is not marked as an executable.
fn is_loader(binary: &Binary) -> bool {
    let rules_out = |(_, tag, value): (u64, elf::DynamicTag, u64)| {
        tag == elf::DT_NEEDED || tag == elf::DT_FLAGS_1 && value & elf::DF_1_PIE.0 != 0
    };
    !binary.fixed_address
        && binary.header.e_entry.get(LE) != 0
        && !binary.segments.iter().any(|it| it.p_type == elf::PT_INTERP)
        && !binary.dynamic_entries().any(rules_out)
}
