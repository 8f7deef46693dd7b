//! Reading our environment variable without libc.

use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys::{self, File, PATH_MAX};

const PREFIX: &[u8] = b"AFTERLINK_PROFILE=";
const AT_SECURE: u64 = 23;

/// Copies the variable's value to `path`, which holds zeros, and tells whether there is one.
///
/// A value that is too long fills `path` without a terminator, and the kernel refuses that.
pub fn read_profile_path(path: &[AtomicU8; PATH_MAX]) -> bool {
    if !is_environment_trusted() {
        return false;
    }
    let Ok(file) = File::open(c"/proc/self/environ".as_ptr().cast(), sys::O_RDONLY, 0) else { return false };
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut position = 0;
    // How much of the current variable has been seen, unless it is some other one.
    let mut matched = Some(0);
    while let Ok(bytes @ [_, ..]) = file.read_at(&mut buffer, position) {
        position += bytes.len() as u64;
        for &byte in bytes {
            matched = match matched {
                Some(length) if byte == 0 && length >= PREFIX.len() => return length > PREFIX.len(),
                _ if byte == 0 => Some(0),
                Some(length) if length >= PREFIX.len() => {
                    if let Some(slot) = path.get(length - PREFIX.len()) {
                        slot.store(byte, Relaxed);
                    }
                    Some(length + 1)
                }
                Some(length) if PREFIX.get(length) == Some(&byte) => Some(length + 1),
                _ => None,
            };
        }
    }
    false
}

/// Whether the kernel says that this process has no more rights than the one that chose its environment. Set-id
/// bits, file capabilities and security modules all make it say otherwise.
fn is_environment_trusted() -> bool {
    let Ok(file) = File::open(c"/proc/self/auxv".as_ptr().cast(), sys::O_RDONLY, 0) else { return false };
    let mut buffer = [MaybeUninit::uninit(); 512];
    let mut position = 0;
    while let Ok(bytes @ [_, ..]) = file.read_at(&mut buffer, position) {
        position += bytes.len() as u64;
        for [key, value] in bytes.as_chunks::<8>().0.as_chunks::<2>().0 {
            if u64::from_ne_bytes(*key) == AT_SECURE {
                return u64::from_ne_bytes(*value) == 0;
            }
        }
    }
    false
}
