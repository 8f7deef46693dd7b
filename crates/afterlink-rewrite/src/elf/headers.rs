//! Grows the program header table in place, where the kernel and `strip` expect it.

use std::ops::Range;

use afterlink_binary::elf::{ProgramHeader, Section, SectionHeader, Stored};
use afterlink_binary::{Binary, Program};
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashSet;

use super::{Image, PAGE, encoder};
use crate::Error;

const FILE_HEADER_SIZE: u64 = size_of::<elf::FileHeader64<LE>>() as u64;
const PROGRAM_HEADER_SIZE: u64 = size_of::<elf::ProgramHeader64<LE>>() as u64;
/// `patchelf` adds a program header each time it runs, and overwrites whatever follows the table.
const SPARE_HEADERS: u64 = 4;
/// The lowest address that Linux lets a program map by default.
const LOWEST_ADDRESS: u64 = 0x1_0000;
/// Displaced sections keep their address modulo this.
const MAX_DISPLACED_ALIGNMENT: u64 = 64;
const NOTE_ALIGNMENT: u64 = 8;

/// The dynamic tags that hold the address of a section which can be displaced.
const ADDRESS_TAGS: [elf::DynamicTag; 10] = [
    elf::DT_HASH,
    elf::DT_GNU_HASH,
    elf::DT_SYMTAB,
    elf::DT_STRTAB,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_RELA,
    elf::DT_RELR,
    elf::DT_JMPREL,
];

/// How the table gets its space.
#[derive(Clone, Debug)]
pub(super) struct Room {
    /// The sections at these addresses move to a new segment.
    displaced: Range<u64>,
    /// This many bytes are put in front of the file, and loaded below it. Only fixed addresses leave that space.
    pub shift: u64,
    /// The table may reach this offset.
    end: u64,
    /// The sections at these addresses move to that offset. A core dump holds the first page of each file and
    /// nothing else that is read-only, so the build id must stay there for tools to know the program.
    notes: Range<u64>,
}

impl Room {
    /// Finds space for `count` program headers.
    pub fn find(program: &Program, count: usize) -> Result<Self, Error> {
        let (binary, least) = (program.binary, FILE_HEADER_SIZE + PROGRAM_HEADER_SIZE * count as u64);
        let first = &binary.loads()[0];
        if first.p_offset != 0 || first.p_filesz < FILE_HEADER_SIZE {
            return Err(Error::NoRoomForHeaders);
        }
        let (notes, roomy) = (leading_notes(program), least + SPARE_HEADERS * PROGRAM_HEADER_SIZE);
        // The notes keep their address modulo their alignment.
        let wished = roomy.next_multiple_of(NOTE_ALIGNMENT) + notes.start % NOTE_ALIGNMENT;
        let displacing = |end: u64, notes: Range<u64>| {
            let all = displaceable(program, end + (notes.end - notes.start))?;
            let start =
                if notes.is_empty() { all.start } else { section_from(binary, notes.end).min(all.end) };
            (notes.end <= all.end).then_some(Self { displaced: start..all.end, shift: 0, end, notes })
        };
        let prepending = || {
            let shift = least.next_multiple_of(PAGE);
            let (end, notes) = if wished + (notes.end - notes.start) <= shift {
                (wished, notes.clone())
            } else {
                (least, 0..0)
            };
            (binary.fixed_address && first.p_vaddr >= LOWEST_ADDRESS + shift).then_some(Self {
                displaced: 0..0,
                shift,
                end,
                notes,
            })
        };
        let found = displacing(wished, notes.clone()).or_else(|| displacing(roomy, 0..0));
        found.or_else(|| displacing(least, 0..0)).or_else(prepending).ok_or(Error::NoRoomForHeaders)
    }
}

/// The loaded sections that have contents, by rising address.
fn filled_sections<'b>(binary: &'b Binary) -> Vec<&'b Section<'b>> {
    let mut sections: Vec<&Section> =
        binary.sections.iter().filter(|it| it.is_loaded() && !it.data.is_empty()).collect();
    sections.sort_by_key(|section| section.header.sh_addr);
    sections
}

/// The address of the first section at or above `address`.
fn section_from(binary: &Binary, address: u64) -> u64 {
    filled_sections(binary).iter().map(|it| it.header.sh_addr).find(|&it| it >= address).unwrap_or(address)
}

