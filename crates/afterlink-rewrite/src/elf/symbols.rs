//! Names the copies in the symbol table, if the input has one, so that profilers and debuggers can.

use afterlink_binary::elf::write::{self, NewSymbol};
use afterlink_binary::map;
use object::{LittleEndian as LE, elf};

use super::Image;
use crate::Error;

impl Image<'_> {
    pub(super) fn add_symbols<'s>(&mut self, new: impl Iterator<Item = NewSymbol<'s>>) -> Result<(), Error> {
        let Some(table) = self.sections.iter().position(|section| section.header.sh_type == elf::SHT_SYMTAB)
        else {
            return Ok(());
        };
        let code = self.sections.iter().position(|section| *section.name == *map::CODE_SECTION.as_bytes());
        let pairs = self.binary.sections.iter().zip(&self.sections);
        let displacements: Vec<u64> =
            pairs.map(|(old, new)| new.header.sh_addr.wrapping_sub(old.header.sh_addr)).collect();
        let follow_section = |symbol: &mut elf::Sym64<LE>| {
            let displacement = displacements.get(usize::from(symbol.st_shndx.get(LE).0)).unwrap_or(&0);
            symbol.st_value.set(LE, symbol.st_value.get(LE).wrapping_add(*displacement));
        };
        write::extend_symbols(&mut self.sections, table, code, new, follow_section)
            .ok_or(Error::Damaged("the symbol table contradicts its header"))
    }
}
