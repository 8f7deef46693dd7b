//! The address of everything that new code refers to.

use std::ops::Range;

use afterlink_elf::{InputAddress, OutputAddress};
use afterlink_profile::live::Layout;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::Link;
use crate::emit::{CopiedEntry, CopyId, Emitted, FragmentId};
use crate::ids::{Id, IdVec};
use crate::ir::{BlockId, TableId, Target};
use crate::runtime::Linked;

/// Where one copy's parts are.
struct Placed {
    fragments: SmallVec<[OutputAddress; 3]>,
    tables: IdVec<TableId, OutputAddress>,
    first_counter: u32,
}

/// Where control enters the copy of an entry.
#[derive(Clone, Copy)]
struct Entrances {
    from_original: OutputAddress,
    from_copy: OutputAddress,
}

pub(super) struct Addresses<'a> {
    /// All fragments.
    pub code: Range<OutputAddress>,
    /// The new address of each function whose pointers are redirected.
    pub pointers: FxHashMap<InputAddress, OutputAddress>,
    copies: &'a IdVec<CopyId, Emitted>,
    placed: IdVec<CopyId, Placed>,
    entries: FxHashMap<InputAddress, Entrances>,
    /// The copy of each function.
    by_function: FxHashMap<InputAddress, CopyId>,
    counters: OutputAddress,
    enter_hook: OutputAddress,
    record_hook: OutputAddress,
    count_hook: OutputAddress,
}

impl<'a> Addresses<'a> {
    /// Calls keep going to the `unavoidable` entries of the original.
    pub fn place_code(link: &Link<'a>, start: OutputAddress, unavoidable: &FxHashSet<u64>) -> Self {
        let (copies, mut placed, mut first_counter) = (link.copies, IdVec::<CopyId, _>::default(), 0);
        for copy in copies.iter() {
            placed.push(Placed {
                fragments: smallvec![start; copy.fragments.len()],
                tables: IdVec::default(),
                first_counter,
            });
            first_counter += copy.counters;
        }
        let mut end = start;
        for &id in link.order {
            end = link.first_fit(link.fragment(id), end);
            placed[id.copy].fragments[id.fragment as usize] = end;
            end = end + link.fragment(id).bytes.len() as u32;
        }
        let (pointers, entries, counters, enter_hook, record_hook, count_hook) = Default::default();
        let by_function = copies.with_ids().map(|(id, copy)| (copy.address, id)).collect();
        let mut addresses = Self {
            code: start..end,
            pointers,
            copies,
            placed,
            entries,
            by_function,
            counters,
            enter_hook,
            record_hook,
            count_hook,
        };
        for (id, copy) in copies.with_ids() {
            for &CopiedEntry { address, from_original, from_copy } in &copy.entries {
                if !link.program.may_be_detoured(address.0) && !unavoidable.contains(&address.0) {
                    let [from_original, from_copy] =
                        [from_original, from_copy].map(|it| addresses.of_block(id, it));
                    addresses.entries.insert(address, Entrances { from_original, from_copy });
                }
            }
        }
        addresses.pointers =
            link.redirected.iter().filter_map(|&old| Some((old, addresses.diverted(old)?))).collect();
        addresses
    }

    /// Returns how many bytes the private tables take.
    pub fn place_tables(&mut self, start: OutputAddress) -> u64 {
        let mut size = 0;
        for (copy, placed) in self.copies.iter().zip(self.placed.iter_mut()) {
            for table in copy.tables.iter() {
                placed.tables.push(OutputAddress(start.0 + size));
                size += table.size().next_multiple_of(8);
            }
        }
        size
    }

    pub fn place_runtime(&mut self, runtime: &Linked) {
        [self.counters, self.enter_hook, self.record_hook, self.count_hook] =
            [runtime.counters, runtime.enter, runtime.record, runtime.count].map(OutputAddress);
    }

    pub fn of_fragment(&self, id: FragmentId) -> OutputAddress {
        self.placed[id.copy].fragments[id.fragment as usize]
    }

    pub fn of_block(&self, copy: CopyId, block: BlockId) -> OutputAddress {
        let place = self.copies[copy].places[block];
        self.of_fragment(FragmentId { copy, fragment: place.fragment }) + place.offset
    }

    /// Where original code should go instead of the entry at `address`.
    pub fn diverted(&self, address: InputAddress) -> Option<OutputAddress> {
        self.entries.get(&address).map(|entrances| entrances.from_original)
    }

    /// The address of `target`, as `copy` means it.
    pub fn resolve(&self, copy: CopyId, target: Target) -> OutputAddress {
        let placed = &self.placed[copy];
        match target {
            Target::Block(block) => self.of_block(copy, block),
            Target::Entry(address) => {
                self.entries.get(&address).map_or(address.in_output(), |it| it.from_copy)
            }
            Target::Resume(function, block) => self.of_block(self.by_function[&function], block),
            Target::Pointer(address) => self.pointers.get(&address).copied().unwrap_or(address.in_output()),
            Target::Original(address) => address.in_output(),
            Target::Table(table) => placed.tables[table],
            Target::Counter(counter) => OutputAddress(
                self.counters.0 + Layout::counter_offset(placed.first_counter + counter.index() as u32),
            ),
            Target::EnterHook => self.enter_hook,
            Target::RecordHook => self.record_hook,
            Target::CountHook => self.count_hook,
        }
    }
}
