//! Checks that a file's headers agree with one another. afterlink goes by sections, and the loader by segments.

use object::{LittleEndian as LE, elf, pod};

use super::{Binary, Section};
use crate::limits::{MAX_CODE_GAPS, MAX_SPAN};
use crate::{Error, map};

/// The end of user space with five-level paging.
const MAX_ADDRESS: u64 = 1 << 56;

/// The tags that give the address and the size of each table of relocations, and its type as a section.
const RELOCATION_TABLES: [(elf::DynamicTag, elf::DynamicTag, elf::SectionType); 3] = [
    (elf::DT_RELA, elf::DT_RELASZ, elf::SHT_RELA),
    (elf::DT_JMPREL, elf::DT_PLTRELSZ, elf::SHT_RELA),
    (elf::DT_RELR, elf::DT_RELRSZ, elf::SHT_RELR),
];

impl<'a> Binary<'a> {
    pub(super) fn check_headers(&mut self) -> Result<(), Error> {
        self.check_segments()?;
        self.forget_misplaced_notes();
        self.check_sections()?;
        self.check_code_span()?;
        self.check_dynamic()
    }

    /// Each entry of the dynamic segment: the address of its value, its tag, and its value.
    pub fn dynamic_entries(&self) -> impl Iterator<Item = (u64, elf::DynamicTag, u64)> + use<'a> {
        let segment = self.segments.iter().find(|segment| segment.p_type == elf::PT_DYNAMIC);
        let (start, size) = segment.map_or((0, 0), |segment| (segment.p_vaddr, segment.p_filesz as usize));
        let count = size / size_of::<elf::Dyn64<LE>>();
        let (entries, _) =
            pod::slice_from_bytes::<elf::Dyn64<LE>>(self.bytes_from(start), count).unwrap_or_default();
        entries.iter().enumerate().map(move |(index, entry)| {
            (start + (index * size_of_val(entry)) as u64 + 8, entry.d_tag.get(LE), entry.d_val.get(LE))
        })
    }

    /// A relocation that no section holds would be a reference that the scan misses.
    fn check_dynamic(&self) -> Result<(), Error> {
        let mut segments = self.segments.iter().filter(|segment| segment.p_type == elf::PT_DYNAMIC);
        let Some(segment) = segments.next().filter(|segment| segment.p_filesz > 0) else { return Ok(()) };
        if segments.next().is_some() || self.dynamic_entries().all(|(_, tag, _)| tag != elf::DT_NULL) {
            return Err(Error::damaged(format!("the dynamic segment at {:#x} has no end", segment.p_vaddr)));
        }
        let value =
            |wanted| self.dynamic_entries().find(|entry| entry.1 == wanted).map_or(0, |entry| entry.2);
        for (address, size, kind) in RELOCATION_TABLES {
            let (start, size) = (value(address), value(size));
            let tables = self.sections.iter().filter(|it| it.is_loaded() && it.header.sh_type == kind);
            let overlap = |it: &Section| {
                it.range().end.min(start.saturating_add(size)).saturating_sub(it.range().start.max(start))
            };
            if tables.map(overlap).sum::<u64>() != size {
                return Err(Error::damaged("the relocations are not where the sections say"));
            }
        }
        Ok(())
    }

    fn check_segments(&self) -> Result<(), Error> {
        let mut floor = 0;
        for load in &self.loads {
            let in_file =
                load.p_offset.checked_add(load.p_filesz).is_some_and(|end| end <= self.bytes.len() as u64);
            if load.p_filesz > 0 && !in_file {
                return Err(Error::damaged("a segment lies past the end of the file"));
            }
            if load.p_vaddr < floor
                || load.p_filesz > load.p_memsz
                || load.p_vaddr.max(load.p_memsz) > MAX_ADDRESS
            {
                return Err(Error::damaged("segments overlap or have impossible sizes"));
            }
            floor = load.p_vaddr + load.p_memsz;
        }
        if self.loads.is_empty() {
            return Err(Error::damaged("no segment is loaded"));
        }
        let contents = self.contents();
        if contents.end - contents.start > MAX_SPAN {
            return Err(Error::Unsupported(
                "the file's contents span more than 2 GiB; split the program".into(),
            ));
        }
        Ok(())
    }

    /// LIEF, with which Node.js builds single executables, gives added notes section headers with no address and wrong
    /// offsets. Programs find notes by segment, and the segment stays as it is, so such a header counts as empty.
    fn forget_misplaced_notes(&mut self) {
        for index in 0..self.sections.len() {
            let header = &self.sections[index].header;
            let in_segment = self.segments.iter().any(|it| {
                it.p_type == elf::PT_NOTE && header.sh_offset.wrapping_sub(it.p_offset) < it.p_filesz
            });
            let has_no_address = self.sections[index].is_loaded() && header.sh_addr == 0;
            if header.sh_type == elf::SHT_NOTE && in_segment && has_no_address {
                let section = &mut self.sections[index];
                section.header.sh_flags.0 &= !elf::SHF_ALLOC.0;
                (section.header.sh_size, section.data) = (0, &[]);
            }
        }
    }

    /// Overlapping sections would let a small file ask for any amount of work.
    fn check_sections(&self) -> Result<(), Error> {
        let mut filled: Vec<_> = self.sections.iter().filter(|section| !section.data.is_empty()).collect();
        filled.sort_by_key(|section| section.header.sh_offset);
        if filled
            .windows(2)
            .any(|pair| pair[0].header.sh_offset + pair[0].header.sh_size > pair[1].header.sh_offset)
        {
            return Err(Error::damaged("sections overlap"));
        }
        let is_disguised = |section: &&Section| {
            let kinds = [elf::SHT_PROGBITS, self.machine.unwind_section, elf::SHT_GNU_SFRAME];
            (section.name.starts_with(b".eh_frame") || section.name == b".sframe")
                && !kinds.contains(&section.header.sh_type)
        };
        if filled.iter().any(is_disguised) {
            return Err(Error::damaged("an unwind table has the type of another section"));
        }
        match filled.iter().find(|section| section.is_loaded() && !self.is_in_place(section)) {
            Some(section) => Err(Error::damaged(format!(
                "section {} is not where the segments say",
                section.name.escape_ascii()
            ))),
            None => Ok(()),
        }
    }

    /// Whether the segments load a section's bytes at its address.
    fn is_in_place(&self, section: &Section) -> bool {
        let (addresses, offset) = (section.range(), section.header.sh_offset as usize);
        // `patchelf` lets the loader's tables run from a page that it adds on into the old first segment.
        let tables = [elf::SHT_STRTAB, elf::SHT_DYNSYM, elf::SHT_HASH, elf::SHT_GNU_HASH];
        let first_part = self.bytes_from(addresses.start).len();
        let rest = addresses.start.saturating_add(first_part as u64)..addresses.end;
        self.file_offset(addresses.start) == Some(offset)
            && (rest.is_empty()
                || tables.contains(&section.header.sh_type)
                    && self.file_offset(rest.start) == Some(offset + first_part)
                    && self.bytes_in(rest).is_some())
    }

    fn check_code_span(&self) -> Result<(), Error> {
        let mut code = self.code_sections();
        // Copies lie above the zero-filled data, however large that is.
        code.retain(|it| {
            ![map::CODE_SECTION, map::RUNTIME_SECTION].iter().any(|name| it.name == name.as_bytes())
        });
        if code.array_windows().map(|[a, b]| b.range().start - a.range().end).sum::<u64>() > MAX_CODE_GAPS {
            return Err(Error::Unsupported(
                "the code sections lie more than 256 MiB apart; link them next to one another".into(),
            ));
        }
        Ok(())
    }
}
