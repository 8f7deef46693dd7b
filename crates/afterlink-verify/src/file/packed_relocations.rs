//! Relocations that the output has packed and the input has not.
//!
//! That the loader stores the same words is checked with the pointers. This checks the tables that lead it there.

use afterlink_elf::Binary;
use afterlink_elf::file::versions::{PACKING_VERSION, VersionNeed, version_needs};
use afterlink_elf::file::{Section, Stored};
use object::{LittleEndian as LE, elf, pod};

use crate::fault::{Fault, Problem};

type Entry = elf::Dyn64<LE>;
type Record = elf::Rela64<LE>;

const WORD: u64 = 8;

/// What packing has changed. It is empty if the output has packed nothing.
#[derive(Default)]
pub struct Packing {
    /// The indices of the sections that have other contents, which have been checked.
    pub replaced: Vec<usize>,
    /// The words that now hold their addends.
    pub sites: Vec<u64>,
}

/// Whether a loader finds each entry that packing writes exactly once, before the end of the dynamic section.
fn is_read_once(output: &Binary) -> bool {
    let read = output.dynamic_entries().take_while(|entry| entry.1 != elf::DT_NULL).count();
    [elf::DT_RELR, elf::DT_RELRSZ, elf::DT_RELRENT, elf::DT_RELASZ, elf::DT_STRSZ].into_iter().all(|tag| {
        let mut places = output.dynamic_entries().enumerate().filter(|it| it.1.1 == tag);
        places.next().is_some_and(|it| it.0 < read) && places.next().is_none()
    })
}

impl Packing {
    pub fn find(input: &Binary, output: &Binary) -> Result<Self, Fault> {
        if output.dynamic_value(elf::DT_RELR).is_none() || input.dynamic_value(elf::DT_RELR).is_some() {
            return Ok(Self::default());
        }
        let mut packing = Self::default();
        let checked = packing.add_records(input, output).and_then(|()| packing.add_version(input, output));
        checked.map(|()| packing).ok_or(Problem::Relocations.in_file())
    }

    /// The new table has the old one's records in their order, but for relative ones that stand alone.
    fn add_records(&mut self, input: &Binary, output: &Binary) -> Option<()> {
        // A file that needs no other may relocate itself.
        let is_relocated_by_loader =
            input.dynamic_value(elf::DT_NEEDED).is_some() || input.header.e_entry.get(LE) == 0;
        let index = input.dynamic_section(elf::DT_RELA).filter(|_| is_relocated_by_loader)?;
        let (old, new) = (&input.sections[index], output.sections.get(index)?);
        let packed = &output.sections[output.dynamic_section(elf::DT_RELR)?];
        let size = |binary: &Binary, tag, section: &Section| {
            binary.dynamic_value(tag) == Some(section.data.len() as u64)
        };
        let is_whole = size(input, elf::DT_RELASZ, old)
            && size(output, elf::DT_RELASZ, new)
            && size(output, elf::DT_RELRSZ, packed)
            && output.dynamic_value(elf::DT_RELRENT) == Some(WORD)
            && is_read_once(output)
            && output.dynamic_value(elf::DT_RELACOUNT).is_none()
            && packed.header.sh_type == elf::SHT_RELR;
        let [old, new] =
            [old, new].map(|it| pod::slice_from_all_bytes::<Record>(it.data).ok().filter(|_| is_whole));
        let is_idle = |record: &&Record| record.r_type(LE, false) == input.machine.no_relocation;
        let mut kept = new?.iter().filter(|it| !is_idle(it)).peekable();
        for record in old?.iter().filter(|it| !is_idle(it)) {
            let site = record.r_offset.get(LE);
            let is_relative = record.r_type(LE, false) == input.machine.relative_relocation;
            let is_same = |it: &&Record| {
                (it.r_offset, it.r_info) == (record.r_offset, record.r_info)
                    && (is_relative || it.r_addend == record.r_addend)
            };
            if kept.next_if(is_same).is_none() {
                let [only] = output.relocations_in(site..site.checked_add(WORD)?) else { return None };
                (is_relative && only.site == site && matches!(only.value, Stored::Address(_)))
                    .then_some(())?;
                self.sites.push(site);
            }
        }
        self.replaced.push(index);
        kept.next().is_none().then_some(())
    }

    /// glibc's loader insists on one more version of `libc.so` in a file that has any.
    fn add_version(&mut self, input: &Binary, output: &Binary) -> Option<()> {
        let is_libc = |name: &[u8]| name.starts_with(b"libc.so.");
        if input.dynamic_value(elf::DT_VERNEED).is_none() || !input.dynamic_names(elf::DT_NEEDED).any(is_libc)
        {
            return Some(());
        }
        let (table, names) =
            (input.dynamic_section(elf::DT_VERNEED)?, input.dynamic_section(elf::DT_STRTAB)?);
        let (strings, old_strings) = (output.dynamic_strings()?, input.dynamic_strings()?);
        let (old, mut new) =
            (version_needs(input.sections[table].data)?, version_needs(output.sections.get(table)?.data)?);
        let added = new
            .remove(new.iter().position(|it| it.version.1.vna_name.get(LE) as usize == old_strings.len())?);
        let meaning = |&VersionNeed { library: (_, library), version: (_, version) }: &VersionNeed| {
            let name = (version.vna_name, version.vna_hash);
            (library.vn_version, library.vn_file, name, version.vna_flags, version.vna_other)
        };
        let number = added.version.1.vna_other.get(LE).0;
        let is_sound = old.iter().map(meaning).eq(new.iter().map(meaning))
            && strings == [old_strings, PACKING_VERSION, &[0]].concat()
            && strings.get(added.library.1.vn_file.get(LE) as usize..).is_some_and(is_libc)
            && added.version.1.vna_hash.get(LE) == elf::hash(PACKING_VERSION)
            && u64::from(number) > input.dynamic_value(elf::DT_VERDEFNUM).unwrap_or(1)
            && old.iter().all(|it| it.version.1.vna_other.get(LE).0 & 0x7fff != number);
        self.replaced.extend([table, names]);
        is_sound.then_some(())
    }

    /// Whether the dynamic entry `new` may stand in the place of `old`. The values of these have been checked.
    pub fn explains(&self, old: &Entry, new: &Entry) -> bool {
        let (old, new) = (old.d_tag.get(LE), new.d_tag.get(LE));
        let is_spare = [elf::DT_NULL, elf::DT_RELACOUNT, elf::DT_SYMENT, elf::DT_VERNEEDNUM].contains(&old);
        let has_new_strings = self.replaced.len() > 1;
        !self.replaced.is_empty()
            && (is_spare && [elf::DT_RELR, elf::DT_RELRSZ, elf::DT_RELRENT].contains(&new)
                || old == new && (old == elf::DT_RELASZ || old == elf::DT_STRSZ && has_new_strings))
    }
}
