//! What the runtime knows of x86-64. A thread's `gs` base selects its shard.

mod hooks;
pub mod kernel;
mod shard;
mod state;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

pub use state::Process;

/// Sets `flag`, and returns what it was.
pub fn test_and_set(flag: &AtomicBool) -> bool {
    flag.swap(true, Relaxed)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
