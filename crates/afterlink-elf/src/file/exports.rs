//! The dynamic symbols and their hash tables, as `dladdr` reads them.

use std::ops::Range;

use object::{LittleEndian as LE, U32, elf, pod};

use super::{Binary, Section};

/// The words that open a GNU hash table: the counts of buckets, of unhashed symbols and of filter words, and a shift.
const GNU_HEADER_WORDS: usize = 4;
/// Set in the last hash of each chain of a GNU hash table.
pub const CHAIN_END: u32 = 1;

/// The tables in which the loader looks for a file's symbols.
pub struct Exports<'a> {
    /// The address of the first symbol.
    pub address: u64,
    /// All dynamic symbols.
    pub symbols: &'a [elf::Sym64<LE>],
    /// The GNU hash table, whose last word is the hash of the last symbol, and ends a chain.
    pub gnu_hash: Option<&'a [U32<LE>]>,
    /// The System V hash table, whose last word is the link of the last symbol.
    pub sysv_hash: Option<&'a [U32<LE>]>,
    /// Whether the file is only run. Nothing is linked against it.
    pub is_program: bool,
    names: &'a [u8],
    /// The code that each symbol covers and the symbol's index, by rising address.
    code: Vec<(Range<u64>, usize)>,
}

impl<'a> Exports<'a> {
    /// Returns `None` if there are no such tables, or if they are not laid out as linkers do it.
    pub fn read(binary: &Binary<'a>) -> Option<Self> {
        let entry = |wanted| binary.dynamic_entries().find(|it| it.1 == wanted).map(|it| it.2);
        let section_at = |address: u64| {
            let starts_there =
                |it: &&Section| it.is_loaded() && it.header.sh_addr == address && !it.data.is_empty();
            binary.sections.iter().find(starts_there).map(|section| section.data)
        };
        let words_at = |address| pod::slice_from_all_bytes::<U32<LE>>(section_at(address)?).ok();
        let address = entry(elf::DT_SYMTAB)?;
        let symbols: &[elf::Sym64<LE>] = pod::slice_from_all_bytes(section_at(address)?).ok()?;
        let gnu_hash = match entry(elf::DT_GNU_HASH) {
            Some(table) => Some(whole_gnu_table(words_at(table)?, symbols.len())?),
            None => None,
        };
        let sysv_hash = match entry(elf::DT_HASH) {
            Some(table) => Some(whole_sysv_table(words_at(table)?, symbols.len())?),
            None => None,
        };
        gnu_hash.or(sysv_hash)?;
        if !binary.relocations_in(address..address + size_of_val(symbols) as u64).is_empty() {
            return None;
        }

        let mut code = Vec::new();
        for (index, symbol) in symbols.iter().enumerate() {
            let (start, size) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            let section = binary.sections.get(usize::from(symbol.st_shndx.get(LE).0));
            if size > 0 && symbol.st_bind() != elf::STB_LOCAL && section.is_some_and(Section::is_code) {
                code.push((start..start.saturating_add(size), index));
            }
        }
        // Of several names for one address, both C libraries give the first.
        code.sort_by_key(|(range, _)| range.start);
        code.dedup_by_key(|(range, _)| range.start);
        let is_program = binary.segments.iter().any(|segment| segment.p_type == elf::PT_INTERP)
            && entry(elf::DT_SONAME).is_none();
        let names = section_at(entry(elf::DT_STRTAB)?)?;
        Some(Self { address, symbols, gnu_hash, sysv_hash, is_program, names, code })
    }

    /// The symbol that `dladdr` gives for the code at `address`.
    pub fn covering(&self, address: u64) -> Option<&'a elf::Sym64<LE>> {
        let before = &self.code[..self.code.partition_point(|(range, _)| range.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|&(_, index)| &self.symbols[index])
    }

    /// The GNU hash of the name of `symbol`.
    pub fn hash(&self, symbol: &elf::Sym64<LE>) -> u32 {
        let rest = self.names.get(symbol.st_name.get(LE) as usize..).unwrap_or_default();
        elf::gnu_hash(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
    }
}

/// The words of the table, if a chain runs on to the last of `count` symbols and ends there.
fn whole_gnu_table(words: &[U32<LE>], count: usize) -> Option<&[U32<LE>]> {
    let [buckets, unhashed, filter, _] =
        words.first_chunk::<GNU_HEADER_WORDS>()?.map(|it| it.get(LE) as usize);
    let first_bucket = GNU_HEADER_WORDS + 2 * filter;
    let words = words.get(..first_bucket + buckets + count.checked_sub(unhashed)?)?;
    let (buckets, hashes) = words[first_bucket..].split_at(buckets);
    let last_chain = buckets.iter().map(|start| start.get(LE) as usize).max().filter(|&start| start > 0)?;
    let chain = hashes.get(last_chain.checked_sub(unhashed)?..)?;
    (chain.iter().position(|hash| hash.get(LE) & CHAIN_END != 0)? + 1 == chain.len()).then_some(words)
}

/// The words of the table, if it has a link for each of `count` symbols.
fn whole_sysv_table(words: &[U32<LE>], count: usize) -> Option<&[U32<LE>]> {
    let [buckets, links] = words.first_chunk()?.map(|it| it.get(LE) as usize);
    words.get(..2 + buckets + links).filter(|_| links == count)
}
