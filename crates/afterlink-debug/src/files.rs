//! Puts extended debug sections where the input had them: in the output, or in a detached file beside it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use afterlink_elf::Binary;
use afterlink_elf::file::write::{self, NewSection, NewSymbol, Rope};
use afterlink_elf::file::{SectionHeader, is_debug_section};
use afterlink_elf::instruction_map::InstructionMap;
use afterlink_elf::map::{CODE_SECTION, RETIRED_PREFIX};
use object::{LittleEndian as LE, elf, pod};
use rayon::prelude::*;

use crate::container::Container;
use crate::source::{LINK_SECTION, SHARED_LINK_SECTION};
use crate::{Extended, Loss};

/// A debugger that finds one of these looks in no unit that it does not list.
const INDICES: [&str; 2] = [".gdb_index", ".debug_names"];

pub(crate) fn stale_indices(container: &Container) -> impl Iterator<Item = Loss> {
    INDICES.into_iter().filter(|name| container.section(name).is_some()).map(|name| Loss::Index(name.into()))
}

/// What to write for an output.
pub struct Files<'a> {
    /// The output's sections.
    pub sections: Vec<NewSection<'a>>,
    /// Files that belong beside it, each with the extension to add to its name.
    pub companions: Vec<(&'static str, Rope<'a>)>,
}

impl<'a> Files<'a> {
    /// For an output that gets no debug information.
    pub fn none(output: &Binary<'a>) -> Self {
        Self { sections: output.sections_to_write(), companions: Vec::new() }
    }
}

impl<'a> Extended<'a> {
    /// Gives the debug information to `output`, which was made from `input` and will lie at `path`.
    pub fn attach(
        self,
        input: &Binary,
        output: &Binary<'a>,
        origins: &InstructionMap,
        path: &Path,
    ) -> Result<Files<'a>, Loss> {
        let (source, mut sections) = (self.source, output.sections_to_write());
        let package = source.package.iter().map(|(_, package)| ("dwp", vec![package.bytes().into()]));
        let mut companions: Vec<_> = package.collect();
        let mut debug = self.into_sections()?;
        if let Some(link) = source.shared_link_from(path.parent().unwrap_or(path)) {
            debug.retain(|section| *section.name != *SHARED_LINK_SECTION.as_bytes());
            debug.push(NewSection::unloaded(SHARED_LINK_SECTION, vec![link.into()]));
        }
        if source.detached.is_none() {
            debug.into_iter().for_each(|section| put(&mut sections, section));
        } else {
            let file = detached_file(&source.container, input, output, origins, debug);
            let file = file.ok_or_else(|| Loss::All("the debug file's symbols are damaged".into()))?;
            let mut checksum = crc32fast::Hasher::new();
            file.iter().for_each(|part| checksum.update(part));
            let mut link = [path.file_name().unwrap_or_default().as_bytes(), b".debug\0"].concat();
            link.resize(link.len().next_multiple_of(4), 0);
            link.extend(checksum.finalize().to_le_bytes());
            let mut link = NewSection::unloaded(LINK_SECTION, vec![link.into()]);
            link.header.sh_addralign = 4;
            put(&mut sections, link);
            companions.push(("debug", file));
        }
        Ok(Files { sections, companions })
    }

    /// Every debug section, changed or not.
    fn into_sections(mut self) -> Result<Vec<NewSection<'a>>, Loss> {
        let _phase = tracing::info_span!("pack sections").entered();
        let container = &self.source.container;
        let is_kept = |name: &str| {
            is_debug_section(name.as_bytes()) && name != LINK_SECTION && !INDICES.contains(&name)
        };
        let old = container.sections.iter().filter(|it| it.header.sh_flags.0 & elf::SHF_ALLOC.0 == 0);
        let names =
            old.map(|it| it.name.as_str()).filter(|name| is_kept(name)).chain(self.changed.keys().copied());
        let names: BTreeSet<&str> = names.collect();
        let work: Vec<_> = names.into_iter().map(|name| (name, self.changed.remove(name))).collect();
        let sections = work.into_par_iter().with_max_len(1).map(|(name, changed)| {
            let old = container.section(name);
            let plain = match (changed, old) {
                (Some(changed), _) => changed,
                (None, Some(old)) if !old.is_zdebug => {
                    let contents = Some(vec![container.stored(old).into()]);
                    return Ok(NewSection {
                        name: name.as_bytes().into(),
                        header: old.header.clone(),
                        contents,
                    });
                }
                (None, _) => vec![container.contents(name)?.into()],
            };
            let Some(packed) = container.compress(&plain) else {
                return Ok(NewSection::unloaded(name, plain));
            };
            let mut section = NewSection::unloaded(name, packed);
            (section.header.sh_flags, section.header.sh_addralign) = (elf::SHF_COMPRESSED, 8);
            Ok(section)
        });
        sections.collect()
    }
}

/// Adds `section`, in the place that the rewriter left of it if there is one.
fn put<'a>(sections: &mut Vec<NewSection<'a>>, section: NewSection<'a>) {
    match sections.iter_mut().find(|it| it.name.strip_prefix(RETIRED_PREFIX) == Some(&section.name)) {
        Some(place) => *place = section,
        None => sections.push(section),
    }
}

