//! Tables that name instructions by self-relative offsets (`.long label - .`): static keys, fix-ups for faults,
//! and the return addresses that a collector looks up. A copy would be missing from such a table.
//!
//! No relocation marks these words, and any number can read as one. So each rule asks for a pattern that chance
//! does not give.

use std::ops::Range;

use afterlink_arch::{Control, abi_of, instructions_at};
use object::elf;
use rayon::prelude::*;

use super::regions::{self, Region};
use super::{CodeRanges, PinReason};
use afterlink_elf::file::Section;
use afterlink_elf::{AddressSet, Binary};

/// About one address of code in forty follows a call, so this many in a row are no accident.
const MIN_RETURN_ADDRESSES: usize = 6;
/// The most bytes from one word of such a table to the next.
const MAX_RECORD_SIZE: u64 = 256;
/// How many words decide whether a whole section is a table.
const SAMPLE: usize = 64;
/// The sections where compilers put data of all kinds.
const GENERAL_DATA: [&str; 6] = [".rodata", ".data", ".lrodata", ".ldata", ".tdata", ".sdata"];
/// Sections whose formats are known, and are read elsewhere or hold no offsets to code.
const KNOWN_FORMATS: [&str; 5] = [".eh_frame", ".gcc_except_table", ".sframe", ".got", ".interp"];

/// A word of data, and the code that it names if it is read as an offset from itself.
#[derive(Clone, Copy)]
struct Offset {
    site: u64,
    target: u64,
}

/// What the search reads.
pub(super) struct SiteTables<'a> {
    pub binary: &'a Binary<'a>,
    pub regions: &'a [Region],
    pub code: &'a CodeRanges,
    pub return_addresses: &'a AddressSet,
    /// The entries of jump tables, which land near real instructions.
    pub jump_table_words: &'a AddressSet,
    pub writes_code: bool,
}

/// What the tables name.
#[derive(Default)]
pub(super) struct Named {
    pub pinned: Vec<(Range<u64>, PinReason)>,
    /// Starts of functions. These offsets are function pointers in a shorter form.
    pub entries: Vec<u64>,
}

impl SiteTables<'_> {
    pub fn find(&self) -> Named {
        let is_one_of = |section: &Section, names: &[&str]| {
            names.iter().any(|name| section.name.starts_with(name.as_bytes()))
        };
        let mut named = Named::default();
        for section in &self.binary.sections {
            let is_data =
                section.is_loaded() && !section.is_code() && section.header.sh_type == elf::SHT_PROGBITS;
            if !is_data || is_one_of(section, &KNOWN_FORMATS) {
                continue;
            }
            let is_general = is_one_of(section, &GENERAL_DATA);
            let mut offsets = self.offsets_in(section);
            offsets.retain(|it| !(is_general && self.jump_table_words.contains(it.site)));
            let mut pin =
                |offset: &Offset, reason| named.pinned.push((offset.target..offset.target + 1, reason));
            for run in offsets.chunk_by(|a, b| self.are_return_addresses(a, b)) {
                if run.len() >= MIN_RETURN_ADDRESSES {
                    // The call is what must stay, and it may be its function's last instruction.
                    run.iter().for_each(|it| {
                        pin(&Offset { target: it.target - 1, ..*it }, PinReason::ManagedRuntime)
                    });
                }
            }
            if !is_general && self.name_instructions(&offsets) {
                for offset in &offsets {
                    match self.region_at(offset.target) {
                        Some(region) if region.range.start == offset.target => {
                            named.entries.push(offset.target)
                        }
                        _ => pin(offset, PinReason::ListedInstruction),
                    }
                }
            } else if self.writes_code {
                for [site, _] in
                    offsets.array_windows().filter(|[site, label]| self.is_static_key(site, label))
                {
                    pin(site, PinReason::ListedInstruction);
                }
            }
        }
        named
    }

    /// The words of `section` that land in code. A 64-bit offset is found by its low half.
    fn offsets_in(&self, section: &Section) -> Vec<Offset> {
        let first = section.header.sh_addr.next_multiple_of(4);
        let aligned = section.data.get((first - section.header.sh_addr) as usize..).unwrap_or_default();
        let words = aligned.as_chunks().0.par_iter().enumerate().with_min_len(1 << 16);
        let offsets = words.map(|(index, &word)| {
            let site = first + 4 * index as u64;
            Offset { site, target: site.wrapping_add_signed(i32::from_le_bytes(word).into()) }
        });
        offsets.filter(|it| self.code.contains(it.target)).collect()
    }

    fn are_return_addresses(&self, first: &Offset, second: &Offset) -> bool {
        // One number, repeated, names addresses as far apart as its copies.
        second.site - first.site <= MAX_RECORD_SIZE
            && second.target.wrapping_sub(first.target) != second.site - first.site
            && [first, second].iter().all(|it| self.return_addresses.contains(it.target))
    }

    /// Whether nearly all of `offsets` name instructions. By chance, one in four would.
    fn name_instructions(&self, offsets: &[Offset]) -> bool {
        // Pinned code may not decode as it runs, so it is evidence for neither side.
        let is_telling = |it: &&Offset| self.region_at(it.target).is_none_or(|region| region.pin.is_none());
        let sample: Vec<_> = offsets.iter().filter(is_telling).take(SAMPLE).collect();
        4 * sample.iter().filter(|it| self.starts_instruction(it.target)).count() >= 3 * sample.len()
    }

    /// Whether the two words name a place for a jump, and where that jump is to lead.
    fn is_static_key(&self, site: &Offset, label: &Offset) -> bool {
        let is_near = self.region_at(site.target).is_some_and(|region| region.range.contains(&label.target));
        let has_room = || {
            instructions_at(self.binary, site.target).next().is_some_and(|it| {
                it.is_nop() && it.size() as u64 == abi_of(self.binary).patch_size
                    || it.control() == Control::Jump(label.target)
            })
        };
        label.site - site.site <= 8
            && is_near
            && has_room()
            && [site, label].iter().all(|it| self.starts_instruction(it.target))
    }

    fn region_at(&self, address: u64) -> Option<&Region> {
        regions::containing(self.regions, address).map(|index| &self.regions[index])
    }

    fn starts_instruction(&self, address: u64) -> bool {
        self.region_at(address).is_some_and(|region| {
            let mut starts = instructions_at(self.binary, region.range.start).map(|it| it.address());
            region.pin.is_some() || starts.find(|&start| start >= address) == Some(address)
        })
    }
}
