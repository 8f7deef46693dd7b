//! Sections that moved, and the program headers and dynamic entries that must follow them.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Section};
use object::{LittleEndian as LE, elf, pod};

use super::bytes::first_change;
use super::headers::{reserved_range, table_range, table_size};
use super::loads::{WRITE, new_segment_flags};
use super::packed_relocations::Packing;
use super::{added_library, exports, huge_pages, notes};
use crate::fault::{Fault, Problem, require};

/// The old range and the new address of each section that moved.
pub struct Moves(pub Vec<(Range<u64>, u64)>);

impl Moves {
    pub fn find(
        input: &Binary,
        output: &Binary,
        excused: &impl Fn(u64) -> Option<u64>,
        packing: &Packing,
    ) -> Result<Self, Fault> {
        let build_id = build_id_range(input);
        let mut moves = Vec::new();
        for (index, (old, new)) in input.sections.iter().zip(&output.sections).enumerate() {
            let (from, to) = (old.header.sh_addr, new.header.sh_addr);
            if !old.is_loaded() || old.data.is_empty() || from == to || is_unwind_table(old) {
                continue;
            }
            let excused = |at| excused(at).or(build_id.contains(&at).then_some(build_id.end));
            let same_bytes = old.data.len() + added_library::growth(input, output, new) == new.data.len()
                && first_change(from, old.data, &new.data[..old.data.len()], excused).is_none();
            let intact = (same_bytes || packing.replaced.contains(&index))
                && new.is_loaded()
                && old.name == new.name
                && old.header.sh_type == new.header.sh_type
                && !old.is_code()
                && notes::mean_the_same_anywhere(old)
                && old.header.sh_flags.0 & elf::SHF_WRITE.0 == 0
                && to.is_multiple_of(old.header.sh_addralign.max(1))
                && (new_segment_flags(input, output, new.range()).is_some_and(|flags| flags & WRITE == 0)
                    || table_range(output).is_some_and(|table| table.end <= to)
                        && new.range().end <= reserved_range(input, output).end);
            require(intact, Problem::MovedSection.at(from))?;
            moves.push((old.range(), to));
        }
        Ok(Self(moves))
    }

    /// Where the input's `address` is in the output.
    pub fn apply(&self, address: u64) -> u64 {
        let moved = self.0.iter().find(|(range, _)| range.contains(&address));
        moved.map_or(address, |(range, to)| to + (address - range.start))
    }
}

pub fn check_other_segments(input: &Binary, output: &Binary, moves: &Moves) -> Result<(), Fault> {
    let remade = [elf::PT_LOAD, elf::PT_PHDR, elf::PT_GNU_EH_FRAME, elf::PT_GNU_SFRAME, elf::PT_NULL];
    let mut unmatched: Vec<_> = output.segments.iter().filter(|it| !remade.contains(&it.p_type)).collect();
    let is_placed = |it: &ProgramHeader| output.file_offset(it.p_vaddr) == Some(it.p_offset as usize);
    for old in input.segments.iter().filter(|it| !remade.contains(&it.p_type)) {
        let was_placed = old.p_filesz > 0 && input.file_offset(old.p_vaddr) == Some(old.p_offset as usize);
        let last = old.p_filesz.saturating_sub(1);
        let shape = |it: &ProgramHeader| (it.p_type, it.p_flags, it.p_filesz, it.p_memsz, it.p_align);
        let found = unmatched.iter().position(|new| {
            shape(new) == shape(old)
                && new.p_vaddr == moves.apply(old.p_vaddr)
                && new.p_vaddr.wrapping_add(last) == moves.apply(old.p_vaddr.wrapping_add(last))
                && (!was_placed || is_placed(new))
        });
        unmatched.remove(found.ok_or(Problem::OldSegment.at(old.p_vaddr))?);
    }
    let only_notes = unmatched.iter().all(|it| it.p_type == elf::PT_NOTE && is_placed(it));
    require(only_notes, Problem::NewSegment.in_file())?;

    let is_table = |it: &&ProgramHeader| it.p_type == elf::PT_PHDR;
    let table_is_named = match output.segments.iter().find(is_table) {
        Some(it) => {
            is_placed(it) && it.p_offset == output.header.e_phoff.get(LE) && it.p_memsz == table_size(output)
        }
        None => !input.segments.iter().any(|it| is_table(&it)),
    };
    require(table_is_named, Problem::Header.in_file())
}

/// Returns the addresses of the entries that it checked.
pub fn check_dynamic(
    input: &Binary,
    output: &Binary,
    moves: &Moves,
    packing: &Packing,
) -> Result<Range<u64>, Fault> {
    let Some(segment) = input.segments.iter().find(|it| it.p_type == elf::PT_DYNAMIC) else {
        return Ok(0..0);
    };
    let size = size_of::<elf::Dyn64<LE>>();
    let range = segment.p_vaddr..segment.p_vaddr.saturating_add(segment.p_filesz / size as u64 * size as u64);
    let entries = |bytes| pod::slice_from_all_bytes::<elf::Dyn64<LE>>(bytes).ok();
    let old = input.bytes_in(range.clone()).and_then(entries);
    let new = output.bytes_in(range.clone()).and_then(entries);
    let (old, new) = old.zip(new).ok_or(Problem::DynamicEntry.at(range.start))?;
    let old = added_library::expected_entries(input, output, old, new)
        .ok_or(Problem::DynamicEntry.at(range.start))?;
    let tables = [elf::DT_HASH, elf::DT_STRTAB, elf::DT_SYMTAB, elf::DT_RELA, elf::DT_RELR, elf::DT_JMPREL];
    let versions = [elf::DT_GNU_HASH, elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED];
    for (address, (old, new)) in range.clone().step_by(size).zip(old.iter().zip(new)) {
        let (tag, value) = (old.d_tag.get(LE), old.d_val.get(LE));
        let wanted =
            if tables.contains(&tag) || versions.contains(&tag) { moves.apply(value) } else { value };
        let wanted = exports::new_table(output, tag).unwrap_or(wanted);
        let found = new.d_val.get(LE);
        let is_same =
            found == wanted || tag == elf::DT_INIT && huge_pages::starts_alike(input, output, wanted, found);
        let fits = new.d_tag.get(LE) == tag && is_same || packing.explains(old, new);
        require(fits, Problem::DynamicEntry.at(address))?;
    }
    Ok(range)
}

/// New unwind tables replace the old ones, so nothing follows those when they move.
pub fn is_unwind_table(section: &Section) -> bool {
    section.name.starts_with(b".eh_frame")
}

pub fn build_id_range(binary: &Binary) -> Range<u64> {
    let locate = |id: &[u8]| {
        let section = binary.sections.iter().find(|it| it.data.as_ptr_range().contains(&id.as_ptr()))?;
        let offset = (id.as_ptr().addr() - section.data.as_ptr().addr()) as u64;
        let start = section.is_loaded().then(|| section.header.sh_addr + offset)?;
        Some(start..start + id.len() as u64)
    };
    binary.build_id().and_then(locate).unwrap_or(0..0)
}
