//! Lets `dladdr`, and so `backtrace_symbols`, name each copy as it names the original.
//!
//! The loader gets tables of its own: the input's dynamic symbols at their indices, then an alias for each run of copied
//! code. `dladdr` searches them all by address, but no look-up by name can find an alias. Linkers, debuggers and tracers
//! go by section and see no alias. `patchelf` leads the loader back to those sections, which loses only the names.

use afterlink_elf::file::{CHAIN_END, Exports};
use afterlink_elf::map::{self, Piece};
use object::{LittleEndian as LE, U32, elf, pod};

use super::Image;

type Symbol = elf::Sym64<LE>;

impl Image<'_> {
    /// Adds the tables, if any of `pieces` comes from exported code. The sections that move must be in their places.
    ///
    /// Tracers prefer a dynamic symbol to a static one, and would attach to an original that most calls pass by. So the
    /// functions for which `is_traced_in_copy` holds lose their type in the section, though not for the loader.
    pub fn add_aliases(
        &mut self,
        pieces: impl Iterator<Item = Piece>,
        is_traced_in_copy: impl Fn(u64) -> bool,
    ) {
        let code = self.sections.iter().position(|section| *section.name == *map::CODE_SECTION.as_bytes());
        let Some((exports, code)) = Exports::read(self.binary).zip(code) else { return };
        let header = &self.sections[code].header;
        let mut aliases = name_runs(&exports, pieces, header.sh_addr + header.sh_size);
        if aliases.is_empty() {
            return;
        }
        // musl would give unnamed copies the name of a symbol without a size, such as `_end`.
        aliases.push(alias(0, header.sh_addr - 1, 1));
        aliases.iter_mut().for_each(|alias| alias.st_shndx.set(LE, elf::SymbolSection(code as u16)));

        let symbols = [exports.symbols, &aliases].concat();
        self.add_for_loader(map::LOADER_SYMBOL_SECTION, elf::DT_SYMTAB, pod::bytes_of_slice(&symbols));
        if let Some(table) = exports.gnu_hash {
            let table = lengthen_last_chain(table, aliases.iter().map(|alias| !exports.hash(alias)));
            self.add_for_loader(map::LOADER_GNU_HASH_SECTION, elf::DT_GNU_HASH, pod::bytes_of_slice(&table));
        }
        if let Some(table) = exports.sysv_hash {
            // The second word counts the symbols. No chain leads to the new ones.
            let mut table = table.to_vec();
            table[1].set(LE, symbols.len() as u32);
            table.resize(table.len() + aliases.len(), U32::new(LE, 0));
            self.add_for_loader(map::LOADER_HASH_SECTION, elf::DT_HASH, pod::bytes_of_slice(&table));
        }
        if exports.is_program {
            self.untype(&exports, is_traced_in_copy);
        }
    }

    fn add_for_loader(&mut self, name: &'static str, tag: elf::DynamicTag, bytes: &[u8]) {
        let address = self.add(name, 8, bytes);
        self.set_dynamic(tag, address);
    }

    fn untype(&mut self, exports: &Exports, is_chosen: impl Fn(u64) -> bool) {
        let mut symbols = exports.symbols.to_vec();
        for symbol in &mut symbols {
            if symbol.st_type() == elf::STT_FUNC && is_chosen(symbol.st_value.get(LE)) {
                symbol.st_info = elf::SymbolInfo::new(symbol.st_bind(), elf::STT_NOTYPE);
            }
        }
        let is_table =
            |it: &afterlink_elf::file::Section| it.data.as_ptr() == exports.symbols.as_ptr().cast();
        let index = self.binary.sections.iter().position(|it| is_table(it) && !it.data.is_empty());
        let address = self.sections[index.expect("the symbols were read from a section")].header.sh_addr;
        self.bytes_at(address, size_of_val(exports.symbols)).copy_from_slice(pod::bytes_of_slice(&symbols));
    }
}

/// An alias for each run of pieces whose frames have one name. The last piece lasts until `end`.
fn name_runs(exports: &Exports, pieces: impl Iterator<Item = Piece>, end: u64) -> Vec<Symbol> {
    let mut aliases: Vec<Symbol> = Vec::new();
    let mut pieces = pieces.peekable();
    while let Some(piece) = pieces.next() {
        let Some(original) = exports.covering(piece.frame().0) else { continue };
        let (name, end) = (original.st_name.get(LE), pieces.peek().map_or(end, |next| next.start.0));
        match aliases.last_mut() {
            Some(last)
                if last.st_name.get(LE) == name
                    && last.st_value.get(LE) + last.st_size.get(LE) == piece.start.0 =>
            {
                last.st_size.set(LE, end - last.st_value.get(LE));
            }
            _ => aliases.push(alias(name, piece.start.0, end - piece.start.0)),
        }
    }
    aliases
}

fn alias(name: u32, address: u64, size: u64) -> Symbol {
    let mut symbol = Symbol::default();
    symbol.st_name.set(LE, name);
    symbol.st_info = elf::SymbolInfo::new(elf::STB_WEAK, elf::STT_NOTYPE);
    symbol.st_value.set(LE, address);
    symbol.st_size.set(LE, size);
    symbol
}

/// With a GNU hash table, `dladdr` sees only the symbols in its chains.
fn lengthen_last_chain(table: &[U32<LE>], hashes: impl Iterator<Item = u32>) -> Vec<U32<LE>> {
    let mut table = table.to_vec();
    for hash in hashes {
        let last = table.last_mut().expect("the table has a chain");
        last.set(LE, last.get(LE) & !CHAIN_END);
        table.push(U32::new(LE, hash | CHAIN_END));
    }
    table
}
