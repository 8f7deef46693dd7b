//! The code injected into an instrumented file. `src/runtime.rs` says how it is called.
//!
//! It may run before libc has started, in a signal handler, or in several threads at once. So it
//! makes its own system calls, and never waits for another thread: racing threads each do the
//! whole job, with the same result. Nothing relocates it, so it can have no static variables, no
//! pointers in constants, no panics and no calls to `memcpy`; `build.rs` checks that.

#![no_std]
#![no_main]
#![no_builtins]
#![warn(clippy::undocumented_unsafe_blocks)]

mod abi;
mod access;
mod environment;
mod errno;
mod file;
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod processor;
mod state;
mod sys;

use core::sync::atomic::Ordering::{Acquire, Release};

use abi::Parameters;

/// Multiplying by this spreads the keys of indirect branches over the high bits.
const WIDE_HASH_FACTOR: u64 = 0x61c8_8646_80b5_83eb;

/// Maps the live file, unless that has been tried.
fn open_once(parameters: &Parameters) {
    let state = parameters.state();
    if !state.opened.load(Acquire) {
        file::map_or_warn(parameters);
        state.opened.store(true, Release);
    }
}
