//! A priority queue for entries of which most go out of date before their turn.
//!
//! Only the highest entries are kept in a heap, which so stays in the cache. The rest wait unsorted and
//! are weeded in bulk.

use std::collections::BinaryHeap;

/// A refill moves one in this many of the waiting entries into the heap.
const REFILL_SHARE: usize = 8;
const LEAST_REFILL: usize = 24;

pub(super) struct Queue<T> {
    heap: BinaryHeap<T>,
    waiting: Vec<T>,
    /// Entries below this wait. Before the first refill all do.
    threshold: Option<T>,
}

impl<T: Copy + Ord> Queue<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Queue { heap: BinaryHeap::new(), waiting: Vec::with_capacity(capacity), threshold: None }
    }

    #[inline]
    pub(super) fn push(&mut self, entry: T) {
        if self.threshold.is_some_and(|threshold| entry >= threshold) {
            self.heap.push(entry);
        } else {
            self.waiting.push(entry);
        }
    }

    /// The highest entry that is still current. Higher ones are dropped.
    #[inline]
    pub(super) fn peek(&mut self, is_current: impl Fn(&T) -> bool) -> Option<T> {
        while let Some(entry) = self.heap.peek() {
            if is_current(entry) {
                return Some(*entry);
            }
            self.heap.pop();
        }
        self.waiting.retain(is_current);
        if self.waiting.is_empty() {
            return None;
        }
        let staying = self.waiting.len().saturating_sub(LEAST_REFILL.max(self.waiting.len() / REFILL_SHARE));
        self.threshold = Some(*self.waiting.select_nth_unstable(staying).1);
        self.heap.extend(self.waiting.drain(staying..));
        self.heap.peek().copied()
    }

    /// Removes the entry that `peek` has just returned.
    pub(super) fn remove_peeked(&mut self) {
        self.heap.pop();
    }
}
