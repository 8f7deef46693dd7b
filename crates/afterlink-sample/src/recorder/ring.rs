//! The buffer through which the kernel hands over records.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;

/// A power of two, whole pages of any size, and half of what a user may lock for each processor by default.
const SIZE: usize = 256 << 10;

/// A page of control fields, then the data.
pub struct Ring(MmapRaw);

impl Ring {
    pub fn map(event: &OwnedFd) -> io::Result<Self> {
        MmapOptions::new().len(page_size() + SIZE).map_raw(event.as_raw_fd()).map(Self)
    }

    /// Replaces the contents of `records` with all that has come since the last call.
    pub fn drain(&mut self, records: &mut Vec<u8>) {
        let control = self.0.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping starts with this structure, and the kernel too treats both fields as atomic.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (end, start) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let (offset, size) = (start as usize % SIZE, (end.wrapping_sub(start) as usize).min(SIZE));
        let before_wrap = size.min(SIZE - offset);
        records.clear();
        for (offset, size) in [(offset, before_wrap), (0, size - before_wrap)] {
            // SAFETY: this lies in the mapping, and the kernel leaves it alone until the tail has passed it.
            records.extend(unsafe {
                std::slice::from_raw_parts(self.0.as_ptr().add(page_size() + offset), size)
            });
        }
        tail.store(end, Ordering::Release);
    }
}
