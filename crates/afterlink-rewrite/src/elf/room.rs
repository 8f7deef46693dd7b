//! Finds room for a longer program header table.
//!
//! Only sections that are known not to depend on their address make way. Wherever the table goes, it lies as far
//! from the file header in memory as in the file: Linux before 5.18 finds it so, as does code that starts from
//! `__ehdr_start`. Unless it follows the file header it starts a segment, or GNU `strip` would move it there.

use std::ops::Range;

use afterlink_analysis::Program;
use afterlink_elf::Binary;
use afterlink_elf::file::{ProgramHeader, Section, Stored};
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashSet;

use super::{MAX_GAP, MAX_NEEDED_GAP, first_new_address, huge_pages};

pub(super) const FILE_HEADER_SIZE: u64 = size_of::<elf::FileHeader64<LE>>() as u64;
pub(super) const PROGRAM_HEADER_SIZE: u64 = size_of::<elf::ProgramHeader64<LE>>() as u64;
/// Displaced sections keep their address modulo this.
pub(super) const MAX_DISPLACED_ALIGNMENT: u64 = 64;
/// `patchelf` adds a program header each time it runs, and overwrites whatever follows the table.
const SPARE_HEADERS: u64 = 4;
/// The lowest address that Linux lets a program map by default.
const LOWEST_ADDRESS: u64 = 0x1_0000;
const NOTE_ALIGNMENT: u64 = 8;
/// Linkers put the loader's tables among this many first sections.
const EARLY_SECTIONS: usize = 24;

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

/// Where the table goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// After the file header.
    Front,
    /// After a new file header, in this many bytes that are put in front of the file and loaded below it. Only fixed
    /// addresses leave that space.
    Prepended(u64),
    /// At the start of a page of the first segment, which is split in two there. Linux 4.17 to 5.3 lets no two
    /// segments share a page.
    Split,
    /// At the start of the new read-only segment. The file is padded as if it held the zero-filled data. In a static
    /// program, the segment before it ends with a second file header.
    Apart,
}

/// How the table gets its space.
#[derive(Clone, Debug)]
pub(super) struct Room {
    pub place: Place,
    /// The file offsets of the table and its spare slots. A place apart gets its offset when its segment starts.
    pub table: Range<u64>,
    /// The sections at these addresses move to a new segment.
    pub displaced: Range<u64>,
    /// The sections at these addresses move to the end of `table`. A core dump holds the first page of each file and
    /// nothing else that is read-only, so the build id must stay there for tools to know the program.
    pub notes: Range<u64>,
}

impl Room {
    /// Finds space for `count` program headers, and for one more if a segment is split.
    /// The first `kept` bytes of the input stay in the output.
    pub fn find(program: &Program, count: usize, kept: u64) -> Option<Self> {
        let (binary, first) = (program.binary, &program.binary.loads()[0]);
        if first.p_offset != 0 || first.p_filesz < FILE_HEADER_SIZE {
            return None;
        }
        let search = Search::new(program, PROGRAM_HEADER_SIZE * count as u64);
        let notes = search.leading_notes();
        // A page in front takes the first page's place in core dumps, so notes that stay behind are lost to them.
        let is_id_left_behind = notes.is_empty() && binary.build_id().is_some();
        let loses_huge_pages =
            binary.loads().iter().any(|load| huge_pages::stride(binary, load) > search.page);
        (search.front(&notes))
            .or_else(|| search.prepended(&notes).filter(|_| !is_id_left_behind && !loses_huge_pages))
            .or_else(|| search.split().filter(|_| !is_static_program(binary)))
            .or_else(|| search.apart(kept, MAX_GAP))
            .or_else(|| search.prepended(&notes))
            .or_else(|| search.apart(kept, MAX_NEEDED_GAP))
    }

