//! Writes the part of a file that is not loaded: section contents, their names, symbols and the section table.

use std::borrow::Cow;

use object::write::elf::{Encoder, Sym};
use object::{LittleEndian as LE, elf, pod};

use super::{Binary, SectionHeader, zip};
use crate::Machine;

const TABLE_ALIGNMENT: u64 = 8;

/// Bytes in parts, so that large unchanged stretches of an input need not be copied.
pub type Rope<'a> = Vec<Cow<'a, [u8]>>;

/// The number of bytes in `rope`.
pub fn length(rope: &Rope) -> u64 {
    rope.iter().map(|part| part.len() as u64).sum()
}

/// The encoder for the files that afterlink handles. Only MIPS would need it to know the machine.
pub fn encoder() -> Encoder<LE> {
    Encoder::new(LE, true, elf::EM_NONE)
}

/// A section of a file that is being written.
pub struct NewSection<'a> {
    /// Its name, which [`lay_out`] adds to the table of names unless the header already leads to it.
    pub name: Cow<'a, [u8]>,
    /// Its header.
    pub header: SectionHeader,
    /// Its contents, if [`lay_out`] is to place them.
    pub contents: Option<Rope<'a>>,
}

impl<'a> NewSection<'a> {
    /// A plain section that is not loaded.
    pub fn unloaded(name: &'a str, contents: Rope<'a>) -> Self {
        let header =
            SectionHeader { sh_type: elf::SHT_PROGBITS, sh_addralign: 1, ..SectionHeader::default() };
        Self { name: name.as_bytes().into(), header, contents: Some(contents) }
    }

    /// A section of notes that is not loaded.
    pub fn note(name: &'a str, contents: Rope<'a>) -> Self {
        let header = SectionHeader { sh_type: elf::SHT_NOTE, sh_addralign: 4, ..SectionHeader::default() };
        Self { header, ..Self::unloaded(name, contents) }
    }
}

/// Places the contents of `sections`, and then their table, from file offset `start` on. Returns the offset of
/// the table and all those bytes, or `None` if the section with index `names` has no contents.
pub fn lay_out<'a>(
    sections: &mut [NewSection<'a>],
    names: usize,
    start: u64,
    machine: &Machine,
) -> Option<(u64, Rope<'a>)> {
    let mut table = sections.get_mut(names)?.contents.take()?.concat();
    for NewSection { name, header, .. } in sections.iter_mut() {
        let present = table.get(header.sh_name as usize..).and_then(|rest| rest.strip_prefix(&**name));
        if present.and_then(<[u8]>::first) != Some(&0) {
            header.sh_name = push_string(&mut table, &[name]);
        }
    }
    sections[names].contents = Some(vec![table.into()]);

    let (mut rope, mut end) = (Rope::new(), start);
    let mut append = |contents: Rope<'a>, alignment: u64| {
        let offset = end.next_multiple_of(alignment.clamp(1, machine.page_size));
        rope.push(vec![0; (offset - end) as usize].into());
        end = offset + length(&contents);
        rope.extend(contents);
        offset
    };
    let mut headers = Vec::new();
    for NewSection { header, contents, .. } in sections {
        if let Some(contents) = contents.take() {
            if header.sh_type != elf::SHT_NOBITS {
                header.sh_size = length(&contents);
            }
            header.sh_offset = append(contents, header.sh_addralign);
        }
        encoder().section_header(&mut headers, header);
    }
    Some((append(vec![headers.into()], TABLE_ALIGNMENT), rope))
}

/// Appends the concatenation of `parts` to a string table, and returns its offset.
fn push_string(table: &mut Vec<u8>, parts: &[&[u8]]) -> u32 {
    let offset = table.len() as u32;
    parts.iter().for_each(|part| table.extend_from_slice(part));
    table.push(0);
    offset
}

