//! Addresses of code that data holds.

use object::elf;
use rayon::prelude::*;

use super::CodeRanges;
use super::scan::Reference;
use afterlink_elf::file::Stored;
use afterlink_elf::limits::MAX_TABLE;
use afterlink_elf::{AddressSet, Binary};

/// For how many of the regions that name it a table is read. A jump table belongs to one function.
const MAX_READERS: usize = 8;

/// A word of data that holds an address.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub site: u64,
    pub target: u64,
    /// A relocation says so. Otherwise the word may be a number that happens to look like one.
    pub is_certain: bool,
}

/// Every pointer to code, or to the end of a code section, by rising site.
pub(super) fn find(binary: &Binary, code: &CodeRanges) -> Vec<Pointer> {
    let mut pointers: Vec<_> = to_anything(binary).filter(|pointer| code.touches(pointer.target)).collect();
    pointers.sort_by_key(|pointer| pointer.site);
    pointers
}

/// Every word of data that may hold an address.
pub(super) fn to_anything(binary: &Binary) -> impl Iterator<Item = Pointer> {
    let relocated = binary.relocations.iter().filter_map(|relocation| match relocation.value {
        Stored::Address(target) | Stored::Resolved(target) | Stored::Symbol { own: target, .. } => {
            Some(Pointer { site: relocation.site, target, is_certain: true })
        }
        Stored::Other => None,
    });
    let data = binary.sections.iter().filter(|section| {
        let kinds = [elf::SHT_PROGBITS, elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY, elf::SHT_PREINIT_ARRAY];
        binary.fixed_address
            && section.is_loaded()
            && !section.is_code()
            && kinds.contains(&section.header.sh_type)
            && !section.name.starts_with(b".eh_frame")
    });
    let words = data.flat_map(|section| {
        let first = section.header.sh_addr.next_multiple_of(8);
        let aligned = section.data.get((first - section.header.sh_addr) as usize..).unwrap_or_default();
        let words = aligned.as_chunks().0.iter().zip((first..).step_by(8));
        words.map(|(&word, site)| Pointer { site, target: u64::from_le_bytes(word), is_certain: false })
    });
    relocated.chain(words)
}

/// The addresses that the 32-bit words from `table` on give as offsets from `table`.
pub(crate) fn offsets_from<'a>(binary: &Binary<'a>, table: u64) -> impl Iterator<Item = u64> + use<'a> {
    let words = binary.bytes_from(table).as_chunks().0.iter().take(MAX_TABLE as usize);
    words.map(move |&word| table.wrapping_add_signed(i32::from_le_bytes(word).into()))
}

/// Reads each guess as a position-independent jump table, and lists where its entries would lead. `visit` sees the
/// region that reads each entry, and the entry's address.
pub(super) fn table_targets(
    binary: &Binary,
    code: &CodeRanges,
    data_references: &AddressSet,
    guesses: &[Reference],
    visit: &(impl Fn(u32, u64) + Sync),
) -> Vec<Reference> {
    let starts_table =
        |guess: &&Reference| offsets_from(binary, guess.target).next().is_some_and(|it| code.touches(it));
    let mut guesses: Vec<_> =
        guesses.par_iter().filter(starts_table).map(|it| (it.target, it.region)).collect();
    guesses.sort_unstable();
    guesses.dedup();
    let readers = guesses.par_chunk_by(|a, b| a.0 == b.0).flat_map_iter(|same| same.iter().take(MAX_READERS));
    let per_table = readers.flat_map_iter(|&(table, region)| {
        let entries = offsets_from(binary, table).zip((table..).step_by(4));
        entries
            .take_while(move |&(target, site)| {
                code.touches(target) && (site == table || !data_references.contains(site))
            })
            .inspect(move |&(_, site)| visit(region, site))
            .map(move |(target, _)| Reference { region, target })
    });
    per_table.collect()
}
