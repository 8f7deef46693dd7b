//! The file as the loader sees it: headers, segments, and every byte that is not code.

mod interpreter;
mod notes;
mod unexplained;

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Section};
use afterlink_elf::map::{CODE_SECTION, COUNTER_SECTION, EXCEPTION_SECTION, RUNTIME_SECTION, TABLE_SECTION};
use object::{LittleEndian as LE, elf, pod};

use crate::exports;
use crate::fault::{Fault, Problem, require};
use crate::pointers::Pointers;

/// The section that keeps room for more program headers.
const HEADROOM_SECTION: &str = ".afterlink.headroom";
const PAGE: u64 = 4096;
const READ: u32 = elf::PF_R.0;
const WRITE: u32 = elf::PF_W.0;
const EXECUTE: u32 = elf::PF_X.0;

/// Checks all but the contents of code sections. Returns the addresses of the sections that the program
/// headers grew over and of the notes that moved, which no code may refer to.
pub fn check(input: &Binary, output: &Binary, pointers: &Pointers) -> Result<Vec<Range<u64>>, Fault> {
    check_header(input, output)?;
    check_loads(input, output)?;
    check_new_sections(input, output)?;
    let types = exports::dropped_types(input, output);
    let excused = |at| pointers.end_of_word_at(at).or(types.binary_search(&at).is_ok().then(|| at + 1));
    let moves = Moves::find(input, output, &excused)?;
    check_other_segments(input, output, &moves)?;
    let dynamic = check_dynamic(input, output, &moves)?;
    interpreter::check(input, output)?;

    let headers = reserved_range(input, output);
    unexplained::check(input, output, &headers)?;
    let is_covered = |range: &Range<u64>| range.start < headers.end && headers.start < range.end;
    let mut gone = Vec::new();
    for section in input.sections.iter().filter(|it| it.is_loaded() && !it.data.is_empty()) {
        let range = section.range();
        if is_covered(&range) {
            let is_replaced = moves.apply(range.start) != range.start || is_unwind_table(section);
            require(is_replaced, Problem::MovedSection.at(range.start))?;
            gone.push(range);
        } else if section.is_note_or_interpreter() && moves.apply(range.start) != range.start {
            gone.push(range);
        }
    }
    notes::check_unnamed(input, &gone)?;
    let mut exempt: Vec<_> = input.code_sections().iter().map(|section| section.range()).collect();
    exempt.extend(moves.0.iter().map(|(range, _)| range.clone()));
    exempt.extend(gone.iter().cloned());
    exempt.extend([headers, header_range(input), header_range(output), dynamic, build_id_range(input)]);
    check_bytes(input, output, &excused, exempt)?;
    Ok(gone)
}

/// The offset of the first byte in which two slices of one length differ.
pub fn first_difference(left: &[u8], right: &[u8]) -> Option<usize> {
    const STRIDE: usize = 32;
    let strides = left.as_chunks::<STRIDE>().0.iter().zip(right.as_chunks::<STRIDE>().0);
    let same = STRIDE * strides.take_while(|(left, right)| left == right).count();
    left[same..].iter().zip(&right[same..]).position(|(left, right)| left != right).map(|at| same + at)
}

/// The address of the first change in bytes that lie at `start`. For an address that may change, `excused`
/// gives the end of its field.
fn first_change(start: u64, old: &[u8], new: &[u8], excused: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    let mut offset = 0;
    loop {
        let address = start + (offset + first_difference(old.get(offset..)?, new.get(offset..)?)?) as u64;
        let Some(end) = excused(address) else { return Some(address) };
        offset = (end - start) as usize;
    }
}

fn table_size(binary: &Binary) -> u64 {
    (binary.segments.len() * size_of::<elf::ProgramHeader64<LE>>()) as u64
}

/// Where the ELF header and the program headers that follow it are loaded.
fn header_range(binary: &Binary) -> Range<u64> {
    let first = &binary.loads()[0];
    let header = size_of::<elf::FileHeader64<LE>>() as u64;
    let table = if binary.header.e_phoff.get(LE) == header { table_size(binary) } else { 0 };
    if first.p_offset == 0 { first.p_vaddr..first.p_vaddr + header + table } else { 0..0 }
}

