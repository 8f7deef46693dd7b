//! Names the copies in the symbol table, if the input has one, so that profilers, debuggers and tracers can.

use std::ffi::CStr;

use afterlink_elf::file::write::{self, NewSymbol};
use afterlink_elf::map;
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashSet;

use super::Image;
use crate::Error;

const CONTRADICTION: Error = Error::Damaged("the symbol table contradicts its header");

/// The code of a function that does not bear its plain name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Body {
    /// The original, if its name went to the copy.
    Original,
    /// The copy, if the name stayed with the original.
    Copy,
    /// The cold part of the copy.
    Cold,
}

impl Body {
    /// What its symbol adds to `name`. A Rust backtrace prints any suffix but `.llvm.` and a number.
    pub fn suffix(self, name: &[u8]) -> &'static str {
        const NUMBERED: &str = ".llvm.";
        let (plain, numbered) = match self {
            Self::Original => (".original", ".llvm.0"),
            Self::Copy => (".copy", ".llvm.1"),
            Self::Cold => (".cold", ".llvm.2"),
        };
        if !is_rust(name) {
            plain
        } else if name.windows(NUMBERED.len()).any(|part| part == NUMBERED.as_bytes()) {
            &numbered[NUMBERED.len()..]
        } else {
            numbered
        }
    }
}

/// Rust's older mangling is that of C++, with a last component of `h` and 16 hexadecimal digits.
fn is_rust(name: &[u8]) -> bool {
    let is_hash = |part: &[u8]| {
        let digits = part.strip_prefix(b"17h").and_then(|rest| rest.strip_suffix(b"E"));
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    name.starts_with(b"_R") || (name.starts_with(b"_ZN") && name.windows(20).any(is_hash))
}

impl Image<'_> {
    fn symbol_table(&self) -> Option<usize> {
        self.sections.iter().position(|section| section.header.sh_type == elf::SHT_SYMTAB)
    }

    /// Frees the names of the functions at `entries` for their copies.
    pub fn rename_originals(&mut self, entries: &FxHashSet<u64>) -> Result<(), Error> {
        let Some(table) = self.symbol_table().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let strings = self.sections[table].header.sh_link as usize;
        let mut take = |index: usize| Some(self.sections.get_mut(index)?.contents.take()?.concat());
        let (mut symbols, mut names) = take(table).zip(take(strings)).ok_or(CONTRADICTION)?;
        for symbol in pod::slice_from_all_bytes_mut::<elf::Sym64<LE>>(&mut symbols).or(Err(CONTRADICTION))? {
            let is_defined = symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
            if symbol.st_type() == elf::STT_FUNC && is_defined && entries.contains(&symbol.st_value.get(LE)) {
                let rest = names.get(symbol.st_name.get(LE) as usize..).ok_or(CONTRADICTION)?;
                let name = CStr::from_bytes_until_nul(rest).or(Err(CONTRADICTION))?.to_bytes();
                // Tracers ignore a version, and all that follows it.
                let (stem, version) =
                    name.split_at(name.iter().position(|&it| it == b'@').unwrap_or(name.len()));
                let renamed = [stem, Body::Original.suffix(stem).as_bytes(), version, b"\0"].concat();
                symbol.st_name.set(LE, names.len() as u32);
                names.extend(renamed);
            }
        }
        self.sections[table].contents = Some(vec![symbols.into()]);
        self.sections[strings].contents = Some(vec![names.into()]);
        Ok(())
    }

    pub(super) fn add_symbols<'s>(&mut self, new: impl Iterator<Item = NewSymbol<'s>>) -> Result<(), Error> {
        let Some(table) = self.symbol_table() else { return Ok(()) };
        let code = self.sections.iter().position(|section| *section.name == *map::CODE_SECTION.as_bytes());
        let pairs = self.binary.sections.iter().zip(&self.sections);
        let displacements: Vec<u64> =
            pairs.map(|(old, new)| new.header.sh_addr.wrapping_sub(old.header.sh_addr)).collect();
        let follow_section = |symbol: &mut elf::Sym64<LE>| {
            let displacement = displacements.get(usize::from(symbol.st_shndx.get(LE).0)).unwrap_or(&0);
            symbol.st_value.set(LE, symbol.st_value.get(LE).wrapping_add(*displacement));
        };
        write::extend_symbols(&mut self.sections, table, code, new, follow_section).ok_or(CONTRADICTION)
    }
}
