//! The runtime's private memory, which starts as zeros.

use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU64};

use crate::abi::{FIXED_STATE_PAGES, Parameters};
use crate::processor::kernel::{PAGE_SIZE, PageAlignment};
use crate::sys::PATH_MAX;

/// What `enter` does. Zero means that the thread pointer may be null: it takes the slow path now and then.
pub mod mode {
    /// Look the thread up in its shard.
    pub const CHECK_THREAD: u8 = 1;
    /// Nothing: threads cannot be given shards.
    pub const IDLE: u8 = 2;
}

pub const THREAD_SET_BITS: u32 = 7;

#[repr(C)]
pub struct State {
    /// The value of the environment variable, kept here because the stack may be small.
    pub path: [AtomicU8; PATH_MAX],
    /// The directory of the live file, kept here for the same reason.
    pub directory: [AtomicU8; PATH_MAX],
    /// Whether the attempt to map the file is over.
    pub opened: AtomicBool,
    pub warned: AtomicBool,
    /// From here on, memory is zero again in the child of a fork.
    pub process: Process,
    shards: [Shard; 0],
}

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
    pub const FIRST_SHARD: usize = offset_of!(State, shards);
}

impl Parameters {
    /// The run-time address of a place.
    pub fn address(&self, place: u64) -> u64 {
        (&raw const *self as u64).wrapping_add(place)
    }

    pub fn state(&self) -> &State {
        // SAFETY: the rewriter reserves zeroed, page-aligned memory there, and all fields are atomic.
        unsafe { &*(self.address(self.state) as *const State) }
    }

    pub fn shard(&self, index: u64) -> Option<&Shard> {
        let address = self.address(self.state) + State::FIRST_SHARD as u64 + index * PAGE_SIZE;
        // SAFETY: as in `state`, which is followed by a page for each shard.
        (index < self.shards).then(|| unsafe { &*(address as *const Shard) })
    }
}
