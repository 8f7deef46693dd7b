//! A set of addresses that many threads can fill at once.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One bit for each address of a range. Addresses outside the range are never members.
pub struct AddressSet {
    range: Range<u64>,
    words: Box<[AtomicU64]>,
}

impl AddressSet {
    /// An empty set that can hold the addresses of `range`.
    pub fn new(range: Range<u64>) -> Self {
        let words =
            Box::<[AtomicU64]>::new_zeroed_slice(range.end.saturating_sub(range.start).div_ceil(64) as usize);
        // SAFETY: all zeros is a valid `AtomicU64`. Zeroed allocation leaves unused pages untouched.
        Self { range, words: unsafe { words.assume_init() } }
    }

    #[inline]
    fn locate(&self, address: u64) -> Option<(&AtomicU64, u64)> {
        self.range.contains(&address).then(|| {
            let index = address - self.range.start;
            (&self.words[(index / 64) as usize], 1 << (index % 64))
        })
    }

    /// Adds `address`, unless it lies outside the set's range.
    #[inline]
    pub fn insert(&self, address: u64) {
        // To read first would map the page of zeros, and the kernel would then interrupt all threads to replace it.
        if let Some((word, bit)) = self.locate(address) {
            word.fetch_or(bit, Relaxed);
        }
    }

    /// Whether `address` is a member.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.locate(address).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0)
    }

    /// The lowest member within `range`.
    pub fn first_in(&self, range: Range<u64>) -> Option<u64> {
        let end = range.end.min(self.range.end).checked_sub(self.range.start)?;
        let mut index = range.start.saturating_sub(self.range.start);
        while index < end {
            let rest = self.words[(index / 64) as usize].load(Relaxed) >> (index % 64);
            if rest != 0 {
                index += u64::from(rest.trailing_zeros());
                return (index < end).then_some(self.range.start + index);
            }
            index = (index / 64 + 1) * 64;
        }
        None
    }

    /// The members within `range`, in rising order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = u64> + '_ {
        let end = range.end;
        std::iter::successors(self.first_in(range), move |&last| self.first_in(last + 1..end))
    }
}

impl fmt::Debug for AddressSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("AddressSet").field("range", &self.range).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_agree_with_a_plain_filter() {
        let members = [100, 101, 163, 164, 228, 400, 499];
        let set = AddressSet::new(100..500);
        members.iter().chain(&[99, 500]).for_each(|&address| set.insert(address));
        for start in (0..600).step_by(7) {
            for end in (0..600).step_by(11) {
                let expected: Vec<u64> = members.into_iter().filter(|m| (start..end).contains(m)).collect();
                assert_eq!(set.within(start..end).collect::<Vec<_>>(), expected);
            }
        }
    }
}