    /// Whether it has no use for `addresses`, and leaves no old headers that would lead there.
    pub fn spares(&self, addresses: &Range<u64>, binary: &Binary) -> bool {
        let end = binary.loads()[0].p_vaddr + self.table.end + (self.notes.end - self.notes.start);
        self.place == Place::Front && end.max(self.displaced.end) < addresses.start
    }

    /// How far the input's bytes move within the file.
    pub fn shift(&self) -> u64 {
        if let Place::Prepended(shift) = self.place { shift } else { 0 }
    }
}

/// Whether no loader comes before the program. It may then look for its file header just before the table that the kernel
/// names, as Zig's do.
pub(super) fn is_static_program(binary: &Binary) -> bool {
    !huge_pages::is_library(binary) && binary.segments.iter().all(|it| it.p_type != elf::PT_INTERP)
}

/// The position and value of each dynamic entry that holds the address of a displaceable section.
pub(super) fn address_entries(binary: &Binary) -> impl Iterator<Item = (u64, u64)> {
    binary
        .dynamic_entries()
        .filter(|(_, tag, _)| ADDRESS_TAGS.contains(tag))
        .map(|(site, _, value)| (site, value))
}

struct Search<'a> {
    program: &'a Program<'a>,
    binary: &'a Binary<'a>,
    /// The address of the file header.
    base: u64,
    /// The machine's page size.
    page: u64,
    /// The size of the table, without spare slots.
    size: u64,
    /// The loaded sections that have contents, by rising address.
    sections: Vec<&'a Section<'a>>,
    /// The addresses among the first notes that a dynamic symbol gives, or a word of data that needs no relocation.
    named_notes: Vec<u64>,
}

impl<'a> Search<'a> {
    fn new(program: &'a Program<'a>, size: u64) -> Self {
        let binary = program.binary;
        let mut sections: Vec<&Section> =
            binary.sections.iter().filter(|it| it.is_loaded() && !it.data.is_empty()).collect();
        sections.sort_by_key(|section| section.header.sh_addr);
        let (notes, mut named_notes) = (binary.first_notes(), Vec::new());
        for section in &sections {
            let kind = section.header.sh_type;
            if kind == elf::SHT_DYNSYM {
                let symbols: &[elf::Sym64<LE>] = pod::slice_from_all_bytes(section.data).unwrap_or_default();
                let placed = symbols.iter().filter(|it| {
                    it.st_shndx.get(LE) != elf::SHN_UNDEF
                        && ![elf::STT_SECTION, elf::STT_TLS].contains(&it.st_type())
                });
                named_notes.extend(placed.map(|it| it.st_value.get(LE)).filter(|it| notes.contains(it)));
            } else if kind == elf::SHT_PROGBITS && binary.fixed_address && !section.is_code() {
                let aligned = section.data.get((section.header.sh_addr.wrapping_neg() % 8) as usize..);
                let words = aligned.unwrap_or_default().as_chunks().0.iter();
                named_notes.extend(words.map(|&it| u64::from_le_bytes(it)).filter(|it| notes.contains(it)));
            }
        }
        let (base, page) = (binary.loads()[0].p_vaddr, binary.machine.page_size);
        Self { program, binary, base, page, size, sections, named_notes }
    }

    /// The addresses of the notes, and the interpreter's name, with which the file starts, if they can move as one.
    fn leading_notes(&self) -> Range<u64> {
        let leading: Vec<_> = self.sections.iter().take_while(|it| it.is_note_or_interpreter()).collect();
        let range = leading
            .first()
            .zip(leading.last())
            .map_or(0..0, |(first, last)| first.range().start..last.range().end);
        let fits = range.end.checked_sub(self.base).is_some_and(|end| {
            end <= self.page / 2 && self.displaceable(0..end).is_some_and(|all| all == range)
        });
        if fits && leading.iter().all(|it| it.header.sh_addralign <= NOTE_ALIGNMENT) { range } else { 0..0 }
    }

