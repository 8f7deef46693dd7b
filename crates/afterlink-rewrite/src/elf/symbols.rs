//! Names the copies in the symbol table, if the input has one, so that profilers and debuggers can.

use afterlink_binary::map;
use object::write::elf::Sym;
use object::{LittleEndian as LE, elf, pod};

use super::{Image, encoder, push_string};
use crate::Error;

/// A symbol for one fragment.
pub(crate) struct NewSymbol<'a> {
    pub name: &'a [u8],
    pub suffix: &'static str,
    pub address: u64,
    pub size: u64,
}

impl Image<'_> {
    pub(super) fn add_symbols<'s>(&mut self, new: impl Iterator<Item = NewSymbol<'s>>) -> Result<(), Error> {
        let Some(table) = self.sections.iter().position(|section| section.header.sh_type == elf::SHT_SYMTAB)
        else {
            return Ok(());
        };
        let code = self.sections.iter().position(|section| *section.name == *map::CODE_SECTION.as_bytes());
        let (locals, strings) =
            (self.sections[table].header.sh_info as usize, self.sections[table].header.sh_link as usize);
        let damaged = || Error::Damaged("the symbol table contradicts its header");
        let mut take = |index: usize| {
            self.sections.get_mut(index).and_then(|section| section.unloaded.take()).ok_or_else(damaged)
        };
        let (mut symbols, mut names) = (take(table)?.into_owned(), take(strings)?.into_owned());

        let entries: &mut [elf::Sym64<LE>] =
            pod::slice_from_all_bytes_mut(&mut symbols).map_err(|()| damaged())?;
        for entry in entries.iter_mut() {
            let index = usize::from(entry.st_shndx.get(LE).0);
            if let Some((old, new)) = self.binary.sections.get(index).zip(self.sections.get(index)) {
                let displacement = new.header.sh_addr.wrapping_sub(old.header.sh_addr);
                entry.st_value.set(LE, entry.st_value.get(LE).wrapping_add(displacement));
            }
        }
        if locals > entries.len() {
            return Err(damaged());
        }
        // Local symbols must come before all others.
        let globals = symbols.split_off(locals * size_of::<elf::Sym64<LE>>());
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
            self.sections[table].header.sh_info += 1;
        }
        symbols.extend(globals);
        self.sections[table].unloaded = Some(symbols.into());
        self.sections[strings].unloaded = Some(names.into());
        Ok(())
    }
}