/// A file like the one that `objcopy --only-keep-debug` would make of the output, had it never been stripped.
fn detached_file<'a>(
    container: &'a Container,
    input: &Binary,
    output: &Binary<'a>,
    origins: &InstructionMap,
    debug: Vec<NewSection<'a>>,
) -> Option<Rope<'a>> {
    let mut sections = output.sections_to_write();
    for (new, old) in sections.iter_mut().zip(&output.sections).filter(|(_, old)| old.is_loaded()) {
        let is_note = old.header.sh_type == elf::SHT_NOTE;
        new.header.sh_type = if is_note { elf::SHT_NOTE } else { elf::SHT_NOBITS };
        new.contents = Some(Vec::from_iter(is_note.then_some(old.data.into())));
    }
    debug.into_iter().for_each(|section| put(&mut sections, section));
    if output.section(".symtab").is_none() {
        add_symbols(&mut sections, container, input, origins)?;
    }

    let mut header = output.header_with_sections(0, sections.len());
    let first_header = size_of_val(&header) as u64;
    header.e_phoff.set(LE, first_header);
    let start = first_header + (output.segments.len() * size_of::<elf::ProgramHeader64<LE>>()) as u64;
    let (table, rest) = write::lay_out(&mut sections, output.section_names(), start, output.machine)?;
    header.e_shoff.set(LE, table);
    let mut head = pod::bytes_of(&header).to_vec();
    for mut segment in output.segments.iter().cloned() {
        let first = sections
            .iter()
            .find(|it| it.header.sh_addr == segment.p_vaddr && it.header.sh_type == elf::SHT_NOTE);
        match first.filter(|_| [elf::PT_NOTE, elf::PT_GNU_PROPERTY].contains(&segment.p_type)) {
            Some(note) => segment.p_offset = note.header.sh_offset,
            None if segment.p_type == elf::PT_PHDR && segment.p_offset == first_header => {}
            None if segment.p_type == elf::PT_LOAD && segment.p_offset == 0 => segment.p_filesz = start,
            None => (segment.p_offset, segment.p_filesz) = (segment.p_vaddr % segment.p_align.max(1), 0),
        }
        write::encoder().program_header(&mut head, &segment);
    }
    Some([Cow::Owned(head)].into_iter().chain(rest).collect())
}

/// Takes over the symbols of the input's debug file, and names the copies after them.
fn add_symbols<'a>(
    sections: &mut Vec<NewSection<'a>>,
    container: &'a Container,
    input: &Binary,
    origins: &InstructionMap,
) -> Option<()> {
    let Some(symbols) = container.section(".symtab") else { return Some(()) };
    let strings = container.sections.get(symbols.header.sh_link as usize)?;
    let (entries, names) = (container.stored(symbols), container.stored(strings));
    let table = sections.len();
    for (name, header, bytes) in [
        (".symtab", SectionHeader { sh_link: table as u32 + 1, ..symbols.header.clone() }, entries),
        (".strtab", strings.header.clone(), names),
    ] {
        sections.push(NewSection { header, ..NewSection::unloaded(name, vec![bytes.into()]) });
    }

    // For each section of the debug file, its index in the output and how far it has moved.
    let moves = container.sections.iter().map(|old| {
        let mut candidates = input.sections.iter();
        let index = candidates.position(|it| {
            it.is_loaded() && it.name == old.name.as_bytes() && it.header.sh_addr == old.header.sh_addr
        })?;
        Some((index as u16, sections[index].header.sh_addr.wrapping_sub(old.header.sh_addr)))
    });
    let moves: Vec<Option<(u16, u64)>> = moves.collect();
    let follow_section = |symbol: &mut elf::Sym64<LE>| {
        if let Some(moved) = moves
            .get(usize::from(symbol.st_shndx.get(LE).0))
            .filter(|_| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
        {
            let (index, distance) = moved.unwrap_or((elf::SHN_ABS.0, 0));
            symbol.st_shndx.set(LE, elf::SymbolSection(index));
            symbol.st_value.set(LE, symbol.st_value.get(LE).wrapping_add(distance));
        }
    };
    let code = sections.iter().position(|section| *section.name == *CODE_SECTION.as_bytes());
    let copies = name_copies(pod::slice_from_all_bytes(entries).ok()?, names, origins);
    write::extend_symbols(sections, table, code, copies.into_iter(), follow_section)
}

/// A symbol for each run of new code that comes from one function, and one for each twin that shares it.
fn name_copies<'a>(
    symbols: &[elf::Sym64<LE>],
    names: &'a [u8],
    origins: &InstructionMap,
) -> Vec<NewSymbol<'a>> {
    let mut functions: Vec<_> = symbols.iter().filter(|it| it.st_type() == elf::STT_FUNC).collect();
    // Of several names the last is taken, which is a global one if there is any.
    functions.sort_by_key(|it| it.st_value.get(LE));
    let owner = |address: u64| {
        let function = functions[..functions.partition_point(|it| it.st_value.get(LE) <= address)].last()?;
        // A symbol with no size reaches to the next.
        (address - function.st_value.get(LE) <= function.st_size.get(LE).wrapping_sub(1))
            .then(|| (function.st_value.get(LE), function.st_name.get(LE)))
    };
    let owned: Vec<_> = origins
        .twins
        .values()
        .flatten()
        .chain(&origins.ranges)
        .filter_map(|it| Some((it, owner(it.frame().start.0)?)))
        .collect();
    let runs = owned.chunk_by(|a, b| a.0.end() == b.0.start && a.1 == b.1).filter_map(|run| {
        let (first, (entry, name)) = run[0];
        Some(NewSymbol {
            name: std::ffi::CStr::from_bytes_until_nul(names.get(name as usize..)?).ok()?.to_bytes(),
            suffix: if first.origin.0 == entry { "" } else { ".cold" },
            address: first.start.0,
            size: run[run.len() - 1].0.end().0 - first.start.0,
        })
    });
    runs.filter(|symbol| symbol.size > 0).collect()
}
