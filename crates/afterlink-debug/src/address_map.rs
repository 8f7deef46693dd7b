//! Translates original addresses to the addresses of their copies.

use std::ops::Range;
use std::sync::Arc;

use afterlink_elf::InputAddress;
use afterlink_elf::instruction_map::{MappedRange, StaleRegisters};

/// New code that stands for some original code. It is a [`MappedRange`], or part of one, in gimli's plain numbers.
#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub new: Range<u64>,
    pub old: Range<u64>,
    /// The index of its range, which rises with the new address.
    pub index: u32,
    /// Whether arriving at the start of `new` is the original's arriving at the start of `old`.
    pub begins: bool,
    /// Whether it is really code of a function that is called at `old`.
    pub is_callee: bool,
    /// The registers that do not have the original's values in `new`.
    pub stale: Option<Arc<StaleRegisters>>,
}

impl Mapping {
    /// `range` as part of the function whose frame it runs in.
    pub fn in_frame(index: usize, range: &MappedRange) -> Self {
        let is_callee = range.inlined_at.is_some();
        let own = Self::of(index, range);
        let stale = if is_callee { &range.stale_in_caller } else { &range.stale }.clone();
        Self { old: plain(range.frame()), begins: own.begins && !is_callee, is_callee, stale, ..own }
    }

    /// `range` as part of the function that it was copied from.
    pub fn of(index: usize, range: &MappedRange) -> Self {
        let (new, old) = (range.start.0..range.end().0, plain(range.original()));
        Self {
            new,
            old,
            index: index as u32,
            begins: !range.is_synthetic,
            is_callee: false,
            stale: range.stale.clone(),
        }
    }

    /// The new address for `old`. Within an instruction, the distance from the end counts: compilers end the
    /// life of a register one byte before a call's end, which is where debuggers look at a calling frame.
    pub fn place(&self, old: u64) -> u64 {
        if old <= self.old.start {
            return self.new.start;
        }
        self.new
            .end
            .saturating_sub(self.old.end.saturating_sub(old))
            .max(self.new.start + 1)
            .min(self.new.end)
    }

    fn clipped(&self, range: &Range<u64>) -> Self {
        let old = self.old.start.max(range.start)..self.old.end.min(range.end);
        Self { new: self.place(old.start)..self.place(old.end), old, ..self.clone() }
    }
}

/// Mappings by rising original address. Duplicated code makes them overlap.
#[derive(Default)]
pub(crate) struct AddressMap {
    list: Vec<Mapping>,
    /// For each mapping, the highest original end up to and including its own.
    reach: Vec<u64>,
    /// Whether a register is stale in any of them.
    pub has_stale: bool,
}

impl AddressMap {
    pub fn new(mut list: Vec<Mapping>) -> Self {
        list.sort_unstable_by_key(|mapping| (mapping.old.start, mapping.index));
        let mut highest = 0;
        let reach = list.iter().map(|mapping| {
            highest = mapping.old.end.max(highest);
            highest
        });
        Self { reach: reach.collect(), has_stale: list.iter().any(|it| it.stale.is_some()), list }
    }

    pub fn all(&self) -> &[Mapping] {
        &self.list
    }

    /// The mappings of `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Mapping> {
        let first = self.reach.partition_point(|&end| end <= range.start);
        let (start, end) = (range.start, range.end);
        let candidates = self.list[first..].iter().take_while(move |it| it.old.start < end && start < end);
        candidates.filter(move |it| it.old.end > start).map(move |it| it.clipped(&range))
    }

    /// The mappings of all `ranges`.
    pub fn of(&self, ranges: &[Range<u64>]) -> Vec<Mapping> {
        joined(ranges.iter().cloned()).into_iter().flat_map(|range| self.within(range)).collect()
    }

    /// Where the copies arrive when the original arrives at `address`.
    pub fn arrivals(&self, address: u64) -> impl Iterator<Item = Mapping> {
        self.within(address..address.saturating_add(1)).filter(|mapping| mapping.begins)
    }
}

fn plain(range: Range<InputAddress>) -> Range<u64> {
    range.start.0..range.end.0
}

/// The fewest ranges, in rising order, that cover the same addresses.
pub(crate) fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = last.end.max(if touches { next.end } else { 0 });
        touches
    });
    ranges
}

/// The new addresses that `mappings` cover.
pub(crate) fn cover(mappings: &[Mapping]) -> Vec<Range<u64>> {
    joined(mappings.iter().map(|mapping| mapping.new.clone()))
}

/// The one of the rising `ranges` that holds `address`.
pub(crate) fn holding(ranges: &[Range<u64>], address: u64) -> Option<usize> {
    let index = ranges.partition_point(|range| range.end <= address);
    ranges.get(index)?.contains(&address).then_some(index)
}