/// Where the program headers are loaded, if they lie as far from the ELF header as they do in the file. Linux before
/// 5.18 takes that for granted, as do programs that read their own headers.
fn table_range(binary: &Binary) -> Option<Range<u64>> {
    let (first, offset) = (&binary.loads()[0], binary.header.e_phoff.get(LE));
    let start = first.p_vaddr.checked_sub(first.p_offset)?.checked_add(offset)?;
    let range = start..start.checked_add(table_size(binary))?;
    (binary.file_offset(start) == Some(offset as usize) && binary.bytes_in(range.clone()).is_some())
        .then_some(range)
}

/// The program headers, the spare room for more that may follow them, and the sections that have slid up behind that.
fn reserved_range(input: &Binary, output: &Binary) -> Range<u64> {
    let (table, first) = (table_range(output).unwrap_or(0..0), &output.loads()[0]);
    let spare = output.section(HEADROOM_SECTION).map(Section::range).filter(|it| it.start == table.end);
    let pairs = input.sections.iter().zip(&output.sections);
    let moved = pairs
        .filter(|(old, new)| old.is_loaded() && new.is_loaded() && old.header.sh_addr != new.header.sh_addr);
    let slid = moved.map(|(_, new)| new.range()).filter(|it| it.end <= first.p_vaddr + first.p_filesz);
    table.start..spare.into_iter().chain(slid).map(|it| it.end).fold(table.end, u64::max)
}

/// The output's loaded segments. The first may be cut in two where the program headers start, and counts as one.
fn joined_loads(input: &Binary, output: &Binary) -> Vec<ProgramHeader> {
    let mut loads = output.loads().to_vec();
    if let [first, second, ..] = &mut loads[..]
        && second.p_offset == output.header.e_phoff.get(LE)
        && second.p_vaddr < input.loads()[0].p_vaddr + input.loads()[0].p_filesz
        && second.p_vaddr.is_multiple_of(PAGE)
        && (first.p_offset + first.p_filesz, first.p_vaddr + first.p_filesz)
            == (second.p_offset, second.p_vaddr)
        && (first.p_flags, first.p_align) == (second.p_flags, second.p_align)
    {
        (first.p_filesz, first.p_memsz) = (first.p_filesz + second.p_filesz, first.p_memsz + second.p_memsz);
        loads.remove(1);
    }
    loads
}

/// New unwind tables replace the old ones, so nothing follows those when they move.
fn is_unwind_table(section: &Section) -> bool {
    section.name.starts_with(b".eh_frame")
}

fn build_id_range(binary: &Binary) -> Range<u64> {
    let locate = |id: &[u8]| {
        let section = binary.sections.iter().find(|it| it.data.as_ptr_range().contains(&id.as_ptr()))?;
        let offset = (id.as_ptr().addr() - section.data.as_ptr().addr()) as u64;
        let start = section.is_loaded().then(|| section.header.sh_addr + offset)?;
        Some(start..start + id.len() as u64)
    };
    binary.build_id().and_then(locate).unwrap_or(0..0)
}

fn check_header(input: &Binary, output: &Binary) -> Result<(), Fault> {
    let (old, new) = (input.header, output.header);
    let before_offsets = std::mem::offset_of!(elf::FileHeader64<LE>, e_phoff);
    let same = input.bytes[..before_offsets] == output.bytes[..before_offsets]
        && old.e_flags == new.e_flags
        && old.e_ehsize == new.e_ehsize;
    // The loader and the unwinder read the program headers from memory.
    let loaded = header_range(input).is_empty() || table_range(output).is_some();
    require(same && loaded, Problem::Header.in_file())
}

