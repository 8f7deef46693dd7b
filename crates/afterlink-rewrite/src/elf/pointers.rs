//! Changes the address that relocations store for a function.

use afterlink_elf::file::Stored;
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashMap;

use super::Image;

impl Image<'_> {
    /// Makes every relative relocation that gives one of the old addresses in `moves` give its new one.
    pub fn redirect_pointers(&mut self, moves: &FxHashMap<u64, u64>) {
        if moves.is_empty() {
            return;
        }
        let binary = self.binary;
        let tables =
            self.sections.iter().filter(|it| it.contents.is_none() && it.header.sh_type == elf::SHT_RELA);
        for header in tables.map(|section| &section.header) {
            let bytes = &mut self.bytes[header.sh_offset as usize..][..header.sh_size as usize];
            let records: &mut [elf::Rela64<LE>] = pod::slice_from_all_bytes_mut(bytes).unwrap_or_default();
            for record in records
                .iter_mut()
                .filter(|record| record.r_type(LE, false) == binary.machine.relative_relocation)
            {
                if let Some(&new) = moves.get(&(record.r_addend.get(LE) as u64)) {
                    record.r_addend.set(LE, new as i64);
                }
            }
        }
        // A packed relocation keeps its value in the word itself, and some linkers put it there as well.
        for relocation in &binary.relocations {
            if let Stored::Address(old) = relocation.value
                && let Some(new) = moves.get(&old).filter(|_| binary.word(relocation.site) == Some(old))
            {
                self.bytes_at(relocation.site, 8).copy_from_slice(&new.to_le_bytes());
            }
        }
    }
}
