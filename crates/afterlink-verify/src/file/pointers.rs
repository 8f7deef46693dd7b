//! The pointers in data that the output gives another value.

use afterlink_elf::file::{Section, Stored};
use afterlink_elf::{AddressSet, Binary};
use object::{LittleEndian as LE, elf, pod};
use rustc_hash::FxHashMap;

use super::packed_relocations::Packing;
use crate::fault::{Fault, Problem, require};

type Record = elf::Rela64<LE>;

const WORD: u64 = 8;

/// The relative relocations that differ between the files.
pub struct Pointers {
    /// The new value of pointers, by their old value.
    pub values: FxHashMap<u64, u64>,
    /// The keys of `values`, for quick tests.
    pub functions: AddressSet,
    /// The input addresses of the addends and the relocated words that hold a new value.
    words: AddressSet,
}

impl Pointers {
    pub(super) fn find(input: &Binary, output: &Binary, packing: &Packing) -> Result<Self, Fault> {
        let set = || AddressSet::new(input.contents());
        let mut found = Self { values: FxHashMap::default(), functions: set(), words: set() };
        let unlike = Problem::Relocations.in_file();
        packing.sites.iter().for_each(|&site| found.words.insert(site));
        for (index, old) in input.sections.iter().enumerate().filter(|it| !packing.replaced.contains(&it.0)) {
            if old.is_loaded() && [elf::SHT_RELA, elf::SHT_RELR].contains(&old.header.sh_type) {
                output
                    .sections
                    .get(index)
                    .and_then(|new| found.add_addends(input, old, new))
                    .ok_or(unlike.clone())?;
            }
        }
        require(input.relocations.len() == output.relocations.len(), unlike.clone())?;
        for (index, (old, new)) in input.relocations.iter().zip(&output.relocations).enumerate() {
            require(old.site == new.site, unlike.clone())?;
            let (Stored::Address(from), Stored::Address(to)) = (old.value, new.value) else { continue };
            if from == to {
                continue;
            }
            let fault = |why| Problem::Pointer(why).between(old.site, from);
            let near = input.relocations[index.saturating_sub(1)..].iter().take(3);
            let is_alone = near.filter(|it| it.site.abs_diff(old.site) < WORD).count() == 1;
            require(is_alone, fault("is relocated twice"))?;
            require(*found.values.entry(from).or_insert(to) == to, fault("has two new values"))?;
            found.functions.insert(from);
            if (input.word(old.site), output.word(old.site)) == (Some(from), Some(to)) {
                found.words.insert(old.site);
            }
        }
        Ok(found)
    }

    fn add_addends(&self, input: &Binary, old: &Section, new: &Section) -> Option<()> {
        let shape = |it: &Section| (it.is_loaded(), it.header.sh_type, it.data.len());
        (shape(old) == shape(new)).then_some(())?;
        if old.header.sh_type == elf::SHT_RELA {
            let [before, after] = [old, new].map(|it| pod::slice_from_all_bytes::<Record>(it.data).ok());
            let first = old.header.sh_addr + std::mem::offset_of!(Record, r_addend) as u64;
            for (addend, (before, after)) in
                (first..).step_by(size_of::<Record>()).zip(before?.iter().zip(after?))
            {
                if before.r_addend != after.r_addend
                    && before.r_type(LE, false) == input.machine.relative_relocation
                {
                    self.words.insert(addend);
                }
            }
        }
        Some(())
    }

    /// The end of the changed word that holds the input's `address`, if there is one.
    pub fn end_of_word_at(&self, address: u64) -> Option<u64> {
        self.words.first_in(address.saturating_sub(WORD - 1)..address + 1).map(|start| start + WORD)
    }
}
