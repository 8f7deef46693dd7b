//! The runtime as compiled for x86-64.
//!
//! A thread's offset is its `gs` base, so instrumented code counts with `inc qword ptr gs:[rip + counter]`. The
//! hooks are called from below the red zone, at any stack alignment. The caller of `record` pushes the target, then
//! the site, and pops both afterwards.

#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

pub const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/x86_64/runtime.bin"));
include!(concat!(env!("OUT_DIR"), "/x86_64/entry_points.rs"));
