//! The address of everything that new code refers to.

use std::ops::Range;

use afterlink_profile::live::Layout;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::Link;
use crate::assemble::{Assembled, CopiedEntry};
use crate::draft::{PieceId, Target};
use crate::runtime::Linked;

/// One fragment of one copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FragmentId {
    pub copy: u32,
    pub fragment: u32,
}

/// Where one copy's parts are.
struct Placed {
    fragments: SmallVec<[u64; 3]>,
    tables: Vec<u64>,
    first_counter: u32,
}

pub(super) struct Addresses<'a> {
    /// All fragments.
    pub code: Range<u64>,
    /// The new address of each function whose pointers are redirected, by its old one.
    pub pointers: FxHashMap<u64, u64>,
    copies: &'a [Assembled],
    placed: Vec<Placed>,
    /// By original address: where original code and where copies enter.
    entries: FxHashMap<u64, (u64, u64)>,
    counters: u64,
    enter_hook: u64,
    record_hook: u64,
}

impl<'a> Addresses<'a> {
    /// Calls keep going to the `unavoidable` entries of the original.
    pub fn place_code(link: &Link<'a>, start: u64, unavoidable: &FxHashSet<u64>) -> Self {
        let mut counters = 0;
        let placed = link.copies.iter().map(|copy| {
            counters += copy.counters;
            Placed {
                fragments: smallvec![0; copy.fragments.len()],
                tables: Vec::new(),
                first_counter: counters - copy.counters,
            }
        });
        let mut placed: Vec<Placed> = placed.collect();
        let mut end = start;
        for &id in link.order {
            end += link.fragment(id).alignment.padding(end);
            placed[id.copy as usize].fragments[id.fragment as usize] = end;
            end += link.fragment(id).bytes.len() as u64;
        }
        let (copies, entries) = (link.copies, FxHashMap::default());
        let mut addresses = Self {
            code: start..end,
            pointers: FxHashMap::default(),
            copies,
            placed,
            entries,
            counters: 0,
            enter_hook: 0,
            record_hook: 0,
        };
        let entries = copies
            .iter()
            .zip(0..)
            .flat_map(|(copy, index)| copy.entries.iter().map(move |entry| (index, entry)));
        let entries = entries.filter(|(_, entry)| {
            !link.program.may_be_detoured(entry.address) && !unavoidable.contains(&entry.address)
        });
        let entries = entries.map(|(copy, &CopiedEntry { address, from_original, from_copy })| {
            (address, (addresses.of_piece(copy, from_original), addresses.of_piece(copy, from_copy)))
        });
        addresses.entries = entries.collect();
        addresses.pointers =
            link.redirected.iter().filter_map(|&old| Some((old, addresses.diverted(old)?))).collect();
        addresses
    }

    /// Returns the addresses that the private tables take.
    pub fn place_tables(&mut self, start: u64) -> Range<u64> {
        let mut end = start;
        for (copy, placed) in self.copies.iter().zip(&mut self.placed) {
            for table in &copy.tables {
                placed.tables.push(end);
                end += table.size().next_multiple_of(8);
            }
        }
        start..end
    }

    pub fn place_runtime(&mut self, counters: u64, runtime: &Linked) {
        (self.counters, self.enter_hook, self.record_hook) = (counters, runtime.enter, runtime.record);
    }

    pub fn of_fragment(&self, id: FragmentId) -> u64 {
        self.placed[id.copy as usize].fragments[id.fragment as usize]
    }

    pub fn of_piece(&self, copy: u32, piece: PieceId) -> u64 {
        let place = self.copies[copy as usize].places[piece as usize];
        self.of_fragment(FragmentId { copy, fragment: place.fragment }) + u64::from(place.offset)
    }

    /// Where original code should go instead of the entry at `address`.
    pub fn diverted(&self, address: u64) -> Option<u64> {
        self.entries.get(&address).map(|&(from_original, _)| from_original)
    }

    /// The address of `target`, as the copy with index `copy` means it.
    pub fn resolve(&self, copy: u32, target: Target) -> u64 {
        let placed = &self.placed[copy as usize];
        match target {
            Target::Piece(piece) => self.of_piece(copy, piece),
            Target::Entry(address) => self.entries.get(&address).map_or(address, |&(_, from_copy)| from_copy),
            Target::Pointer(address) => self.pointers.get(&address).copied().unwrap_or(address),
            Target::Original(address) => address,
            Target::Table(table) => placed.tables[table as usize],
            Target::Counter(counter) => {
                self.counters + Layout::counter_offset(placed.first_counter + counter)
            }
            Target::EnterHook => self.enter_hook,
            Target::RecordHook => self.record_hook,
        }
    }
}
