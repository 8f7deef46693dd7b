//! The symbol versions that a file needs from its libraries.

use object::{LittleEndian as LE, elf, pod};

/// The version of `libc.so` by which glibc's loader knows that a file may have packed relocations. An older one, which
/// would pass over them, refuses the file for lack of it.
pub const PACKING_VERSION: &[u8] = b"GLIBC_ABI_DT_RELR";

/// One version of one library.
#[derive(Clone, Copy)]
pub struct VersionNeed<'a> {
    /// The library's record, and its offset in the table.
    pub library: (usize, &'a elf::Verneed<LE>),
    /// The version's record, and its offset.
    pub version: (usize, &'a elf::Vernaux<LE>),
}

/// The records of `table` in the order in which a loader follows their links. `None` if a link leads outside it.
pub fn version_needs(table: &[u8]) -> Option<Vec<VersionNeed<'_>>> {
    let (mut needs, mut next_library) = (Vec::new(), Some(0));
    let after = |offset: usize, link: u32| (link != 0).then_some(offset + link as usize);
    while let Some(offset) = next_library {
        let library: &elf::Verneed<LE> = pod::from_bytes(table.get(offset..)?).ok()?.0;
        let mut next_version = after(offset, library.vn_aux.get(LE));
        while let Some(inner) = next_version {
            let rest = table.get(inner..).filter(|_| needs.len() < table.len())?;
            let version: &elf::Vernaux<LE> = pod::from_bytes(rest).ok()?.0;
            needs.push(VersionNeed { library: (offset, library), version: (inner, version) });
            next_version = after(inner, version.vna_next.get(LE));
        }
        next_library = after(offset, library.vn_next.get(LE));
    }
    Some(needs)
}
