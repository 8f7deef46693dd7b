//! Pointing a thread's `gs` base at its shard.

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::kernel::{Call, PAGE_SIZE, call};
use super::state::{Process, Shard, THREAD_SET_BITS, mode};
use crate::abi::Parameters;
use crate::errno::Errno;
use crate::state::shard_index;
use crate::sys::{self, call_reading};

const ARCH_SET_GS: u64 = 0x1001;
const ARCH_GET_FS: u64 = 0x1003;
const ARCH_GET_GS: u64 = 0x1004;

/// Multiplying by this spreads evenly spaced thread pointers over the high bits.
pub const HASH_FACTOR: u32 = 0x61c8_8647;

/// The slow path of `enter`.
pub extern "C" fn enter_slowly(parameters: &Parameters) {
    crate::open_once(parameters);
    admit_thread(parameters);
}

/// Gives the calling thread its shard, and lets its later entries take the fast path.
fn admit_thread(parameters: &Parameters) {
    let process = &parameters.state().process;
    if process.mode.load(Relaxed) != mode::CHECK_THREAD {
        // Should this fail, forked children count in their parent's shard.
        sys::wipe_on_fork(&raw const *process as u64, (1 + parameters.shards) * PAGE_SIZE);
    }
    let Some(shard) = select_shard(parameters) else {
        return process.mode.store(mode::IDLE, Release);
    };
    match segment_base(ARCH_GET_FS) {
        Ok(0) => wait_for_thread_pointer(process),
        Ok(_) => {
            remember_thread(shard);
            process.mode.store(mode::CHECK_THREAD, Release);
        }
        Err(_) => process.mode.store(mode::IDLE, Release),
    }
}

/// Sets `gs`, unless it belongs to the program.
fn select_shard(parameters: &Parameters) -> Option<&Shard> {
    if parameters.shards <= 1 {
        return None;
    }
    let base = segment_base(ARCH_GET_GS).ok()?;
    if !base.is_multiple_of(PAGE_SIZE) || base / PAGE_SIZE >= parameters.shards {
        return None;
    }
    let index = shard_index(parameters.shards)?;
    let shard = parameters.shard(index)?;
    shard.table.store(index * parameters.table_size, Relaxed);
    set_gs_base(index * PAGE_SIZE).ok()?;
    Some(shard)
}

/// Backs off by an eighth each time: libc's start-up is noticed soon, and a program that never
/// sets `fs` makes a logarithmic number of system calls.
fn wait_for_thread_pointer(process: &Process) {
    let previous = process.full_patience.load(Relaxed);
    let patience = previous.saturating_add(previous / 8 + 1);
    process.full_patience.store(patience, Relaxed);
    process.patience.store(patience, Relaxed);
}

fn remember_thread(shard: &Shard) {
    let thread: u64;
    // SAFETY: the `fs` base is set, and the ABI has it point at the thread's control block.
    unsafe { asm!("mov {}, fs:[0]", out(reg) thread, options(nostack, readonly, preserves_flags)) };
    let hash = (thread as u32).wrapping_mul(HASH_FACTOR) >> (32 - THREAD_SET_BITS);
    let [newer, older] = &shard.threads[hash as usize];
    let displaced = newer.swap(thread, Relaxed);
    if displaced != thread {
        older.store(displaced, Relaxed);
    }
}

fn segment_base(request: u64) -> Result<u64, Errno> {
    let mut base = 0u64;
    // SAFETY: the kernel writes one word, to `base`.
    unsafe { call(Call::ArchPrctl, [request, &raw mut base as u64]) }.map(|_| base)
}

fn set_gs_base(base: u64) -> Result<(), Errno> {
    call_reading(Call::ArchPrctl, [ARCH_SET_GS, base]).map(drop)
}
