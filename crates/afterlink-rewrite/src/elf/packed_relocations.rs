//! Packs the relative relocations: a bit for each in a table of the format RELR, where RELA takes 24 bytes.
//!
//! The old table leaves the file. Its other records go to a new one, and each addend to the word that it is for.

use afterlink_elf::Binary;
use afterlink_elf::file::versions::{PACKING_VERSION, version_needs};
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashMap;

use super::Image;
use crate::Error;

type Record = elf::Rela64<LE>;

const WORD: u64 = 8;
/// How many words one bitmap stands for. Its lowest bit tells it from an address.
const BITMAP_WORDS: u64 = 63;
const NEW_TAGS: [elf::DynamicTag; 3] = [elf::DT_RELR, elf::DT_RELRSZ, elf::DT_RELRENT];

/// The index of the section to pack. `None` if the file has no relocations or has packed them itself.
pub(super) fn table(binary: &Binary) -> Result<Option<usize>, Error> {
    let Some(index) = binary.dynamic_section(elf::DT_RELA) else { return Ok(None) };
    if binary.fixed_address || binary.dynamic_value(elf::DT_RELR).is_some() {
        Ok(None)
    } else if binary.dynamic_value(elf::DT_NEEDED).is_none() && binary.header.e_entry.get(LE) != 0 {
        Err(Error::NoPacking("the file may relocate itself, with code that cannot read them"))
    } else if binary.dynamic_value(elf::DT_RELASZ) != Some(binary.sections[index].data.len() as u64) {
        Err(ODD)
    } else {
        Ok(Some(index))
    }
}

const ODD: Error = Error::NoPacking("its dynamic section is not as linkers write it");

impl Image<'_> {
    /// Adds the new tables to the current segment, if the old one has left the file. `moves` are the addresses that
    /// are redirected.
    pub fn pack_relocations(&mut self, moves: &FxHashMap<u64, u64>) -> Result<(), Error> {
        let Some(index) = self.table_to_pack else { return Ok(()) };
        let binary = self.binary;
        let records: &[Record] = pod::slice_from_all_bytes(binary.sections[index].data).map_err(|()| ODD)?;
        let (mut sites, mut kept) = (Vec::new(), Vec::<Record>::new());
        for record in records {
            let (site, addend) = (record.r_offset.get(LE), record.r_addend.get(LE) as u64);
            if record.r_type(LE, false) == binary.machine.relative_relocation && is_packable(binary, site) {
                self.bytes_at(site, 8).copy_from_slice(&moves.get(&addend).unwrap_or(&addend).to_le_bytes());
                sites.push(site);
            } else {
                kept.push(*record);
            }
        }
        sites.sort_unstable();
        // Tools take an empty table for none. A record of zeros does nothing.
        let kept = if kept.is_empty() { &[0; size_of::<Record>()] } else { pod::bytes_of_slice(&kept) };
        let address = self.replace_section(index, kept);
        self.set_dynamic(elf::DT_RELA, address);
        self.set_dynamic(elf::DT_RELASZ, kept.len() as u64);

        let packed = encode(&sites);
        let address = self.add_section(".relr.dyn", elf::SHT_RELR, WORD, packed.len() as u64);
        self.bytes_at(address, packed.len()).copy_from_slice(&packed);
        self.sections.last_mut().expect("it has just been added").header.sh_entsize = WORD;
        let slots = free_slots(binary)
            .ok_or(Error::NoPacking("its dynamic section has no room for three entries"))?;
        for ((site, tag), value) in slots.into_iter().zip(NEW_TAGS).zip([address, packed.len() as u64, WORD])
        {
            self.bytes_at(site - WORD, 16)
                .copy_from_slice([tag.0 as u64, value].map(u64::to_le_bytes).as_flattened());
        }
        self.require_packing_version().ok_or(ODD)
    }

    fn require_packing_version(&mut self) -> Option<()> {
        let binary = self.binary;
        let is_libc = |name: &[u8]| name.starts_with(b"libc.so.");
        if !binary.dynamic_names(elf::DT_NEEDED).any(is_libc)
            || binary.dynamic_value(elf::DT_VERNEED).is_none()
        {
            return Some(());
        }
        let (table, names) =
            (binary.dynamic_section(elf::DT_VERNEED)?, binary.dynamic_section(elf::DT_STRTAB)?);
        let (old, strings) = (binary.sections[table].data, binary.dynamic_strings()?);
        let needs = version_needs(old)?;
        let last = needs
            .iter()
            .rfind(|it| strings.get(it.library.1.vn_file.get(LE) as usize..).is_some_and(is_libc))?;
        // The versions that the file defines share their numbers with those that it needs.
        let numbers = needs.iter().map(|it| it.version.1.vna_other.get(LE).0 & 0x7fff);
        let highest = numbers.fold(binary.dynamic_value(elf::DT_VERDEFNUM).unwrap_or(1) as u16, u16::max);

        let (mut library, mut version, mut added) = (*last.library.1, *last.version.1, *last.version.1);
        library.vn_cnt.set(LE, library.vn_cnt.get(LE).checked_add(1)?);
        version.vna_next.set(LE, (old.len() - last.version.0) as u32);
        added.vna_hash.set(LE, elf::hash(PACKING_VERSION));
        added.vna_flags.set(LE, Default::default());
        added.vna_other.set(LE, elf::VersionIndex(highest.checked_add(1)?));
        added.vna_name.set(LE, strings.len() as u32);
        let mut new = [old, pod::bytes_of(&added)].concat();
        new[last.library.0..][..size_of_val(&library)].copy_from_slice(pod::bytes_of(&library));
        new[last.version.0..][..size_of_val(&version)].copy_from_slice(pod::bytes_of(&version));
        let address = self.replace_section(table, &new);
        self.set_dynamic(elf::DT_VERNEED, address);

        let strings = [strings, PACKING_VERSION, &[0]].concat();
        let address = self.replace_section(names, &strings);
        self.set_dynamic(elf::DT_STRTAB, address);
        self.set_dynamic(elf::DT_STRSZ, strings.len() as u64);
        Some(())
    }
}

