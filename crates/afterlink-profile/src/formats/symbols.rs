//! The names by which BOLT knows code.
//!
//! A global symbol goes by its own name. A local one is `name/N` and `name/file/N`, where `N` counts the
//! symbols of that form from 1, by address.

use afterlink_elf::Binary;
use object::read::elf::{FileHeader as _, Sym as _};
use object::{LittleEndian as LE, elf};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::stale::digest::stable_part;

/// The source file that link-time optimization invents, which BOLT ignores.
const LTO_FILE: &[u8] = b"ld-temp.o";

/// One of the names of an address.
pub(crate) struct Alias {
    /// As `.fdata` spells it.
    pub name: Vec<u8>,
    pub address: u64,
    pub is_function: bool,
}

/// All names by rising address. Of each symbol, the short form comes first.
pub(crate) fn aliases(binary: &Binary) -> Vec<Alias> {
    let mut symbols = [elf::SHT_SYMTAB, elf::SHT_DYNSYM]
        .into_iter()
        .find_map(|table| read(binary, table).filter(|symbols| !symbols.is_empty()))
        .unwrap_or_default();
    symbols.sort_by_key(|symbol| symbol.address);

    let mut seen = FxHashMap::<Vec<u8>, u32>::default();
    let mut numbered = |stem: Vec<u8>| {
        let number = seen.entry(stem.clone()).or_default();
        *number += 1;
        [stem, format!("/{number}").into_bytes()].concat()
    };
    let mut aliases = Vec::with_capacity(symbols.len());
    for Symbol { name, address, is_function, local_to } in symbols {
        let mut push = |name| aliases.push(Alias { name, address, is_function });
        match local_to {
            None => push(escape(name)),
            Some(file) => {
                push(numbered(escape(name)));
                if is_function && !file.is_empty() {
                    push(numbered([escape(name), escape(file)].join(&b'/')));
                }
            }
        }
    }
    aliases
}

struct Symbol<'a> {
    name: &'a [u8],
    address: u64,
    is_function: bool,
    /// The source file of a local symbol, which is empty if it is unknown.
    local_to: Option<&'a [u8]>,
}

fn read<'a>(binary: &Binary<'a>, kind: elf::SectionType) -> Option<Vec<Symbol<'a>>> {
    let table = binary.header.sections(LE, binary.bytes).ok()?.symbols(LE, binary.bytes, kind).ok()?;
    let (mut symbols, mut file) = (Vec::new(), &b""[..]);
    for entry in table.iter() {
        let (name, address) = (table.symbol_name(LE, entry).ok()?, entry.st_value(LE));
        if entry.st_type() == elf::STT_FILE {
            file = if name == LTO_FILE { file } else { name };
        } else if address != 0 && !name.is_empty() && !entry.is_undefined(LE) && !name.contains(&b'\n') {
            let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&entry.st_type());
            let local_to = (entry.st_bind() == elf::STB_LOCAL).then_some(file);
            symbols.push(Symbol { name, address, is_function, local_to });
        }
    }
    Some(symbols)
}

/// Whether BOLT has made `name` up, as it does for linker stubs, which never move.
pub(crate) fn is_made_up(name: &[u8]) -> bool {
    name.ends_with(b"@PLT") || name.starts_with(b"__BOLT_")
}

/// The address in `binary` of each of `names`. One that it lacks goes to a function that no other name claims, if
/// the two alone share the part of their names that builds agree on.
pub(crate) fn resolve(binary: &Binary, names: &[&[u8]]) -> Vec<Option<u64>> {
    let aliases = aliases(binary);
    let by_name: FxHashMap<&[u8], u64> =
        aliases.iter().rev().map(|it| (it.name.as_slice(), it.address)).collect();
    let mut addresses: Vec<_> = names.iter().map(|name| by_name.get(name).copied()).collect();

    // The names and the addresses that have each stem.
    let mut rivals = FxHashMap::<_, (Vec<usize>, Vec<u64>)>::default();
    for (index, name) in names.iter().enumerate().filter(|&(index, _)| addresses[index].is_none()) {
        rivals.entry(stem(name)).or_default().0.push(index);
    }
    let claimed: FxHashSet<u64> = addresses.iter().flatten().copied().collect();
    for alias in aliases.iter().filter(|it| it.is_function && !claimed.contains(&it.address)) {
        if let Some((_, found)) =
            rivals.get_mut(&stem(&alias.name)).filter(|it| it.1.last() != Some(&alias.address))
        {
            found.push(alias.address);
        }
    }
    for (indices, found) in rivals.into_values() {
        if let (&[index], &[address]) = (&indices[..], &found[..]) {
            addresses[index] = Some(address);
        }
    }
    addresses
}

/// What builds agree on in a name, and whether it is that of a cold part.
fn stem(name: &[u8]) -> (&str, bool) {
    let symbol = name.split(|&byte| byte == b'/').next().unwrap_or_default();
    let symbol = str::from_utf8(symbol).unwrap_or_default();
    let hot = symbol.split_once(".cold").map(|(hot, _)| hot);
    (stable_part(hot.unwrap_or(symbol)), hot.is_some())
}

pub(crate) fn unescape(name: &[u8]) -> Vec<u8> {
    let (mut bytes, mut plain) = (name.iter().copied(), Vec::with_capacity(name.len()));
    while let Some(byte) = bytes.next() {
        plain.extend(if byte == b'\\' { bytes.next() } else { Some(byte) });
    }
    plain
}

pub(crate) fn escape(name: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(name.len());
    for &byte in name {
        if matches!(byte, b' ' | b'\\') {
            escaped.push(b'\\');
        }
        escaped.push(byte);
    }
    escaped
}