    /// Where a table after the file header ends if it has spare slots. `notes` keep their alignment behind it.
    fn roomy_end(&self, notes: &Range<u64>) -> u64 {
        let end = FILE_HEADER_SIZE + self.size + SPARE_HEADERS * PROGRAM_HEADER_SIZE;
        end.next_multiple_of(NOTE_ALIGNMENT) + notes.start % NOTE_ALIGNMENT
    }

    fn front(&self, notes: &Range<u64>) -> Option<Room> {
        let attempt = |end: u64, notes: Range<u64>| {
            let all = self.displaceable(0..end + (notes.end - notes.start))?;
            let after_notes = self.sections.iter().map(|it| it.header.sh_addr).find(|&it| it >= notes.end);
            let start =
                if notes.is_empty() { all.start } else { after_notes.unwrap_or(all.end).min(all.end) };
            let (table, displaced) = (FILE_HEADER_SIZE..end, start..all.end);
            (notes.end <= all.end).then_some(Room { place: Place::Front, table, displaced, notes })
        };
        attempt(self.roomy_end(notes), notes.clone())
            .or_else(|| attempt(self.roomy_end(&(0..0)), 0..0))
            .or_else(|| attempt(FILE_HEADER_SIZE + self.size, 0..0))
    }

    fn prepended(&self, notes: &Range<u64>) -> Option<Room> {
        let (least, roomy) = (FILE_HEADER_SIZE + self.size, self.roomy_end(notes));
        let shift = least.next_multiple_of(self.page);
        let (end, notes) =
            if roomy + (notes.end - notes.start) <= shift { (roomy, notes.clone()) } else { (least, 0..0) };
        let room =
            Room { place: Place::Prepended(shift), table: FILE_HEADER_SIZE..end, displaced: 0..0, notes };
        let has_space = self.binary.fixed_address && self.base >= LOWEST_ADDRESS + shift;
        // Code that starts from `__ehdr_start`, as a static glibc may, would go on finding the old headers.
        let is_header_read = self.program.refers_to_data(self.base..self.base + FILE_HEADER_SIZE);
        (has_space && !is_header_read && self.binary.unexplained_end().is_none()).then_some(room)
    }

    fn split(&self) -> Option<Room> {
        let first = &self.binary.loads()[0];
        let early = self.sections.iter().take(EARLY_SECTIONS);
        let mut starts: Vec<u64> =
            early.map(|it| (it.header.sh_addr - self.base).next_multiple_of(self.page)).collect();
        starts.dedup();
        starts.retain(|start| (self.page..first.p_filesz).contains(start) && first.p_filesz == first.p_memsz);
        starts.into_iter().find_map(|start| {
            let table = start..start + self.size + (1 + SPARE_HEADERS) * PROGRAM_HEADER_SIZE;
            let displaced = self.displaceable(table.clone())?;
            Some(Room { place: Place::Split, table, displaced, notes: 0..0 })
        })
    }

    fn apart(&self, kept: u64, max_gap: u64) -> Option<Room> {
        let start = (first_new_address(self.binary) - self.base).max(kept).next_multiple_of(self.page);
        let table = 0..self.size + SPARE_HEADERS * PROGRAM_HEADER_SIZE;
        let room = Room { place: Place::Apart, table, displaced: 0..0, notes: 0..0 };
        (start - kept <= max_gap).then_some(room)
    }

