//! What the runtime knows of x86-64. A thread's `gs` base selects its shard.

mod hooks;
pub mod kernel;
mod shard;

pub use shard::admit_thread;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
