//! The ELF writer. It keeps the input's code and data at their addresses, and appends segments above.
//!
//! `strip` and its kin rebuild a file from its sections, so the layout is conventional: a section accounts for every
//! new byte, and loaded sections keep their indices. Bytes that no header explains keep their offsets, and an appended
//! payload is repeated at the new end of the file.

mod allocator;
mod exports;
mod headers;
mod hole;
mod huge_pages;
mod interpreter;
mod notes;
mod order;
mod packed_relocations;
mod pointers;
mod room;
mod symbols;

use std::ops::Range;

use afterlink_analysis::Program;
use afterlink_elf::file::write::{self, NewSection, NewSymbol, encoder};
use afterlink_elf::file::{ProgramHeader, Section, SectionHeader, is_debug_section};
use afterlink_elf::limits::{MAX_SECTIONS, MAX_SEGMENTS, MAX_SPAN};
use afterlink_elf::map::RETIRED_PREFIX;
use afterlink_elf::{Binary, Machine};
use object::elf;

pub use self::allocator::check_takes_allocator;
use self::hole::Hole;
pub(crate) use self::hole::repeated_unwind_size;
use self::room::{FILE_HEADER_SIZE, Place, Room};
pub(crate) use self::symbols::Body;

use crate::Error;

/// The most zeros that are put into the file for the sake of profilers.
const MAX_GAP: u64 = 16 << 20;
/// The most of those that may stand for addresses which the input does not use, as between segments with a large
/// alignment. A larger file may spend one byte in [`IDLE_SHARE`].
const MAX_IDLE_GAP: u64 = 160 << 10;
const IDLE_SHARE: u64 = 32;
/// The most that are put there if the output would not work without them.
const MAX_NEEDED_GAP: u64 = 256 << 20;
/// Fills the rest of a page, where `strip` would otherwise end the segment earlier.
const PADDING_SECTION: &str = ".afterlink.padding";
/// More than any output adds.
const MAX_NEW_SECTIONS: usize = 32;

/// What is asked of an output as a file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Form {
    /// Whether it will get debug information.
    pub is_debuggable: bool,
    pub huge_pages: bool,
    pub pack_relocations: bool,
}

/// An output file under construction.
pub(crate) struct Image<'a> {
    binary: &'a Binary<'a>,
    /// The machine's page size.
    page: u64,
    bytes: Vec<u8>,
    /// The loaded segments, old and new.
    loads: Vec<ProgramHeader>,
    /// The other program headers, and how many of them come before the loaded ones.
    others: Vec<ProgramHeader>,
    others_in_front: usize,
    sections: Vec<NewSection<'a>>,
    /// The indices of the sections that have left the file, for new ones of the same names.
    vacant: Vec<usize>,
    /// The index of the relocations that have left it, to be packed.
    table_to_pack: Option<usize>,
    entry: u64,
    room: Room,
    /// No new segment starts below this address.
    floor: u64,
    /// The section that holds the build id, and the id's place within it.
    build_id: Option<(usize, Range<usize>)>,
}