    /// The addresses of the sections that lie at these file offsets, if only headers refer to them.
    fn displaceable(&self, offsets: Range<u64>) -> Option<Range<u64>> {
        let (binary, end) = (self.binary, offsets.end);
        let (first, rest) = binary.loads().split_first()?;
        let (floor, limit) = (self.base + offsets.start, self.base + end);
        if rest
            .iter()
            .any(|it| it.p_filesz > 0 && it.p_offset < end || it.p_vaddr / self.page * self.page < limit)
            || first.p_memsz > first.p_filesz && first.p_filesz < end
            || !binary.is_described(offsets)
        {
            return None;
        }
        let (before, sections) =
            self.sections.split_at(self.sections.partition_point(|it| it.range().end <= floor));
        // The loader treats adjacent relocation tables as one, and the dynamic section may say so.
        let is_relocations = |section: &&Section| section.header.sh_type == elf::SHT_RELA;
        if before.last().is_some_and(is_relocations) && sections.first().is_some_and(is_relocations) {
            return None;
        }
        let start = sections.first()?.header.sh_addr;
        let (mut displaced, mut holds_relocations) = (start..start, false);
        let named: FxHashSet<u64> = address_entries(binary).map(|(_, value)| value).collect();
        for section in sections {
            let address = section.header.sh_addr;
            // One program header may span several notes, which must stay together.
            let spans = |it: &ProgramHeader| {
                it.p_type == elf::PT_NOTE
                    && displaced.contains(&it.p_vaddr)
                    && address - it.p_vaddr < it.p_memsz
            };
            let continues = is_relocations(section) && holds_relocations;
            if address >= limit && !continues && !binary.segments.iter().any(spans) {
                break;
            }
            if !self.can_move(section, &named) || section.range().end > first.p_vaddr + first.p_filesz {
                return None;
            }
            displaced.end = section.range().end;
            holds_relocations |= is_relocations(section);
        }
        // Old bytes that the table leaves are still there, but only until `strip` runs.
        let (overwritten, notes) = (displaced.start..limit.min(displaced.end), binary.first_notes());
        let is_lost = |to: u64| overwritten.contains(&to) || displaced.contains(&to) && notes.contains(&to);
        let is_used = self.program.refers_to_data(displaced.clone())
            || !binary.relocations_in(displaced.clone()).is_empty()
            || self.named_notes.iter().any(|&address| is_lost(address))
            || binary.relocations.iter().any(|it| matches!(it.value, Stored::Address(to) if is_lost(to)));
        (!is_used && !self.tears(&displaced, &named)).then_some(displaced)
    }

    /// Whether `section` means the same at any address. The dynamic entries give the addresses in `named`.
    fn can_move(&self, section: &Section, named: &FxHashSet<u64>) -> bool {
        let (address, alignment) = (section.header.sh_addr, section.header.sh_addralign.max(1));
        let is_understood = if section.is_note_or_interpreter() {
            let is_plain = section.name == b".interp"
                || section.has_only_notes() && section.notes().all(|note| note.is_plain());
            is_plain && self.binary.first_notes().contains(&address)
        } else {
            // New unwind tables replace the old, unless the program registers those by address.
            named.contains(&address) || section.name.starts_with(b".eh_frame") && !self.binary.fixed_address
        };
        is_understood
            && section.header.sh_flags.0 & (elf::SHF_WRITE.0 | elf::SHF_EXECINSTR.0) == 0
            && MAX_DISPLACED_ALIGNMENT.is_multiple_of(alignment)
            && address.is_multiple_of(alignment)
    }

    /// What a header names must lie wholly in sections that move, or wholly elsewhere.
    fn tears(&self, displaced: &Range<u64>, named: &FxHashSet<u64>) -> bool {
        let moves = |address: u64| {
            let section = self.sections.get(self.sections.partition_point(|it| it.range().end <= address));
            displaced.contains(&address).then(|| section.is_some_and(|it| it.range().contains(&address)))
        };
        let segments = self.binary.segments.iter();
        segments.filter(|it| ![elf::PT_LOAD, elf::PT_PHDR].contains(&it.p_type)).any(|it| {
            let (first, last) =
                (moves(it.p_vaddr), moves(it.p_vaddr.wrapping_add(it.p_filesz.saturating_sub(1))));
            first != last || first == Some(false)
        }) || named.iter().any(|&address| moves(address) == Some(false))
    }
}