/// The addresses of the notes, and the interpreter's name, with which the file starts, if they can move as one.
fn leading_notes(program: &Program) -> Range<u64> {
    let (sections, base) = (filled_sections(program.binary), program.binary.loads()[0].p_vaddr);
    let is_leading = |it: &&&Section| it.header.sh_type == elf::SHT_NOTE || it.name == b".interp";
    let leading: Vec<_> = sections.iter().take_while(is_leading).collect();
    let range = leading
        .first()
        .zip(leading.last())
        .map_or(0..0, |(first, last)| first.range().start..last.range().end);
    let fits = range
        .end
        .checked_sub(base)
        .is_some_and(|end| end <= PAGE / 2 && displaceable(program, end).is_some_and(|all| all == range));
    if fits && leading.iter().all(|it| it.header.sh_addralign <= NOTE_ALIGNMENT) { range } else { 0..0 }
}

/// The position and value of each dynamic entry that holds the address of a displaceable section.
fn address_entries(binary: &Binary) -> impl Iterator<Item = (u64, u64)> {
    binary
        .dynamic_entries()
        .filter(|(_, tag, _)| ADDRESS_TAGS.contains(tag))
        .map(|(site, _, value)| (site, value))
}

/// The addresses of the sections in the way of a table that ends at `end`, if only headers refer to them.
fn displaceable(program: &Program, end: u64) -> Option<Range<u64>> {
    let binary = program.binary;
    let (first, rest) = binary.loads().split_first()?;
    let limit = first.p_vaddr + end;
    if rest.iter().any(|next| next.p_filesz > 0 && next.p_offset < end || next.p_vaddr / PAGE * PAGE < limit)
        || first.p_memsz > first.p_filesz && first.p_filesz < end
    {
        return None;
    }
    let sections = filled_sections(binary);
    let start = sections.first()?.header.sh_addr;
    let (mut displaced, mut holds_relocations) = (start..start, false);
    let named: FxHashSet<u64> = address_entries(binary).map(|(_, value)| value).collect();
    for section in &sections {
        let (address, kind) = (section.header.sh_addr, section.header.sh_type);
        // One program header may span several notes, which must stay together.
        let spans = |it: &ProgramHeader| {
            it.p_type == elf::PT_NOTE && displaced.contains(&it.p_vaddr) && address - it.p_vaddr < it.p_memsz
        };
        // The loader treats adjacent relocation tables as one, and the dynamic section may say so.
        let continues = kind == elf::SHT_RELA && holds_relocations;
        if address >= limit && !continues && !binary.segments.iter().any(spans) {
            break;
        }
        // New unwind tables replace the old, unless the program registers those by address.
        let is_replaced = section.name.starts_with(b".eh_frame") && !binary.fixed_address;
        let is_named_by_headers =
            kind == elf::SHT_NOTE || section.name == b".interp" || named.contains(&address) || is_replaced;
        if !is_named_by_headers
            || section.header.sh_flags.0 & (elf::SHF_WRITE.0 | elf::SHF_EXECINSTR.0) != 0
            || !MAX_DISPLACED_ALIGNMENT.is_multiple_of(section.header.sh_addralign.max(1))
            || !address.is_multiple_of(section.header.sh_addralign.max(1))
            || section.range().end > first.p_vaddr + first.p_filesz
        {
            return None;
        }
        displaced.end = section.range().end;
        holds_relocations |= kind == elf::SHT_RELA;
    }
    // What a header names must lie wholly in sections that move, or wholly elsewhere.
    let moves = |address: u64| {
        let section = sections.get(sections.partition_point(|it| it.range().end <= address));
        displaced.contains(&address).then(|| section.is_some_and(|it| it.range().contains(&address)))
    };
    let mut others = binary.segments.iter().filter(|it| ![elf::PT_LOAD, elf::PT_PHDR].contains(&it.p_type));
    let is_torn = others.any(|it| {
        let (first, last) =
            (moves(it.p_vaddr), moves(it.p_vaddr.wrapping_add(it.p_filesz.saturating_sub(1))));
        first != last || first == Some(false)
    }) || named.iter().any(|&address| moves(address) == Some(false));
    let overwritten = displaced.start..limit.min(displaced.end);
    let is_used = program.refers_to_data(displaced.clone())
        || !binary.relocations_in(displaced.clone()).is_empty()
        || binary
            .relocations
            .iter()
            .any(|it| matches!(it.value, Stored::Address(to) if overwritten.contains(&to)));
    (!is_torn && !is_used).then_some(displaced)
}

