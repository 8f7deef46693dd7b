//! Recovers the path that a thread is about to take, by interpreting forward from a sample.
//!
//! The interpreter starts from the sample's registers and reads the process's memory as it goes. It writes
//! only to a private copy, so a mistake costs profile quality and nothing else. What it cannot compute
//! becomes unknown, and the trace ends when an unknown value decides where to go, or at a system call.

mod memory;
mod x86_64;

use std::time::Instant;

pub use self::memory::may_read;
pub use self::x86_64::{SAMPLED_REGISTERS, Tracer};

/// Whether there is an interpreter for the processor that this runs on.
pub const IS_AVAILABLE: bool = cfg!(target_arch = "x86_64");

/// When a trace must end. Code that runs seldom comes in stretches, so time is best spent where some has just been found.
#[derive(Clone, Copy)]
pub struct Deadlines {
    /// For a trace that has long met only what earlier ones did.
    pub familiar: Instant,
    pub last: Instant,
}