impl<'a> Binary<'a> {
    /// The sections as they are, ready for [`lay_out`] to place those that are not loaded.
    pub fn sections_to_write(&self) -> Vec<NewSection<'a>> {
        let each = self.sections.iter().map(|section| {
            let is_placed = section.is_loaded() || section.header.sh_type == elf::SHT_NULL;
            let contents = (!is_placed).then(|| vec![section.data.into()]);
            NewSection { name: section.name.into(), header: section.header.clone(), contents }
        });
        each.collect()
    }

    /// The index of the section that holds the names of all.
    pub fn section_names(&self) -> usize {
        self.header.e_shstrndx.get(LE).0.into()
    }

    /// The file header, for a file that has `count` section headers at offset `table`.
    pub fn header_with_sections(&self, table: u64, count: usize) -> elf::FileHeader64<LE> {
        let mut header = *self.header;
        header.e_shoff.set(LE, table);
        header.e_shnum.set(LE, count as u16);
        header
    }

    /// The file offset at which all loaded bytes have been passed. `llvm-strip` needs even an empty segment to start
    /// within the file.
    pub fn loaded_size(&self) -> u64 {
        let ends = self.loads().iter().map(|it| it.p_offset.saturating_add(it.p_filesz));
        ends.filter(|&end| end <= self.bytes.len() as u64).max().unwrap_or(0)
    }

    /// Like [`lay_out`], and ends with this file's payload.
    ///
    /// The payload directly follows the table, where an AppImage looks for it. It keeps its place within a page, for a
    /// reader that maps it.
    pub fn lay_out_with_payload(
        &self,
        sections: &mut [NewSection<'a>],
        names: usize,
        start: u64,
    ) -> Option<(u64, Rope<'a>)> {
        let (mut table, mut rope) = lay_out(sections, names, start, self.machine)?;
        let payload = self.payload();
        if !payload.is_empty() {
            let old = (self.bytes.len() - payload.len()) as u64;
            let padding = old.wrapping_sub(start + length(&rope)) % self.machine.page_size;
            let after_table = padding % TABLE_ALIGNMENT;
            table += padding - after_table;
            rope.insert(rope.len() - 1, vec![0; (padding - after_table) as usize].into());
            rope.push(vec![0; after_table as usize].into());
            match zip::directory_offset_in_copy(payload, old, start + length(&rope)) {
                Some((place, offset)) => {
                    let (before, after) = (&payload[..place], &payload[place + offset.len()..]);
                    rope.extend([before.into(), offset.to_vec().into(), after.into()]);
                }
                None => rope.push(payload.into()),
            }
        }
        Some((table, rope))
    }

    /// This file with the same loaded bytes and `sections` as its table.
    pub fn with_sections(&self, mut sections: Vec<NewSection<'a>>) -> Option<Rope<'a>> {
        let (table, rest) =
            self.lay_out_with_payload(&mut sections, self.section_names(), self.loaded_size())?;
        let header = pod::bytes_of(&self.header_with_sections(table, sections.len())).to_vec();
        let loaded = self.bytes.get(header.len()..self.loaded_size() as usize)?;
        Some([header.into(), loaded.into()].into_iter().chain(rest).collect())
    }
}

/// A local symbol for copied code.
pub struct NewSymbol<'a> {
    /// The original's name.
    pub name: &'a [u8],
    /// What is added to that name.
    pub suffix: &'static str,
    /// Where the code starts.
    pub address: u64,
    /// Its size.
    pub size: u64,
}

/// Adds `new` symbols, which lie in the section with index `code`, to the symbol table with index `table`.
/// `adjust` may change each symbol that is there. Returns `None` if the table contradicts its header.
pub fn extend_symbols<'s>(
    sections: &mut [NewSection],
    table: usize,
    code: Option<usize>,
    new: impl Iterator<Item = NewSymbol<'s>>,
    adjust: impl FnMut(&mut elf::Sym64<LE>),
) -> Option<()> {
    let (locals, strings) =
        (sections[table].header.sh_info as usize, sections[table].header.sh_link as usize);
    let mut take = |index: usize| Some(sections.get_mut(index)?.contents.take()?.concat());
    let (mut symbols, mut names) = (take(table)?, take(strings)?);
    let entries: &mut [elf::Sym64<LE>] = pod::slice_from_all_bytes_mut(&mut symbols).ok()?;
    entries.iter_mut().for_each(adjust);
    // Local symbols must come before all others.
    let globals =
        symbols.split_off(size_of_val(pod::slice_from_bytes::<elf::Sym64<LE>>(&symbols, locals).ok()?.0));
    for NewSymbol { name, suffix, address, size } in new {
        let symbol = Sym {
            section: code.map(|index| index as u32),
            st_name: push_string(&mut names, &[name, suffix.as_bytes()]),
            st_info: elf::SymbolInfo::new(elf::STB_LOCAL, elf::STT_FUNC),
            st_other: elf::SymbolOther::default(),
            st_shndx: elf::SHN_UNDEF,
            st_value: address,
            st_size: size,
        };
        encoder().symbol(&mut symbols, &symbol);
        sections[table].header.sh_info += 1;
    }
    sections[table].contents = Some(vec![symbols.into(), globals.into()]);
    sections[strings].contents = Some(vec![names.into()]);
    Some(())
}