impl<'a> Image<'a> {
    /// Starts from the input's loaded bytes, with room in the program headers for `new_loads` segments.
    pub fn new(program: &'a Program<'a>, new_loads: usize, form: Form) -> Result<Self, Error> {
        let binary = program.binary;
        // Readers find our sections by name, so none may be left from an earlier rewrite.
        if binary.sections.iter().any(|section| section.name.starts_with(b".afterlink.")) {
            return Err(Error::AlreadyRewritten);
        }
        // The compact stack-trace table would describe only the original code.
        let kept = |it: &&ProgramHeader| {
            ![elf::PT_LOAD, elf::PT_GNU_EH_FRAME, elf::PT_GNU_SFRAME].contains(&it.p_type)
        };
        let others: Vec<ProgramHeader> = binary.segments.iter().filter(kept).cloned().collect();
        let others_in_front =
            binary.segments.iter().take_while(|it| it.p_type != elf::PT_LOAD).filter(kept).count();
        let count =
            binary.loads().len() + new_loads + others.len() + 1 + usize::from(binary.build_id().is_none());
        if count >= MAX_SEGMENTS || binary.sections.len() + MAX_NEW_SECTIONS > MAX_SECTIONS {
            return Err(Error::TooManyHeaders);
        }
        let kept = kept_size(binary);
        let table = if form.pack_relocations { packed_relocations::table(binary)? } else { None };
        let table =
            table.filter(|&index| packed_relocations::has_packable(binary, binary.sections[index].data));
        let (room, holes) = make_space(program, count, table.map(|index| &binary.sections[index]))
            .ok_or(Error::NoRoomForHeaders)?;
        let table_to_pack = table.filter(|&index| {
            holes.iter().any(|it| it.addresses.contains(&binary.sections[index].header.sh_addr))
        });

        let mut sections = binary.sections_to_write();
        sections.iter_mut().for_each(|section| retire_if_stale(section, binary.machine));
        // Spare capacity costs nothing until it is touched, and growing would copy the whole file.
        let code: usize = binary.code_sections().iter().map(|section| section.data.len()).sum();
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(kept as usize + code * 2 * new_loads + (1 << 20))
            .map_err(|_| Error::TooLarge)?;
        bytes.resize(room.shift() as usize, 0);
        let mut start = 0;
        for left_out in holes.iter().map(|hole| hole.offsets.clone()).chain(std::iter::once(kept..kept)) {
            bytes.extend_from_slice(&binary.bytes[start..left_out.start as usize]);
            start = left_out.end as usize;
        }
        let (page, loads, floor) =
            (binary.machine.page_size, binary.loads().to_vec(), first_new_address(binary));
        let mut image = Self {
            binary,
            page,
            bytes,
            loads,
            others,
            others_in_front,
            sections,
            vacant: Vec::new(),
            table_to_pack,
            entry: binary.header.e_entry.get(object::LittleEndian),
            room,
            floor,
            build_id: None,
        };
        holes.iter().rev().for_each(|hole| image.close(hole));
        image.make_room();
        if interpreter::may_be_interpreter(binary) {
            image.store_zeros()?;
        }
        if form.huge_pages {
            image.align_to(huge_pages::of(binary)?);
        }
        if image.room.place == Place::Apart {
            image.pad_to_addresses();
        } else if !form.huge_pages && (form.is_debuggable || binary.section(".symtab").is_some()) {
            image.suit_profilers(holes.iter().map(|hole| hole.offsets.end - hole.offsets.start).sum());
        }
        Ok(image)
    }

    /// `perf` takes all code to lie as far from its address as `.text` does, and it finds symbols by file offset, as if
    /// zero-filled data were in the file too. So the file is padded, or addresses are skipped if it is too long for that.
    ///
    /// The output lacks `left_out` bytes of the input.
    fn suit_profilers(&mut self, left_out: u64) {
        let size = self.bytes.len() as u64;
        let text = self.sections.iter().find(|it| *it.name == *b".text").map(|it| &it.header);
        let distance = text.map_or(0, |text| text.sh_addr.wrapping_sub(text.sh_offset));
        let for_names =
            self.loads.iter().map(|it| it.p_offset.saturating_add(it.p_memsz)).fold(size, u64::max);
        let for_code = if text.is_some() { self.floor.wrapping_sub(distance) } else { 0 };
        let is_modest = for_code <= for_names.saturating_add(left_out + MAX_IDLE_GAP.max(size / IDLE_SHARE));
        let wished = if is_modest { for_names.max(for_code) } else { for_names };
        if wished - size > MAX_GAP + left_out {
            return;
        }
        self.bytes.resize(wished as usize, 0);
        let address = distance.wrapping_add(wished.next_multiple_of(self.page));
        if address.wrapping_sub(self.floor) <= MAX_GAP && address.is_multiple_of(self.page) {
            self.floor = address;
        }
    }

    fn last_load(&mut self) -> &mut ProgramHeader {
        self.loads.last_mut().expect("a binary has a loaded segment")
    }

