//! An ELF file as a borrowed view: segments, sections, and the bytes at each link-time address.

mod code_ranges;
mod consistency;
mod exports;
mod libraries;
mod notes;
mod relocations;
mod symbols;
mod unexplained;
pub mod unwind;
pub mod versions;
pub mod write;
mod zip;

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader as _, SectionHeader as _, SectionTable};
pub use object::write::elf::{ProgramHeader, SectionHeader};
use xxhash_rust::xxh3::Xxh3;

pub use self::code_ranges::CodeRanges;
pub use self::exports::{CHAIN_END, Exports};
pub use self::notes::{Note, PROBE_SECTION};
pub use self::relocations::{Relocation, Stored};
pub use self::symbols::Symbol;
use self::unwind::UnwindTable;
use crate::limits::{Budget, MAX_SECTIONS, MAX_SEGMENTS};
use crate::{Error, Machine, Plain};

type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

/// Counts the bytes of names. Any number of records may share one name, of any length.
struct Names(Budget);

impl Names {
    /// Allows `factor` times the size of `file`.
    fn new(file: &[u8], factor: usize) -> Self {
        Self(Budget::new(1 << 20, factor, file.len()))
    }

    fn admit<'a>(&mut self, name: object::read::Result<&'a [u8]>) -> Result<&'a [u8], Error> {
        let name = name?;
        self.0.spend(name.len()).ok_or_else(|| Error::damaged("its names run into one another"))?;
        Ok(name)
    }
}

/// A section and its contents.
pub struct Section<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its header, as in the file.
    pub header: SectionHeader,
    /// Its bytes in the file; none if it is zero-filled.
    pub data: &'a [u8],
}

impl Section<'_> {
    /// The addresses that it occupies, if it is loaded.
    pub fn range(&self) -> Range<u64> {
        self.header.sh_addr..self.header.sh_addr.saturating_add(self.header.sh_size)
    }

    /// Whether it is part of the running program.
    pub fn is_loaded(&self) -> bool {
        self.header.sh_flags.0 & elf::SHF_ALLOC.0 != 0
    }

    /// Whether it holds instructions.
    pub fn is_code(&self) -> bool {
        self.is_loaded() && self.header.sh_flags.0 & elf::SHF_EXECINSTR.0 != 0 && !self.data.is_empty()
    }
}

/// Whether a section of this name, if it is not loaded, holds DWARF, an index of it, or a link to it.
pub fn is_debug_section(name: &[u8]) -> bool {
    [".debug_", ".zdebug_", ".gdb_index", ".gnu_debuglink", ".gnu_debugaltlink"]
        .iter()
        .any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// A linked ELF file. All addresses are link-time addresses.
pub struct Binary<'a> {
    /// The whole file.
    pub bytes: &'a [u8],
    /// The file header.
    pub header: &'a FileHeader64<LE>,
    /// What the formats say about its processor.
    pub machine: &'static Machine,
    /// Whether it always loads at its link-time address, so that pointers need no relocations.
    pub fixed_address: bool,
    /// All program headers, in the file's order.
    pub segments: Vec<ProgramHeader>,
    /// All sections by index, the null section included.
    pub sections: Vec<Section<'a>>,
    /// The addresses of the sections that hold instructions.
    pub code: CodeRanges,
    /// The load-time relocations, packed ones included, by rising site.
    pub relocations: Vec<Relocation<'a>>,
    /// The symbols of both symbol tables that lie in code, by rising address, best name first.
    pub symbols: Vec<Symbol<'a>>,
    /// The contents of `.eh_frame`.
    pub unwind: UnwindTable<'a>,
    loads: Vec<ProgramHeader>,
    relro: Range<u64>,
    first_notes: Range<u64>,
    enforces_landing_markers: bool,
}

