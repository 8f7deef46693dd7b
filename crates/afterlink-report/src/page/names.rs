//! What the page calls functions.

use afterlink_analysis::FunctionId;
use afterlink_elf::file::Stored;
use serde::Serialize;

use super::table::MAX_ROWS;
use crate::Study;

/// Templates make names of many thousand characters.
const MAX_LENGTH: usize = 400;

pub(super) struct Names<'s, 'a> {
    pub study: &'s Study<'a>,
    pub demangle: fn(&str) -> Option<String>,
}

/// A function that some code leads to.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Callee {
    /// Its position in the table, which has its name.
    Row(u32),
    Name(String),
}

impl Names<'_, '_> {
    /// The readable name of the function at `index`, if it has a symbol.
    pub fn of_function(&self, index: FunctionId) -> Option<String> {
        Some(self.readable(&self.symbol(index)?))
    }

    /// The hash by which `lookup.js` knows the symbol of the function at `index`: FNV-1a. Symbols would double the
    /// size of the table.
    pub fn symbol_hash(&self, index: FunctionId) -> Option<u32> {
        let add = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        Some(self.symbol(index)?.bytes().fold(0x811c_9dc5, add))
    }

    fn symbol(&self, index: FunctionId) -> Option<String> {
        let Study { program, activity, .. } = self.study;
        let symbol = program.binary.name_at(program.functions[index].address);
        symbol.or_else(|| activity.recorded_name(index).map(String::from))
    }

    /// The function that holds this address of the input, or that a linker stub there imports.
    pub fn callee(&self, address: u64) -> Callee {
        let Study { program, activity, .. } = self.study;
        let known = if program.is_stub(address) {
            program.binary.stub_slot(address).and_then(|slot| self.in_slot(slot))
        } else if let Some(rank) = activity.rank_at(address).filter(|&rank| (rank as usize) < MAX_ROWS) {
            Some(Callee::Row(rank))
        } else {
            program.binary.name_at(address).map(|symbol| Callee::Name(self.readable(&symbol)))
        };
        known.unwrap_or_else(|| Callee::Name(format!("{address:#x}")))
    }

    /// The function whose address the loader puts in `slot`, if a symbol names it.
    pub fn in_slot(&self, slot: u64) -> Option<Callee> {
        let relocations = &self.study.program.binary.relocations;
        let position = relocations.binary_search_by_key(&slot, |relocation| relocation.site).ok()?;
        let Stored::Symbol { name, .. } = relocations[position].value else { return None };
        Some(Callee::Name(self.readable(&String::from_utf8_lossy(name))))
    }

    fn readable(&self, symbol: &str) -> String {
        let mut name = (self.demangle)(symbol).unwrap_or_else(|| symbol.into());
        if name.len() > MAX_LENGTH {
            name = without_template_arguments(&name);
        }
        if name.len() > MAX_LENGTH {
            name.truncate(name.floor_char_boundary(MAX_LENGTH));
            name.push('…');
        }
        name
    }
}

/// A method's own name comes after its class's arguments, so cutting the end alone would lose it.
fn without_template_arguments(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        let follows_name =
            before.ends_with(|it: char| it.is_alphanumeric() || it == '_') && !before.ends_with("operator");
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name => {
                short.push_str("<…>");
                depth = 1;
            }
            '>' if depth > 0 && !before.ends_with('-') => depth -= 1,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::without_template_arguments as short;

    #[test]
    fn a_method_outlasts_its_arguments() {
        assert_eq!(short("map<pair<a, b>, c>::find(list<a>)"), "map<…>::find(list<…>)");
        assert_eq!(short("set<a>::operator<<(b)"), "set<…>::operator<<(b)");
        assert_eq!(short("<Box<fn() -> u8> as Drop>::drop"), "<Box<…> as Drop>::drop");
    }
}
