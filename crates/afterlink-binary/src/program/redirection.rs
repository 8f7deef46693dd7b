//! Finds the functions whose address may change.
//!
//! A function must have one address in the whole program, or two pointers to it would compare unequal. So
//! its address changes only if every pointer to it comes from a relocation that can be rewritten.

use object::elf;
use rayon::prelude::*;

use super::{Pin, Program};
use crate::AddressSet;
use crate::elf::Stored;

impl Program<'_> {
    /// Those of `entries` that relocations point to and that nothing else can make a pointer to.
    pub fn redirectable(&self, entries: impl Iterator<Item = u64>) -> Vec<u64> {
        let binary = self.binary;
        if binary.fixed_address || self.uses_got_offsets {
            return Vec::new();
        }
        let [relocated, unexplained] = [(); 2].map(|()| AddressSet::new(self.code.span.clone()));
        for relocation in &binary.relocations {
            match relocation.value {
                Stored::Address(target) if !self.code.contains(relocation.site) => relocated.insert(target),
                Stored::Address(target) | Stored::Resolved(target) | Stored::Symbol { own: target, .. } => {
                    unexplained.insert(target);
                }
                Stored::Other => {}
            }
        }
        // `.long f - .` in data.
        let data = binary.sections.par_iter().filter(|section| {
            let is_data =
                section.is_loaded() && !section.is_code() && section.header.sh_type == elf::SHT_PROGBITS;
            is_data && !section.name.starts_with(b".eh_frame")
        });
        data.for_each(|section| {
            let first = section.header.sh_addr.next_multiple_of(4);
            let words = section.data.get((first - section.header.sh_addr) as usize..).unwrap_or_default();
            for (&word, site) in words.as_chunks().0.iter().zip((first..).step_by(4)) {
                unexplained.insert(u64::wrapping_add_signed(site, i32::from_le_bytes(word).into()));
            }
        });
        // A `lea` in bytes that may have been decoded out of step.
        for region in
            self.regions.iter().filter(|region| region.pin.is_some_and(|pin| pin != Pin::LinkerStubs))
        {
            let bytes = binary.bytes_in(region.range.clone()).unwrap_or_default();
            for (&word, site) in bytes.array_windows().zip(region.range.clone()) {
                let target = site.wrapping_add_signed(i32::from_le_bytes(word).into());
                unexplained.insert(target);
                unexplained.insert(target.wrapping_add(4));
            }
        }
        let is_free = |&address: &u64| {
            relocated.contains(address)
                && ![&unexplained, &self.targets.computed, &self.targets.guessed]
                    .iter()
                    .any(|set| set.contains(address))
                && !binary.symbols_at(address).iter().any(|symbol| symbol.is_exported)
                && self.follows_plain_code(address)
        };
        entries.filter(is_free).collect()
    }

    /// Sanitizers keep a type hash just before a function, and read it through the pointer.
    fn follows_plain_code(&self, address: u64) -> bool {
        let index = self.regions.partition_point(|region| region.range.start < address);
        let before = self.regions[..index].last();
        self.regions.get(index).is_some_and(|region| region.range.start == address && region.fde.is_some())
            && before.is_some_and(|region| region.fde.is_some() && region.padded_end == address)
    }
}