impl<'a> Binary<'a> {
    /// Reads a file, and checks that its headers agree with one another.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let _phase = tracing::info_span!("read").entered();
        let (header, machine) = read_header(bytes)?;
        let segments = header.program_headers(LE, bytes)?;
        let table = header.sections(LE, bytes)?;
        if table.is_empty() {
            return Err(Error::Unsupported(
                "the file has no section headers; use it as it was before sstrip or a packer ran".into(),
            ));
        }
        if segments.len() > MAX_SEGMENTS || table.len() > MAX_SECTIONS {
            return Err(Error::Unsupported(format!(
                "the file has more than {MAX_SEGMENTS} segments or {MAX_SECTIONS} sections; link it with fewer"
            )));
        }
        let segments: Vec<_> = segments.iter().map(|raw| ProgramHeader::from_raw(LE, raw)).collect();
        let mut names = Names::new(bytes, 1);
        let sections = table.iter().map(|raw| {
            let name = names.admit(table.section_name(LE, raw))?;
            // The other fields of an inactive header mean nothing.
            let data = if raw.sh_type(LE) == elf::SHT_NULL { &[] } else { raw.data(LE, bytes)? };
            Ok(Section { name, header: SectionHeader::from_raw(LE, raw), data })
        });
        // The loader protects whole pages only, and rounds the end down.
        let relro = segments.iter().find(|segment| segment.p_type == elf::PT_GNU_RELRO);
        let mut binary = Self {
            bytes,
            header,
            machine,
            fixed_address: header.e_type(LE) == elf::ET_EXEC,
            sections: sections.collect::<Result<_, Error>>()?,
            code: CodeRanges::default(),
            relocations: Vec::new(),
            symbols: Vec::new(),
            unwind: UnwindTable::empty(machine),
            loads: segments.iter().filter(|segment| segment.p_type == elf::PT_LOAD).cloned().collect(),
            relro: relro.map_or(0..0, |it| {
                it.p_vaddr..it.p_vaddr.saturating_add(it.p_memsz) & !(machine.page_size - 1)
            }),
            first_notes: 0..0,
            enforces_landing_markers: false,
            segments,
        };
        binary.check_headers()?;
        binary.code = CodeRanges::new(&binary);
        binary.first_notes = binary.find_first_notes();
        binary.enforces_landing_markers = binary.has_landing_property();
        let (unwind, (relocations, symbols)) = rayon::join(
            || UnwindTable::read(&binary),
            || (relocations::read(&binary, &table), symbols::read(&binary, &table)),
        );
        (binary.unwind, binary.relocations, binary.symbols) = (unwind?, relocations?, symbols?);
        Ok(binary)
    }

    /// The loaded segments, by rising address. There is at least one.
    pub fn loads(&self) -> &[ProgramHeader] {
        &self.loads
    }

    /// The addresses from the first loaded byte to the last, zero-filled ones included.
    pub fn image(&self) -> Range<u64> {
        let last = &self.loads[self.loads.len() - 1];
        self.loads[0].p_vaddr..last.p_vaddr + last.p_memsz
    }

    /// The addresses from the first loaded byte to the last one that comes from the file.
    pub fn contents(&self) -> Range<u64> {
        let ends =
            self.loads.iter().filter(|load| load.p_filesz > 0).map(|load| load.p_vaddr + load.p_filesz);
        self.loads[0].p_vaddr..ends.max().unwrap_or(self.loads[0].p_vaddr)
    }

    /// The first section of this name.
    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name.as_bytes())
    }

    /// The sections that hold instructions, by rising address.
    pub fn code_sections(&self) -> Vec<&Section<'a>> {
        let mut code: Vec<_> = self.sections.iter().filter(|section| section.is_code()).collect();
        code.sort_by_key(|section| section.header.sh_addr);
        code
    }

    fn load_at(&self, address: u64) -> Option<&ProgramHeader> {
        self.loads.iter().find(|load| address.wrapping_sub(load.p_vaddr) < load.p_filesz)
    }

    /// Where the byte at `address` lies in the file.
    pub fn file_offset(&self, address: u64) -> Option<usize> {
        self.load_at(address).map(|load| (load.p_offset + (address - load.p_vaddr)) as usize)
    }

    /// The file's bytes from `address` to the end of its segment; none if the file does not hold it.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        self.load_at(address).map_or(&[], |load| {
            &self.bytes[(load.p_offset + (address - load.p_vaddr)) as usize
                ..(load.p_offset + load.p_filesz) as usize]
        })
    }

    /// The file's bytes for `range`, if one segment holds them all.
    pub fn bytes_in(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.bytes_from(range.start).get(..range.end.checked_sub(range.start)? as usize)
    }

    /// Whether the program cannot write to `range` once it is relocated.
    pub fn is_read_only(&self, range: Range<u64>) -> bool {
        self.load_at(range.start).is_some_and(|load| {
            range.end <= load.p_vaddr + load.p_filesz
                && (load.p_flags.0 & elf::PF_W.0 == 0
                    || (self.relro.start <= range.start && range.end <= self.relro.end))
        })
    }

    /// The slot of the linker stub at `address`, if the stub does nothing but jump through it.
    pub fn stub_slot(&self, address: u64) -> Option<u64> {
        (self.machine.stub_slot)(self.bytes_from(address), address)
    }

    /// The first instruction of `code`, if it is one of the commonest and [`Plain`]. This takes a fraction of the time
    /// of a decoder.
    #[inline]
    pub fn skim(&self, code: &[u8]) -> Option<Plain> {
        (self.machine.skim)(code, self.fixed_address)
    }

    /// Whether plain instructions from `address` on overwrite the status flags.
    pub fn plainly_sets_flags(&self, address: u64) -> bool {
        const WINDOW: usize = 128;
        let code = self.bytes_from(address);
        let mut code = &code[..code.len().min(WINDOW)];
        while let Some(plain) = (self.machine.skim)(code, false).filter(|it| it.jump.is_none()) {
            if plain.sets_flags {
                return true;
            }
            code = &code[plain.size.into()..];
        }
        false
    }

    /// A hash of the code and its addresses. Stripping a file does not change it.
    pub fn identity(&self) -> u128 {
        let mut hash = Xxh3::new();
        for section in self.code_sections() {
            hash.update(&section.header.sh_addr.to_le_bytes());
            hash.update(section.data);
        }
        hash.digest128()
    }
}

fn read_header(bytes: &[u8]) -> Result<(&FileHeader64<LE>, &'static Machine), Error> {
    match bytes {
        [0x7f, b'E', b'L', b'F', 2, 1, ..] => {}
        [0x7f, b'E', b'L', b'F', _, _, ..] => return Err(Error::WrongMachine),
        _ => return Err(Error::NotElf),
    }
    let header = FileHeader64::<LE>::parse(bytes)?;
    let machine = crate::x86_64::recognize(header)
        .or_else(|| crate::aarch64::recognize(header))
        .ok_or(Error::WrongMachine)?;
    if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE)) {
        return Err(Error::NotLinked);
    }
    Ok((header, machine))
}
