//! Writes the program header table into the room that was found, and moves the sections in its way.

use std::ops::Range;

use afterlink_elf::file::ProgramHeader;
use object::{LittleEndian as LE, elf, pod};

use super::room::{
    FILE_HEADER_SIZE, MAX_DISPLACED_ALIGNMENT, PROGRAM_HEADER_SIZE, Place, Room, address_entries,
    is_static_program,
};
use super::{Image, PADDING_SECTION, encoder};
use crate::Error;

impl Image<'_> {
    /// Makes the first segment cover the grown table and the notes.
    pub(super) fn make_room(&mut self) {
        if self.room.place == Place::Apart {
            return;
        }
        let (shift, Room { table, notes, .. }) = (self.room.shift(), &self.room);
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
            self.loads.iter_mut().for_each(|load| load.p_align = self.page);
        }
        let (first, end) = (&mut self.loads[0], table.end + (notes.end - notes.start));
        (first.p_vaddr, first.p_paddr) = (first.p_vaddr - shift, first.p_paddr.wrapping_sub(shift));
        (first.p_filesz, first.p_memsz) = (end.max(first.p_filesz + shift), end.max(first.p_memsz + shift));
        self.bytes.resize(self.bytes.len().max(end as usize), 0);
    }

    /// Makes new segments lie as far from the file header in the file as in memory.
    pub(super) fn pad_to_addresses(&mut self) {
        let base = self.loads[0].p_vaddr;
        let offset = (self.floor - base).max(self.bytes.len() as u64).next_multiple_of(self.page);
        self.bytes.resize(offset as usize, 0);
        self.floor = base + offset;
    }

    /// Puts a table that lies apart at the start of the current segment.
    pub(super) fn add_table(&mut self) {
        let size = self.room.table.end - self.room.table.start;
        let (_, offset) = self.grow(self.page, size, true);
        self.room.table = offset..offset + size;
    }

    /// Cuts the first segment in two where the table starts, if that is its place.
    pub(super) fn split_at_table(&mut self) {
        let Room { place: Place::Split, ref table, .. } = self.room else { return };
        let (first, cut) = (&mut self.loads[0], table.start);
        let second = ProgramHeader {
            p_offset: cut,
            p_vaddr: first.p_vaddr + cut,
            p_paddr: first.p_paddr.wrapping_add(cut),
            p_filesz: first.p_filesz - cut,
            p_memsz: first.p_memsz - cut,
            ..first.clone()
        };
        (first.p_filesz, first.p_memsz) = (cut, cut);
        let (start, end) = (first.p_vaddr, second.p_vaddr);
        self.loads.insert(1, second);
        // GNU `strip` puts the table directly after the last section of the segment before it.
        let previous = self.loaded_sections().map(|it| it.end).filter(|&it| it <= end).fold(start, u64::max);
        self.cover(PADDING_SECTION, elf::SHT_PROGBITS, previous..end);
    }

    /// The addresses of each loaded section.
    fn loaded_sections(&self) -> impl Iterator<Item = Range<u64>> {
        let headers = self.sections.iter().map(|it| &it.header);
        let loaded = headers.filter(|it| it.sh_flags.0 & elf::SHF_ALLOC.0 != 0);
        loaded.map(|it| it.sh_addr..it.sh_addr.saturating_add(it.sh_size))
    }

    /// Puts the sections that the table displaces into the current segment, and gives the file a build id.
    pub fn add_displaced_sections(&mut self) -> Result<(), Error> {
        let Room { displaced, table, notes, .. } = self.room.clone();
        if !displaced.is_empty() {
            let skew = displaced.start % MAX_DISPLACED_ALIGNMENT;
            let (address, _) =
                self.grow(MAX_DISPLACED_ALIGNMENT, skew + (displaced.end - displaced.start), true);
            self.move_sections(displaced, address + skew)?;
        }
        if !notes.is_empty() {
            self.move_sections(notes, self.loads[0].p_vaddr + table.end)?;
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

    /// Covers the spare space after the table, and what else `strip` would give up, with sections.
    pub(super) fn keep_headroom(&mut self) {
        let base = self.loads[0].p_vaddr;
        let table = base + self.room.table.start..base + self.room.table.end;
        let end = table.start + PROGRAM_HEADER_SIZE * (self.loads.len() + self.others.len()) as u64;
        self.cover(".afterlink.headroom", elf::SHT_PROGBITS, end..table.end);
        // The program may read the input's headers, which stay at `__ehdr_start`.
        if let Place::Prepended(shift) = self.room.place {
            let (start, end) = (base + shift, base + self.loads[0].p_filesz);
            let next =
                self.loaded_sections().map(|it| it.start).filter(|&it| it >= start).fold(end, u64::min);
            self.cover(".afterlink.old.headers", elf::SHT_PROGBITS, start..next);
        }
        // `eu-strip` clears what lies between sections, and GNU `strip` would put the table in front of a section
        // that covers it. An inactive header counts for the first alone. It comes last, since the second drops it.
        if [Place::Split, Place::Apart].contains(&self.room.place) {
            self.cover(".afterlink.headers", elf::SHT_NULL, table.start..end);
        }
    }

    /// Writes the file header and the program headers.
    pub(super) fn write_headers(&mut self, section_table: u64, section_names: usize) {
        let (count, offset) = (self.loads.len() + self.others.len(), self.room.table.start);
        for table in self.others.iter_mut().filter(|segment| segment.p_type == elf::PT_PHDR) {
            let (address, size) = (self.loads[0].p_vaddr + offset, PROGRAM_HEADER_SIZE * count as u64);
            *table = super::segment(elf::PT_PHDR, table.p_flags.0, offset, address, size, table.p_align);
        }
        let mut header = self.binary.header_with_sections(section_table, self.sections.len());
        header.e_shstrndx.set(LE, elf::SymbolSection(section_names as u16));
        header.e_entry.set(LE, self.entry);
        header.e_phoff.set(LE, offset);
        header.e_phnum.set(LE, count as u16);
        self.bytes[..size_of_val(&header)].copy_from_slice(pod::bytes_of(&header));
        if self.room.place == Place::Apart && is_static_program(self.binary) {
            header.e_phoff.set(LE, FILE_HEADER_SIZE);
            self.bytes[(offset - FILE_HEADER_SIZE) as usize..offset as usize]
                .copy_from_slice(pod::bytes_of(&header));
        }

        let mut bytes = Vec::new();
        let (front, back) = self.others.split_at(self.others_in_front);
        front
            .iter()
            .chain(&self.loads)
            .chain(back)
            .for_each(|segment| encoder().program_header(&mut bytes, segment));
        self.bytes[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
    }
}