fn check_loads(input: &Binary, output: &Binary) -> Result<(), Fault> {
    let (loads, reserved) = (joined_loads(input, output), reserved_range(input, output));
    let (kept, added) = loads.split_at_checked(input.loads().len()).ok_or(Problem::OldSegment.in_file())?;
    let is_mappable = |load: &ProgramHeader| load.p_offset % PAGE == load.p_vaddr % PAGE;
    for (index, (old, new)) in input.loads().iter().zip(kept).enumerate() {
        let grew_down = index == 0 && input.fixed_address && new.p_vaddr + PAGE == old.p_vaddr;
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
            && (new.p_align == old.p_align || (input.fixed_address && new.p_align == PAGE))
            && is_mappable(new) == is_mappable(old);
        require(same, Problem::OldSegment.at(old.p_vaddr))?;
    }
    let mut floor = input.image().end;
    for load in added {
        let sound = load.p_vaddr >= floor.next_multiple_of(PAGE)
            && [READ, READ | EXECUTE, READ | WRITE].contains(&load.p_flags.0)
            && (load.p_flags.0 & WRITE != 0 || load.p_filesz == load.p_memsz)
            && is_mappable(load);
        require(sound, Problem::NewSegment.at(load.p_vaddr))?;
        floor = load.p_vaddr + load.p_memsz;
    }
    Ok(())
}

/// The flags of the new segment that holds all of `range`.
fn new_segment_flags(input: &Binary, output: &Binary, range: Range<u64>) -> Option<u32> {
    let holds =
        |load: &&ProgramHeader| load.p_vaddr <= range.start && range.end <= load.p_vaddr + load.p_memsz;
    output
        .loads()
        .iter()
        .filter(|load| load.p_vaddr >= input.image().end)
        .find(holds)
        .map(|load| load.p_flags.0)
}

fn check_new_sections(input: &Binary, output: &Binary) -> Result<(), Fault> {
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

/// The old range and the new address of each section that moved.
struct Moves(Vec<(Range<u64>, u64)>);

impl Moves {
    fn find(input: &Binary, output: &Binary, excused: &impl Fn(u64) -> Option<u64>) -> Result<Self, Fault> {
        let build_id = build_id_range(input);
        let mut moves = Vec::new();
        for (old, new) in input.sections.iter().zip(&output.sections) {
            let (from, to) = (old.header.sh_addr, new.header.sh_addr);
            if !old.is_loaded() || old.data.is_empty() || from == to || is_unwind_table(old) {
                continue;
            }
            let excused = |at| excused(at).or(build_id.contains(&at).then_some(build_id.end));
            let same_bytes =
                old.data.len() == new.data.len() && first_change(from, old.data, new.data, excused).is_none();
            let intact = same_bytes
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
    fn apply(&self, address: u64) -> u64 {
        let moved = self.0.iter().find(|(range, _)| range.contains(&address));
        moved.map_or(address, |(range, to)| to + (address - range.start))
    }
}

fn check_other_segments(input: &Binary, output: &Binary, moves: &Moves) -> Result<(), Fault> {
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
fn check_dynamic(input: &Binary, output: &Binary, moves: &Moves) -> Result<Range<u64>, Fault> {
    let Some(segment) = input.segments.iter().find(|it| it.p_type == elf::PT_DYNAMIC) else {
        return Ok(0..0);
    };
    let size = size_of::<elf::Dyn64<LE>>();
    let range = segment.p_vaddr..segment.p_vaddr.saturating_add(segment.p_filesz / size as u64 * size as u64);
    let entries = |bytes| pod::slice_from_all_bytes::<elf::Dyn64<LE>>(bytes).ok();
    let old = input.bytes_in(range.clone()).and_then(entries);
    let new = output.bytes_in(range.clone()).and_then(entries);
    let (old, new) = old.zip(new).ok_or(Problem::DynamicEntry.at(range.start))?;
    let tables = [elf::DT_HASH, elf::DT_STRTAB, elf::DT_SYMTAB, elf::DT_RELA, elf::DT_RELR, elf::DT_JMPREL];
    let versions = [elf::DT_GNU_HASH, elf::DT_VERSYM, elf::DT_VERDEF, elf::DT_VERNEED];
    for (address, (old, new)) in range.clone().step_by(size).zip(old.iter().zip(new)) {
        let (tag, value) = (old.d_tag.get(LE), old.d_val.get(LE));
        let wanted =
            if tables.contains(&tag) || versions.contains(&tag) { moves.apply(value) } else { value };
        let wanted = exports::new_table(output, tag).unwrap_or(wanted);
        require(new.d_tag.get(LE) == tag && new.d_val.get(LE) == wanted, Problem::DynamicEntry.at(address))?;
    }
    Ok(range)
}

fn check_bytes(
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
