//! The runtime's private memory, which starts as zeros.

use core::sync::atomic::{AtomicBool, AtomicU8};

use crate::abi::{FIXED_STATE_PAGES, Parameters};
use crate::processor::Process;
use crate::processor::kernel::PAGE_SIZE;
use crate::sys::{self, PATH_MAX};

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
}

const _: () = assert!(size_of::<State>() as u64 <= FIXED_STATE_PAGES * PAGE_SIZE);

impl Parameters {
    /// The run-time address of a place.
    pub fn address(&self, place: u64) -> u64 {
        (&raw const *self as u64).wrapping_add(place)
    }

    pub fn state(&self) -> &State {
        // SAFETY: the rewriter reserves zeroed, page-aligned memory there, and all fields are atomic.
        unsafe { &*(self.address(self.state) as *const State) }
    }
}

/// Depends on the thread alone, so that all instrumented files of a process agree.
///
/// Other threads avoid the main thread's shard. A new thread may inherit its creator's shard, and often a dead
/// thread's pointer; were that pointer known there, all its heirs would stay in that shard.
pub fn shard_index(shards: u64) -> Option<u64> {
    let (process, thread) = (sys::process_id().ok()?, sys::thread_id().ok()?);
    let distance = if thread == process { 0 } else { 1 + thread.checked_rem(shards - 1)? };
    (process + distance).checked_rem(shards)
}