/// Whether any of the `records` can be packed.
pub(super) fn has_packable(binary: &Binary, records: &[u8]) -> bool {
    let records: &[Record] = pod::slice_from_all_bytes(records).unwrap_or_default();
    let mut relative = records.iter().filter(|it| it.r_type(LE, false) == binary.machine.relative_relocation);
    relative.any(|it| is_packable(binary, it.r_offset.get(LE)))
}

/// Whether the word at `site` is aligned data in the file, and has only one relocation.
fn is_packable(binary: &Binary, site: u64) -> bool {
    site.is_multiple_of(WORD)
        && binary.word(site).is_some()
        && !binary.code.contains(site)
        && binary.relocations_in(site..site + WORD).len() == 1
}

/// The table for `sites`, which rise: an address, then bitmaps of the words that follow it, and so on.
fn encode(sites: &[u64]) -> Vec<u8> {
    let (mut bytes, mut sites) = (Vec::new(), sites.iter().copied().peekable());
    while let Some(first) = sites.next() {
        bytes.extend(first.to_le_bytes());
        for base in (first + WORD..).step_by((BITMAP_WORDS * WORD) as usize) {
            let mut bitmap = 0u64;
            while let Some(site) = sites.next_if(|&site| site < base + BITMAP_WORDS * WORD) {
                bitmap |= 1 << ((site - base) / WORD);
            }
            if bitmap == 0 {
                break;
            }
            bytes.extend((bitmap << 1 | 1).to_le_bytes());
        }
    }
    bytes
}

/// The addresses of the values of three dynamic entries that the file can do without.
///
/// `DT_RELACOUNT` would be wrong now. lld leaves no spare entries, so two more go that no loader of Linux reads.
fn free_slots(binary: &Binary) -> Option<[u64; 3]> {
    let with_tag = |tag| binary.dynamic_entries().filter(move |entry| entry.1 == tag).map(|entry| entry.0);
    let ends = binary.dynamic_entries().skip_while(|entry| entry.1 != elf::DT_NULL);
    let mut spare: Vec<u64> = ends.take_while(|entry| entry.1 == elf::DT_NULL).map(|entry| entry.0).collect();
    spare.pop();
    let mut slots = with_tag(elf::DT_RELACOUNT)
        .chain(spare)
        .chain(with_tag(elf::DT_SYMENT))
        .chain(with_tag(elf::DT_VERNEEDNUM));
    Some([slots.next()?, slots.next()?, slots.next()?])
}