    /// Begins a segment above all others. What is added from now on goes into it.
    pub fn start_segment(&mut self, flags: u32) {
        let is_apart = self.room.place == Place::Apart;
        let starts_with_table = is_apart && flags == elf::PF_R.0;
        if starts_with_table {
            // GNU `strip` puts the table directly after the last section of the segment before it.
            self.end_on_page();
        }
        self.bytes.resize(self.bytes.len().next_multiple_of(self.page as usize), 0);
        let address = self.next_address(self.page).max(self.floor);
        let offset = self.bytes.len() as u64;
        // Without a fixed address, more leaves fewer addresses to choose from at random. Only the table is worth that.
        let keeps_gap = self.binary.fixed_address || is_apart;
        let alignment = self.alignment_that_keeps_gap(offset, address).filter(|_| keeps_gap);
        self.loads.push(segment(elf::PT_LOAD, flags, offset, address, 0, alignment.unwrap_or(self.page)));
        if starts_with_table {
            self.add_table();
        }
    }

    /// Pads the current segment to the end of a page, with room for a file header.
    fn end_on_page(&mut self) {
        let start = self.next_address(1);
        let size = (start + FILE_HEADER_SIZE).next_multiple_of(self.page) - start;
        let (address, _) = self.grow(1, size, true);
        self.cover(PADDING_SECTION, elf::SHT_PROGBITS, address..address + size);
    }

    /// Adds a section header for bytes that are loaded already, unless there are none.
    fn cover(&mut self, name: &'static str, sh_type: elf::SectionType, range: Range<u64>) {
        if !range.is_empty() {
            let header = SectionHeader {
                sh_type,
                sh_flags: elf::SHF_ALLOC,
                sh_addr: range.start,
                sh_offset: self.file_offset(range.start) as u64,
                sh_size: range.end - range.start,
                sh_addralign: 1,
                ..SectionHeader::default()
            };
            self.sections.push(NewSection { name: name.as_bytes().into(), header, contents: None });
        }
    }

    /// `strip` closes a gap in the file, such as the one for profilers, unless the next segment's alignment exceeds it.
    fn alignment_that_keeps_gap(&self, offset: u64, address: u64) -> Option<u64> {
        let end = self.loads.iter().map(|load| load.p_offset + load.p_filesz).max()?;
        let alignment = (offset.checked_sub(end)? + 1).next_power_of_two().max(self.page);
        (address % alignment == offset % alignment).then_some(alignment)
    }

    /// The address that the next section gets if it has this alignment.
    pub fn next_address(&mut self, alignment: u64) -> u64 {
        let last = self.last_load();
        (last.p_vaddr + last.p_memsz).next_multiple_of(alignment)
    }

    /// Extends the last segment. Returns the address and the file offset of the new space.
    fn grow(&mut self, alignment: u64, size: u64, in_file: bool) -> (u64, u64) {
        let address = self.next_address(alignment);
        let last = self.last_load();
        last.p_memsz = address + size - last.p_vaddr;
        let offset = last.p_offset + (address - last.p_vaddr);
        if in_file {
            last.p_filesz = last.p_memsz;
            self.bytes.resize((offset + size) as usize, 0);
        }
        (address, offset)
    }

    fn add_section(&mut self, name: &'static str, kind: elf::SectionType, alignment: u64, size: u64) -> u64 {
        // The map marks a file as an output, even one with no copies.
        if size == 0 && name != afterlink_elf::map::MAP_SECTION {
            return self.next_address(alignment);
        }
        let (sh_addr, sh_offset) = self.grow(alignment, size, kind != elf::SHT_NOBITS);
        let permits =
            |flag: elf::ProgramFlags| self.loads.last().is_some_and(|last| last.p_flags.0 & flag.0 != 0);
        let flags =
            [(elf::PF_R, elf::SHF_ALLOC), (elf::PF_W, elf::SHF_WRITE), (elf::PF_X, elf::SHF_EXECINSTR)];
        let sh_flags = elf::SectionFlags(flags.iter().filter(|it| permits(it.0)).map(|it| it.1.0).sum());
        let header = SectionHeader {
            sh_type: kind,
            sh_flags,
            sh_addr,
            sh_offset,
            sh_size: size,
            sh_addralign: alignment,
            ..SectionHeader::default()
        };
        let section = NewSection { name: name.as_bytes().into(), header, contents: None };
        match self.vacant.iter().find(|&&index| self.sections[index].name == section.name) {
            Some(&index) => self.sections[index] = section,
            None => self.sections.push(section),
        }
        sh_addr
    }

