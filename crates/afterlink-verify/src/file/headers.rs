//! The ELF header, and where the program headers are loaded.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::Section;
use object::{LittleEndian as LE, elf};

use super::huge_pages;
use crate::fault::{Fault, Problem, require};

/// The section that keeps room for more program headers.
const HEADROOM_SECTION: &str = ".afterlink.headroom";

pub fn check(input: &Binary, output: &Binary) -> Result<(), Fault> {
    let (old, new) = (input.header, output.header);
    let before_entry = std::mem::offset_of!(elf::FileHeader64<LE>, e_entry);
    let same = input.bytes[..before_entry] == output.bytes[..before_entry]
        && huge_pages::starts_alike(input, output, old.e_entry.get(LE), new.e_entry.get(LE))
        && old.e_flags == new.e_flags
        && old.e_ehsize == new.e_ehsize;
    // The loader and the unwinder read the program headers from memory.
    let loaded = header_range(input).is_empty() || table_range(output).is_some();
    require(same && loaded, Problem::Header.in_file())
}

pub fn table_size(binary: &Binary) -> u64 {
    (binary.segments.len() * size_of::<elf::ProgramHeader64<LE>>()) as u64
}

/// Where the ELF header and the program headers that follow it are loaded.
pub fn header_range(binary: &Binary) -> Range<u64> {
    let first = &binary.loads()[0];
    let header = size_of::<elf::FileHeader64<LE>>() as u64;
    let table = if binary.header.e_phoff.get(LE) == header { table_size(binary) } else { 0 };
    if first.p_offset == 0 { first.p_vaddr..first.p_vaddr + header + table } else { 0..0 }
}

/// Where the program headers are loaded, if they lie as far from the ELF header as they do in the file. Linux before
/// 5.18 takes that for granted, as do programs that read their own headers.
pub fn table_range(binary: &Binary) -> Option<Range<u64>> {
    let (first, offset) = (&binary.loads()[0], binary.header.e_phoff.get(LE));
    let start = first.p_vaddr.checked_sub(first.p_offset)?.checked_add(offset)?;
    let range = start..start.checked_add(table_size(binary))?;
    (binary.file_offset(start) == Some(offset as usize) && binary.bytes_in(range.clone()).is_some())
        .then_some(range)
}

/// The program headers, the spare room for more that may follow them, and the sections that have slid up behind that.
pub fn reserved_range(input: &Binary, output: &Binary) -> Range<u64> {
    let (table, first) = (table_range(output).unwrap_or(0..0), &output.loads()[0]);
    let spare = output.section(HEADROOM_SECTION).map(Section::range).filter(|it| it.start == table.end);
    let pairs = input.sections.iter().zip(&output.sections);
    let moved = pairs
        .filter(|(old, new)| old.is_loaded() && new.is_loaded() && old.header.sh_addr != new.header.sh_addr);
    let slid = moved.map(|(_, new)| new.range()).filter(|it| it.end <= first.p_vaddr + first.p_filesz);
    table.start..spare.into_iter().chain(slid).map(|it| it.end).fold(table.end, u64::max)
}
