//! Lists the new sections before those that `strip` removes.
//!
//! `perf` looks a symbol of a detached debug file up in the stripped file by the index of its section, and reads no
//! further symbols if there is none. So stripping must not change the index of a loaded section.

use object::{LittleEndian as LE, elf, pod};

use super::Image;
use crate::Error;

impl Image<'_> {
    /// Returns the new index of the section that holds the names of all.
    pub(super) fn put_loaded_sections_first(&mut self) -> Result<usize, Error> {
        let old = self.binary.sections.len();
        let (place, added) = (self.last_fixed_section() + 1, self.sections.len() - old);
        // Reserved indices lie above all sections.
        let moved = |index: usize| match index {
            _ if (place..old).contains(&index) => index + added,
            _ if (old..old + added).contains(&index) => index - old + place,
            _ => index,
        };
        self.sections[place..].rotate_right(added);
        for section in &mut self.sections {
            let header = &mut section.header;
            header.sh_link = moved(header.sh_link as usize) as u32;
            if header.sh_flags.0 & elf::SHF_INFO_LINK.0 != 0 {
                header.sh_info = moved(header.sh_info as usize) as u32;
            }
            if let Some(contents) = section.contents.as_mut().filter(|_| header.sh_type == elf::SHT_SYMTAB) {
                let mut bytes = contents.concat();
                let symbols: &mut [elf::Sym64<LE>] = pod::slice_from_all_bytes_mut(&mut bytes)
                    .map_err(|()| Error::Damaged("the symbol table contradicts its header"))?;
                for symbol in symbols {
                    symbol.st_shndx.set(LE, elf::SymbolSection(moved(section_of(symbol)) as u16));
                }
                *contents = vec![bytes.into()];
            }
        }
        self.build_id.iter_mut().for_each(|(section, _)| *section = moved(*section));
        Ok(moved(self.binary.section_names()))
    }

    /// The last section of the input that is loaded, or that a dynamic symbol names: those cannot be changed.
    fn last_fixed_section(&self) -> usize {
        let sections = &self.binary.sections;
        let tables = sections.iter().filter(|it| it.header.sh_type == elf::SHT_DYNSYM);
        let symbols = tables.filter_map(|it| pod::slice_from_all_bytes(it.data).ok()).flatten();
        let named = symbols.map(section_of).filter(|&index| index < sections.len());
        named.chain(sections.iter().rposition(|it| it.is_loaded())).max().unwrap_or(0)
    }
}

fn section_of(symbol: &elf::Sym64<LE>) -> usize {
    symbol.st_shndx.get(LE).0.into()
}
