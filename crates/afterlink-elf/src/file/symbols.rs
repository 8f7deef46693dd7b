//! Symbols in code. They are extra evidence: nothing depends on their presence.

use object::{LittleEndian as LE, elf};

use super::{Binary, Names, Sections};
use crate::Error;

/// A named address in code.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    /// Its address.
    pub address: u64,
    /// Its size; zero if unknown.
    pub size: u64,
    /// Its name, still mangled.
    pub name: &'a [u8],
    /// Whether it is typed as a function.
    pub is_function: bool,
    /// Whether it is typed as data.
    pub is_object: bool,
    /// Whether other files can look it up.
    pub is_exported: bool,
}

pub(super) fn read<'a>(binary: &Binary<'a>, table: &Sections<'a>) -> Result<Vec<Symbol<'a>>, Error> {
    let (mut symbols, mut names) = (Vec::new(), Names::new(binary.bytes, 4));
    for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let entries = table.symbols(LE, binary.bytes, kind)?;
        // Globals come last in a table and make the better names.
        for entry in entries.iter().rev() {
            let address = entry.st_value.get(LE);
            let section = binary.sections.get(usize::from(entry.st_shndx.get(LE).0));
            let in_code =
                section.is_some_and(|section| section.is_code() && section.range().contains(&address));
            if !in_code || entry.st_type() == elf::STT_SECTION {
                continue;
            }
            let name = names.admit(entries.symbol_name(LE, entry))?;
            let is_mapping = |kind| {
                binary.machine.has_mapping_symbols
                    && matches!(name, [b'$', it] | [b'$', it, b'.', ..] if *it == kind)
            };
            if !is_mapping(b'x') {
                symbols.push(Symbol {
                    address,
                    size: entry.st_size.get(LE).max(is_mapping(b'd').into()),
                    name,
                    is_function: [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&entry.st_type()),
                    is_object: entry.st_type() == elf::STT_OBJECT || is_mapping(b'd'),
                    is_exported: kind == elf::SHT_DYNSYM,
                });
            }
        }
    }
    symbols.sort_by_key(|symbol| (symbol.address, !symbol.is_function));
    Ok(symbols)
}

impl<'a> Binary<'a> {
    /// The symbols at exactly `address`, best name first.
    pub fn symbols_at(&self, address: u64) -> &[Symbol<'a>] {
        let rest = &self.symbols[self.symbols.partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.iter().take_while(|symbol| symbol.address == address).count()]
    }

    /// The best name for `address`, still mangled.
    pub fn name_at(&self, address: u64) -> Option<String> {
        self.symbols_at(address).first().map(|symbol| String::from_utf8_lossy(symbol.name).into_owned())
    }
}
