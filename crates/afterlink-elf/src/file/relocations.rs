//! Load-time relocations. They are found by section, since a static program has no dynamic segment.

use std::ops::Range;

use object::read::elf::{Rela as _, SectionHeader as _};
use object::{LittleEndian as LE, SymbolIndex, elf};

use super::{Binary, Names, Sections};
use crate::Error;

/// A word that the loader fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation<'a> {
    /// The word's address.
    pub site: u64,
    /// What it receives.
    pub value: Stored<'a>,
}

/// What a relocation stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored<'a> {
    /// This address of the same file.
    Address(u64),
    /// Whatever the resolver function at this address returns.
    Resolved(u64),
    /// A symbol's address, wherever the loader finds it.
    Symbol {
        /// The symbol's name.
        name: &'a [u8],
        /// The value if nothing overrides this file's own definition; zero if it has none.
        own: u64,
    },
    /// Not an address: thread-local offsets and the like.
    Other,
}

pub(super) fn read<'a>(binary: &Binary<'a>, table: &Sections<'a>) -> Result<Vec<Relocation<'a>>, Error> {
    let (mut relocations, mut names) = (Vec::new(), Names::new(binary.bytes, 64));
    let machine = binary.machine;
    let symbols = table.symbols(LE, binary.bytes, elf::SHT_DYNSYM)?;
    for (raw, section) in table.iter().zip(&binary.sections).filter(|(_, section)| section.is_loaded()) {
        if let Some((records, _)) = raw.rela(LE, binary.bytes)? {
            relocations.reserve(records.len());
            for record in records {
                let addend = record.r_addend(LE) as u64;
                let value = match record.r_type(LE, false) {
                    kind if kind == machine.no_relocation => continue,
                    kind if kind == machine.relative_relocation => Stored::Address(addend),
                    kind if kind == machine.resolver_relocation => Stored::Resolved(addend),
                    kind if machine.symbol_relocations.contains(&kind) && record.r_sym(LE, false) != 0 => {
                        let symbol = symbols.symbol(SymbolIndex(record.r_sym(LE, false) as usize))?;
                        let defined = symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
                        let own = if defined { symbol.st_value.get(LE).wrapping_add(addend) } else { 0 };
                        Stored::Symbol { name: names.admit(symbols.symbol_name(LE, symbol))?, own }
                    }
                    _ => Stored::Other,
                };
                relocations.push(Relocation { site: record.r_offset(LE), value });
            }
        } else if let Some(sites) = raw.relr(LE, binary.bytes)? {
            for site in sites {
                let word = binary.word(site).filter(|_| relocations.len() < binary.bytes.len() / 8);
                let word = word.ok_or_else(|| Error::damaged("a packed relocation lies outside the file"))?;
                relocations.push(Relocation { site, value: Stored::Address(word) });
            }
        } else if [elf::SHT_REL, elf::SHT_CREL, elf::SHT_ANDROID_RELA, elf::SHT_ANDROID_RELR]
            .contains(&section.header.sh_type)
        {
            return Err(Error::Unsupported(
                "the load-time relocations are neither RELA nor RELR; link with the default format".into(),
            ));
        }
    }
    // Linkers write a few sorted runs, which the stable sort merges in linear time.
    relocations.sort_by_key(|relocation| relocation.site);
    Ok(relocations)
}

impl<'a> Binary<'a> {
    /// The 64-bit word at `address`, as it is in the file.
    pub fn word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address).first_chunk().copied().map(u64::from_le_bytes)
    }

    /// The relocations whose words overlap `range`.
    pub fn relocations_in(&self, range: Range<u64>) -> &[Relocation<'a>] {
        // Most questions are about code and constants, which lie before all relocated data.
        if self.relocations.first().is_none_or(|first| range.end <= first.site) {
            return &[];
        }
        let first = self.relocations.partition_point(|it| it.site.saturating_add(8) <= range.start);
        let rest = &self.relocations[first..];
        // Sites are a word apart, unless they are odd.
        let near = (range.end.saturating_sub(range.start) / 8 + 2) as usize;
        let rest = if rest.get(near).is_some_and(|it| it.site >= range.end) { &rest[..near] } else { rest };
        &rest[..rest.partition_point(|it| it.site < range.end)]
    }

    /// The address in this file that the word at `site` holds for the whole run, if that is certain.
    pub fn constant_pointer(&self, site: u64) -> Option<u64> {
        let word = site..site.checked_add(8)?;
        if !self.is_read_only(word.clone()) {
            return None;
        }
        match *self.relocations_in(word) {
            [] if self.fixed_address => self.word(site),
            [Relocation { site: found, value: Stored::Address(address) }] if found == site => Some(address),
            _ => None,
        }
    }

    /// Like [`Self::constant_pointer`], for the slot of a call or jump. Only the linker's slots count: a program may
    /// lift the protection of a table of its own, to put a hook or a mock there.
    pub fn constant_slot(&self, site: u64) -> Option<u64> {
        self.constant_pointer(site)
            .filter(|_| self.section(".got").is_some_and(|got| got.range().contains(&site)))
    }

    /// The address in this file that the slot at `site` holds, unless another file overrides its symbol.
    pub fn own_address_in(&self, site: u64) -> Option<u64> {
        match *self.relocations_in(site..site.saturating_add(1)) {
            [Relocation { value: Stored::Symbol { own: own @ 1.., .. }, .. }] => Some(own),
            _ => self.constant_pointer(site),
        }
    }

    /// The name of the symbol whose address the loader stores at `site`.
    pub fn imported_name(&self, site: u64) -> Option<&'a [u8]> {
        match self.relocations_in(site..site.saturating_add(1)) {
            [Relocation { value: Stored::Symbol { name, .. }, .. }] => Some(name),
            _ => None,
        }
    }
}
