//! The part of the runtime's private memory by which `enter` knows a thread.

use core::sync::atomic::{AtomicI64, AtomicU8, AtomicU64};

use super::kernel::{PAGE_SIZE, PageAlignment};
use crate::abi::{FIXED_STATE_PAGES, Parameters};
use crate::state::State;

/// What `enter` does. Zero means that the thread pointer may be null: it takes the slow path now and then.
pub mod mode {
    /// Look the thread up in its shard.
    pub const CHECK_THREAD: u8 = 1;
    /// Nothing: threads cannot be given shards.
    pub const IDLE: u8 = 2;
}

pub const THREAD_SET_BITS: u32 = 7;

const _: () = assert!(size_of::<State>() as u64 == FIXED_STATE_PAGES * PAGE_SIZE);
const _: () = assert!(size_of::<Shard>() as u64 == PAGE_SIZE);

#[repr(C)]
pub struct Process {
    _alignment: PageAlignment,
    pub mode: AtomicU8,
    /// While the thread pointer is null: how many more entries may pass before it is read again.
    pub patience: AtomicI64,
    /// What `patience` was last set to.
    pub full_patience: AtomicI64,
}

/// One page, so that the offset of a thread's counters selects it too.
#[repr(C)]
pub struct Shard {
    _alignment: PageAlignment,
    /// The distance from shard 0's table to this shard's.
    pub table: AtomicU64,
    /// The pointers of the threads that count here, by hash, the newer of each pair first. With room
    /// for one only, two threads that collide would evict each other at every entry.
    pub threads: [[AtomicU64; 2]; 1 << THREAD_SET_BITS],
}

impl State {
    /// The shards follow it.
    pub const FIRST_SHARD: usize = size_of::<State>();
}

impl Parameters {
    pub fn shard(&self, index: u64) -> Option<&Shard> {
        let address = self.address(self.state) + State::FIRST_SHARD as u64 + index * PAGE_SIZE;
        // SAFETY: as in `state`, which is followed by a page for each shard.
        (index < self.shards).then(|| unsafe { &*(address as *const Shard) })
    }
}
