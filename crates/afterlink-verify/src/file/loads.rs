//! The loaded segments: the input's are kept, and new ones lie above them with the right permissions.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Section};
use afterlink_elf::map::{CODE_SECTION, COUNTER_SECTION, EXCEPTION_SECTION, RUNTIME_SECTION, TABLE_SECTION};
use object::{LittleEndian as LE, elf};

use super::headers::reserved_range;
use super::{holes, huge_pages};
use crate::fault::{Fault, Problem, require};

const READ: u32 = elf::PF_R.0;
pub const WRITE: u32 = elf::PF_W.0;
const EXECUTE: u32 = elf::PF_X.0;

/// Returns the addresses that the input loads and the output does not.
pub fn check(input: &Binary, output: &Binary) -> Result<Vec<Range<u64>>, Fault> {
    let page = input.machine.page_size;
    let (mut loads, reserved) = (joined_loads(input, output), reserved_range(input, output));
    let holes = holes::fill(input, &mut loads);
    let (kept, added) = loads.split_at_checked(input.loads().len()).ok_or(Problem::OldSegment.in_file())?;
    let is_mappable = |load: &ProgramHeader| load.p_offset % page == load.p_vaddr % page;
    for (index, (old, new)) in input.loads().iter().zip(kept).enumerate() {
        let grew_down = index == 0 && input.fixed_address && new.p_vaddr + page == old.p_vaddr;
        let ends = |load: &ProgramHeader| (load.p_vaddr + load.p_filesz, load.p_vaddr + load.p_memsz);
        // A short first segment grows to hold the program headers.
        let grows = index == 0 && reserved.start <= ends(old).0;
        let least = if grows { reserved.end.min(ends(new).0) } else { 0 };
        // The last may hold its zeros in the file. They are checked with what an interpreter needs.
        let stores_zeros = index + 1 == kept.len() && new.p_filesz == new.p_memsz;
        let contents_end = if stores_zeros { ends(old).1 } else { ends(old).0 };
        let same = (new.p_vaddr == old.p_vaddr || grew_down)
            && ends(new) == (contents_end.max(least), ends(old).1.max(least))
            && new.p_flags == old.p_flags
            && (new.p_align == old.p_align
                || (input.fixed_address && new.p_align == page)
                || index == 0 && huge_pages::explain_alignment(output, new.p_align))
            && is_mappable(new) == is_mappable(old);
        require(same, Problem::OldSegment.at(old.p_vaddr))?;
    }
    let mut floor = input.image().end;
    for load in added {
        let sound = load.p_vaddr >= floor.next_multiple_of(page)
            && [READ, READ | EXECUTE, READ | WRITE].contains(&load.p_flags.0)
            && (load.p_flags.0 & WRITE != 0 || load.p_filesz == load.p_memsz)
            && is_mappable(load);
        require(sound, Problem::NewSegment.at(load.p_vaddr))?;
        floor = load.p_vaddr + load.p_memsz;
    }
    Ok(holes)
}

/// The flags of the new segment that holds all of `range`.
pub fn new_segment_flags(input: &Binary, output: &Binary, range: Range<u64>) -> Option<u32> {
    let holds =
        |load: &&ProgramHeader| load.p_vaddr <= range.start && range.end <= load.p_vaddr + load.p_memsz;
    output
        .loads()
        .iter()
        .filter(|load| load.p_vaddr >= input.image().end)
        .find(holds)
        .map(|load| load.p_flags.0)
}

pub fn check_new_sections(input: &Binary, output: &Binary) -> Result<(), Fault> {
    let constant: &[u32] = &[READ, READ | EXECUTE];
    let wanted = [
        (CODE_SECTION, &[READ | EXECUTE][..]),
        (RUNTIME_SECTION, &[READ | EXECUTE]),
        (COUNTER_SECTION, &[READ | WRITE]),
        (TABLE_SECTION, constant),
        (EXCEPTION_SECTION, constant),
    ];
    for (name, allowed) in wanted {
        if let Some(range) = output.section(name).map(Section::range).filter(|range| !range.is_empty()) {
            let flags = new_segment_flags(input, output, range.clone());
            require(flags.is_some_and(|it| allowed.contains(&it)), Problem::NewSection.at(range.start))?;
        }
    }
    Ok(())
}

/// The output's loaded segments. The first may be cut in two where the program headers start, and counts as one.
fn joined_loads(input: &Binary, output: &Binary) -> Vec<ProgramHeader> {
    let mut loads = output.loads().to_vec();
    if let [first, second, ..] = &mut loads[..]
        && second.p_offset == output.header.e_phoff.get(LE)
        && second.p_vaddr < input.loads()[0].p_vaddr + input.loads()[0].p_filesz
        && second.p_vaddr.is_multiple_of(input.machine.page_size)
        && (first.p_offset + first.p_filesz, first.p_vaddr + first.p_filesz)
            == (second.p_offset, second.p_vaddr)
        && (first.p_flags, first.p_align) == (second.p_flags, second.p_align)
    {
        (first.p_filesz, first.p_memsz) = (first.p_filesz + second.p_filesz, first.p_memsz + second.p_memsz);
        loads.remove(1);
    }
    loads
}
