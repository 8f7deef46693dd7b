//! What the runtime knows of AArch64. No register is free to select a shard, so a table does, by thread pointer.

mod hooks;
pub mod kernel;
mod shard;

use core::arch::asm;
use core::sync::atomic::AtomicBool;

pub use shard::Process;

/// Sets `flag`, and returns what it was. `swap` would call a routine that has a static variable.
pub fn test_and_set(flag: &AtomicBool) -> bool {
    let previous: u32;
    // SAFETY: the loop is an atomic exchange of that one byte.
    unsafe {
        asm!(
            "2: ldxrb {previous:w}, [{flag}]",
            "stxrb {failed:w}, {one:w}, [{flag}]",
            "cbnz {failed:w}, 2b",
            flag = in(reg) flag.as_ptr(), one = in(reg) 1u32, previous = out(reg) previous, failed = out(reg) _,
            options(nostack, preserves_flags),
        );
    }
    previous != 0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { asm!("udf #0", options(noreturn)) }
}