    /// Adds a section whose bytes are filled in later. Returns its address. Empty sections are left out.
    pub fn reserve(&mut self, name: &'static str, alignment: u64, size: u64) -> u64 {
        self.add_section(name, elf::SHT_PROGBITS, alignment, size)
    }

    /// Adds a section and returns its address.
    pub fn add(&mut self, name: &'static str, alignment: u64, bytes: &[u8]) -> u64 {
        let address = self.reserve(name, alignment, bytes.len() as u64);
        if !bytes.is_empty() {
            self.bytes_at(address, bytes.len()).copy_from_slice(bytes);
        }
        address
    }

    /// Gives the section with this index new contents, in the current segment. Returns their address.
    fn replace_section(&mut self, index: usize, bytes: &[u8]) -> u64 {
        let size = bytes.len() as u64;
        let (address, offset) =
            self.grow(self.sections[index].header.sh_addralign.clamp(1, self.page), size, true);
        self.bytes_at(address, bytes.len()).copy_from_slice(bytes);
        let header = &mut self.sections[index].header;
        (header.sh_addr, header.sh_offset, header.sh_size) = (address, offset, size);
        address
    }

    /// Changes the value of the input's dynamic entries with this tag.
    fn set_dynamic(&mut self, tag: elf::DynamicTag, value: u64) {
        for (site, ..) in self.binary.dynamic_entries().filter(|entry| entry.1 == tag) {
            self.bytes_at(site, 8).copy_from_slice(&value.to_le_bytes());
        }
    }

    /// Adds a section that takes no space in the file. It must be the last of its segment.
    pub fn add_zeroed(&mut self, name: &'static str, alignment: u64, size: u64) -> u64 {
        self.add_section(name, elf::SHT_NOBITS, alignment, size)
    }

    /// Adds `.eh_frame_hdr`, and the program header by which unwinders find it.
    pub fn add_search_table(&mut self, bytes: &[u8]) {
        let address = self.add(".eh_frame_hdr", 4, bytes);
        let offset = self.file_offset(address) as u64;
        self.others.push(segment(elf::PT_GNU_EH_FRAME, elf::PF_R.0, offset, address, bytes.len() as u64, 4));
    }

    fn file_offset(&self, address: u64) -> usize {
        let load =
            self.loads.iter().rfind(|load| load.p_vaddr <= address).expect("the address is in the image");
        (load.p_offset + (address - load.p_vaddr)) as usize
    }

    /// The bytes at an address, old or new.
    pub fn bytes_at(&mut self, address: u64, length: usize) -> &mut [u8] {
        let offset = self.file_offset(address);
        &mut self.bytes[offset..offset + length]
    }

    /// Completes the file. `probes` pairs the address of a static probe with that of a copy of it.
    pub fn finish<'s>(
        mut self,
        symbols: impl Iterator<Item = NewSymbol<'s>>,
        probes: &[(u64, u64)],
    ) -> Result<Vec<u8>, Error> {
        let filled = self.loads.iter().rfind(|load| load.p_filesz > 0);
        if filled.is_some_and(|last| last.p_vaddr + last.p_filesz - self.loads[0].p_vaddr > MAX_SPAN) {
            return Err(Error::OutOfReach);
        }
        self.add_symbols(symbols)?;
        self.add_probes(probes);
        if interpreter::may_be_interpreter(self.binary) {
            self.leave_nothing_to_clear();
        }
        self.split_at_table();
        self.keep_headroom();
        let names = self.put_loaded_sections_first()?;
        let (section_table, unloaded) = self
            .binary
            .lay_out_with_payload(&mut self.sections, names, self.bytes.len() as u64)
            .ok_or(Error::Damaged("the section names are missing"))?;
        self.bytes.try_reserve(write::length(&unloaded) as usize).map_err(|_| Error::TooLarge)?;
        unloaded.into_iter().for_each(|part| self.bytes.extend_from_slice(&part));
        self.write_headers(section_table, names);
        self.renew_build_id();
        Ok(self.bytes)
    }
}

