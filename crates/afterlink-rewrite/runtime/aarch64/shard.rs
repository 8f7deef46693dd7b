//! Giving a thread pointer its shard.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use super::kernel::PAGE_SIZE;
use crate::abi::Parameters;
use crate::state::shard_index;
use crate::sys;

/// The bits in the hash of a thread pointer. Two threads with one hash share a shard.
pub const HASH_BITS: u32 = 15;
/// Set in the entry of each thread that has been admitted. The bits below are its shard.
pub const ADMITTED_BIT: u32 = 7;

/// Zero again in the child of a fork. It has a page of any size to itself.
#[repr(C, align(65536))]
pub struct Process {
    /// By the hash of the thread pointer.
    pub threads: [AtomicU8; 1 << HASH_BITS],
}

/// Gives the calling thread, whose pointer has this `hash`, its shard.
fn admit_thread(parameters: &Parameters, hash: usize) {
    let process = &parameters.state().process;
    // Should this fail, forked children count in their parent's shard.
    sys::wipe_on_fork(&raw const *process as u64, PAGE_SIZE);
    if let Some(entry) = process.threads.get(hash) {
        entry.store(1 << ADMITTED_BIT | shard_index(parameters.shards).unwrap_or(0) as u8, Relaxed);
    }
}

/// The slow path of `enter`.
pub extern "C" fn enter_slowly(parameters: &Parameters, hash: usize) {
    crate::open_once(parameters);
    admit_thread(parameters, hash);
}
