//! Finds the functions whose address may change.
//!
//! A function must have one address in the whole program, or two pointers to it would compare unequal. So
//! its address changes only if every pointer to it comes from a relocation that can be rewritten.
//!
//! Nor may the program compute with the address. Any pointer in data could be the start of a range, but C++
//! and Rust do nothing with a slot of a virtual table except call through it.

use afterlink_arch::{Control, instructions_at};
use object::elf;
use rayon::prelude::*;

use super::{PinReason, Program};
use afterlink_elf::AddressSet;
use afterlink_elf::file::Stored;

/// Past this, a word is not taken for a size or an offset within an object.
const MAX_OBJECT_SIZE: u64 = 1 << 20;

impl Program<'_> {
    /// Those of `entries` that virtual tables point to and that nothing else can make a pointer to.
    pub fn redirectable(&self, entries: impl Iterator<Item = u64>) -> Vec<u64> {
        let binary = self.binary;
        if binary.fixed_address || self.uses_got_offsets || self.writes_code() {
            return Vec::new();
        }
        let [relocated, unexplained] = [(); 2].map(|()| AddressSet::new(self.code.span.clone()));
        let mut next_slot = None;
        for relocation in &binary.relocations {
            let site = relocation.site;
            let names_code = match relocation.value {
                Stored::Address(target) => self.code.contains(target),
                other => matches!(other, Stored::Symbol { .. }),
            };
            let is_slot = names_code && (next_slot == Some(site) || self.starts_virtual_table(site));
            next_slot = is_slot.then(|| site.wrapping_add(8));
            match relocation.value {
                Stored::Address(target) if is_slot => relocated.insert(target),
                Stored::Address(target) | Stored::Resolved(target) | Stored::Symbol { own: target, .. } => {
                    unexplained.insert(target)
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
            self.regions.iter().filter(|region| region.pin.is_some_and(|pin| pin != PinReason::LinkerStubs))
        {
            let bytes = binary.bytes_in(region.range.clone()).unwrap_or_default();
            for (&word, site) in bytes.array_windows().zip(region.range.clone()) {
                let target = site.wrapping_add_signed(i32::from_le_bytes(word).into());
                unexplained.insert(target);
                unexplained.insert(target.wrapping_add(4));
            }
        }
        let sections = binary.code_sections().into_par_iter();
        let mut pages: Vec<_> =
            sections.flat_map_iter(|it| self.arch.named_pages(it.data, it.header.sh_addr)).collect();
        pages.sort_unstable_by_key(|page| page.start);
        let is_in_named_page = |address| {
            pages.get(pages.partition_point(|it| it.end <= address)).is_some_and(|it| it.start <= address)
        };
        let is_free = |&address: &u64| {
            relocated.contains(address)
                && ![&unexplained, &self.targets.computed, &self.targets.guessed]
                    .iter()
                    .any(|set| set.contains(address))
                && !binary.symbols_at(address).iter().any(|symbol| symbol.is_exported)
                && !is_in_named_page(address)
                && self.stands_alone(address)
                && !self.only_jumps(address)
        };
        entries.filter(is_free).collect()
    }

    /// The copy of an entry that only jumps on may be empty, and so have no address of its own.
    fn only_jumps(&self, address: u64) -> bool {
        let mut body = instructions_at(self.binary, address);
        let first = body.find(|it| !it.is_nop() && !it.is_landing_marker());
        first.is_some_and(|it| matches!(it.control(), Control::Jump(_)))
    }

    /// Whether the two words before `site` are the header of a virtual table.
    fn starts_virtual_table(&self, site: u64) -> bool {
        let (binary, first, second) = (self.binary, site.wrapping_sub(16), site.wrapping_sub(8));
        let plain =
            |word: u64| binary.word(word).filter(|_| binary.relocations_in(word..word + 8).is_empty());
        let in_got = binary.section(".got").is_some_and(|got| got.range().contains(&site));
        let Some(first) =
            plain(first).filter(|_| !in_got && binary.is_read_only(first..site.saturating_add(8)))
        else {
            return false;
        };
        // C++ has the distance to the top of the object, then the type's description if there is one.
        let is_distance = first.wrapping_neg() < MAX_OBJECT_SIZE && first % 8 == 0;
        match plain(second) {
            None => is_distance && binary.constant_pointer(second).is_none_or(|it| !self.code.touches(it)),
            Some(0) => is_distance,
            // Rust has the size and the alignment.
            Some(alignment) => {
                alignment.is_power_of_two() && first < MAX_OBJECT_SIZE && first % alignment == 0
            }
        }
    }

    /// Sanitizers keep a type hash just before a function, and read it through the pointer. And of two addresses
    /// that are taken with one function between them, the second may be meant as the end of the first.
    fn stands_alone(&self, address: u64) -> bool {
        let index = self.regions.partition_point(|region| region.range.start < address);
        let (Some(before), Some(own)) = (self.regions[..index].last(), self.regions.get(index)) else {
            return false;
        };
        let is_taken = |address| self.targets.taken.contains(address);
        own.range.start == address
            && own.fde.is_some()
            && before.fde.is_some()
            && before.padded_end == address
            && !is_taken(own.range.end)
            && !(before.range.end == address && is_taken(before.range.start))
    }
}