/// Room for `count` program headers and for those that the holes add, and the holes that fit it, by rising address.
/// `relocations` is a table that is to leave the file.
fn make_space(program: &Program, count: usize, relocations: Option<&Section>) -> Option<(Room, Vec<Hole>)> {
    let (binary, kept) = (program.binary, kept_size(program.binary));
    let mut holes = Vec::from_iter(Hole::of_unwind_tables(program));
    let packed = relocations.and_then(|table| Hole::around(program, table, |it| std::ptr::eq(it, table)));
    let lies_before = |hole: &Hole| holes.iter().all(|other| hole.addresses.end < other.addresses.start);
    let packed = packed.filter(lies_before);
    holes.splice(..0, packed);
    loop {
        let room = Room::find(program, count + holes.iter().filter(|it| it.splits(binary)).count(), kept);
        if holes
            .first()
            .is_none_or(|first| room.as_ref().is_some_and(|it| it.spares(&first.addresses, binary)))
        {
            return Some((room?, holes));
        }
        holes.remove(0);
    }
}

/// One page stays unmapped, so that running off the end of the input's data still faults.
fn first_new_address(binary: &Binary) -> u64 {
    let page = binary.machine.page_size;
    binary.image().end.next_multiple_of(page) + page
}

/// An address that new code does not start above.
pub(crate) fn highest_code_start(binary: &Binary) -> u64 {
    let (page, kept) = (binary.machine.page_size, kept_size(binary));
    // New code may lie as far from its place in the file as the file header or `.text` does.
    let text = binary.section(".text").map_or(0, |it| it.header.sh_addr.saturating_sub(it.header.sh_offset));
    first_new_address(binary).max(binary.image().start.max(text).saturating_add(kept)) + 2 * page
}

/// How much of the input stays where it is in the file: all that a segment holds, and all that no header explains.
fn kept_size(binary: &Binary) -> u64 {
    let filled = binary.segments.iter().filter(|it| it.p_filesz > 0);
    let ends = filled.map(|it| it.p_offset.saturating_add(it.p_filesz));
    ends.chain(binary.unexplained_end()).filter(|&end| end <= binary.bytes.len() as u64).max().unwrap_or(0)
}

/// Keeps tools from reading a section of the input that would mislead them about the output.
fn retire_if_stale(NewSection { name, header, contents }: &mut NewSection, machine: &Machine) {
    let is_unwind_table = [&b".eh_frame"[..], b".eh_frame_hdr", b".sframe"].contains(&&**name);
    // Debug information knows nothing of the patches and the copies. A later step may bring it back, extended.
    let is_debug_info = contents.is_some() && is_debug_section(name);
    // Relocations kept from the link no longer describe the code, and their symbols are renumbered.
    let is_relocations =
        contents.is_some() && [elf::SHT_RELA, elf::SHT_REL, elf::SHT_CREL].contains(&header.sh_type);
    if is_relocations {
        // `eu-strip` refuses a file that has an empty table of them.
        *header = NewSection::unloaded("", Vec::new()).header;
    }
    if is_unwind_table || is_debug_info || is_relocations {
        *name = [RETIRED_PREFIX, name].concat().into();
        header.sh_flags.0 &= !elf::SHF_COMPRESSED.0;
        // Tools find these tables by type as well.
        if [machine.unwind_section, elf::SHT_GNU_SFRAME].contains(&header.sh_type) {
            header.sh_type = elf::SHT_PROGBITS;
        }
    }
    if is_debug_info || is_relocations {
        contents.iter_mut().for_each(Vec::clear);
    }
}

fn segment(
    p_type: elf::ProgramType,
    flags: u32,
    p_offset: u64,
    address: u64,
    size: u64,
    p_align: u64,
) -> ProgramHeader {
    let p_flags = elf::ProgramFlags(flags);
    ProgramHeader {
        p_type,
        p_flags,
        p_offset,
        p_vaddr: address,
        p_paddr: address,
        p_filesz: size,
        p_memsz: size,
        p_align,
    }
}