impl Image<'_> {
    /// Makes the first segment cover the grown table and the notes.
    pub(super) fn make_room(&mut self) {
        let Room { shift, end, ref notes, .. } = self.room;
        if shift > 0 {
            let in_file = self
                .loads
                .iter_mut()
                .skip(1)
                .chain(&mut self.others)
                .filter(|it| it.p_memsz.max(it.p_filesz) > 0);
            in_file.for_each(|segment| segment.p_offset = segment.p_offset.wrapping_add(shift));
            let sections = self.sections.iter_mut().skip(1);
            sections.for_each(|it| it.header.sh_offset = it.header.sh_offset.wrapping_add(shift));
            self.loads.iter_mut().for_each(|load| load.p_align = PAGE);
        }
        let (first, end) = (&mut self.loads[0], end + (notes.end - notes.start));
        (first.p_vaddr, first.p_paddr) = (first.p_vaddr - shift, first.p_paddr.wrapping_sub(shift));
        (first.p_filesz, first.p_memsz) = (end.max(first.p_filesz + shift), end.max(first.p_memsz + shift));
        self.bytes.resize(self.bytes.len().max(end as usize), 0);
    }

    /// Puts the sections that the table displaces into the current segment, and gives the file a build id.
    pub fn add_displaced_sections(&mut self) -> Result<(), Error> {
        let Room { displaced, end, notes, .. } = self.room.clone();
        if !displaced.is_empty() {
            let skew = displaced.start % MAX_DISPLACED_ALIGNMENT;
            let (address, _) =
                self.grow(MAX_DISPLACED_ALIGNMENT, skew + (displaced.end - displaced.start), true);
            self.move_sections(displaced, address + skew)?;
        }
        if !notes.is_empty() {
            self.move_sections(notes, self.loads[0].p_vaddr + end)?;
        }
        self.place_build_id();
        Ok(())
    }

    /// Moves the sections at the addresses `old`, and all that leads to them.
    fn move_sections(&mut self, old: Range<u64>, address: u64) -> Result<(), Error> {
        let (contents, offset) =
            (self.binary.bytes_in(old.clone()).ok_or(Error::NoRoomForHeaders)?, self.file_offset(address));
        let moved = |from: u64| (from - old.start + address, from - old.start + offset as u64);
        self.bytes_at(address, contents.len()).copy_from_slice(contents);
        for section in
            self.sections.iter_mut().filter(|it| it.contents.is_none() && old.contains(&it.header.sh_addr))
        {
            (section.header.sh_addr, section.header.sh_offset) = moved(section.header.sh_addr);
        }
        for segment in
            self.others.iter_mut().filter(|it| it.p_type != elf::PT_PHDR && old.contains(&it.p_vaddr))
        {
            (segment.p_vaddr, segment.p_offset) = moved(segment.p_vaddr);
            segment.p_paddr = segment.p_vaddr;
        }
        for (site, value) in address_entries(self.binary).filter(|(_, value)| old.contains(value)) {
            self.bytes_at(site, 8).copy_from_slice(&moved(value).0.to_le_bytes());
        }
        Ok(())
    }

    /// Covers the spare space after the table with a section, or `strip` would give it up.
    pub(super) fn keep_headroom(&mut self) {
        let start = FILE_HEADER_SIZE + PROGRAM_HEADER_SIZE * (self.loads.len() + self.others.len()) as u64;
        if start < self.room.end {
            let header = SectionHeader {
                sh_type: elf::SHT_PROGBITS,
                sh_flags: elf::SHF_ALLOC,
                sh_addr: self.loads[0].p_vaddr + start,
                sh_offset: start,
                sh_size: self.room.end - start,
                sh_addralign: 1,
                ..SectionHeader::default()
            };
            self.sections.push(super::NewSection {
                name: b".afterlink.headroom".into(),
                header,
                contents: None,
            });
        }
    }

    /// Writes the file header and the program headers.
    pub(super) fn write_headers(&mut self, section_table: u64, section_names: usize) {
        let count = self.loads.len() + self.others.len();
        for table in self.others.iter_mut().filter(|segment| segment.p_type == elf::PT_PHDR) {
            let (address, size) =
                (self.loads[0].p_vaddr + FILE_HEADER_SIZE, PROGRAM_HEADER_SIZE * count as u64);
            *table =
                super::segment(elf::PT_PHDR, table.p_flags.0, FILE_HEADER_SIZE, address, size, table.p_align);
        }
        let mut header = self.binary.header_with_sections(section_table, self.sections.len());
        header.e_shstrndx.set(LE, elf::SymbolSection(section_names as u16));
        header.e_phoff.set(LE, FILE_HEADER_SIZE);
        header.e_phnum.set(LE, count as u16);

        let mut bytes = pod::bytes_of(&header).to_vec();
        let (front, back) = self.others.split_at(self.others_in_front);
        front
            .iter()
            .chain(&self.loads)
            .chain(back)
            .for_each(|segment| encoder().program_header(&mut bytes, segment));
        self.bytes[..bytes.len()].copy_from_slice(&bytes);
    }
}
