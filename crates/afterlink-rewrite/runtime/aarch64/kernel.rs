//! The numbers, layouts and calling convention of Linux on AArch64.

use core::arch::asm;

use crate::errno::Errno;

/// The largest that a kernel may use.
pub const PAGE_SIZE: u64 = 65536;

#[derive(Clone, Copy)]
pub enum Call {
    Flock = 32,
    Ftruncate = 46,
    Fallocate = 47,
    Fchmod = 52,
    Openat = 56,
    Close = 57,
    Writev = 66,
    Pread = 67,
    Pwrite = 68,
    Fstatat = 79,
    Fstat = 80,
    Nanosleep = 101,
    Sigprocmask = 135,
    Sigtimedwait = 137,
    Getpid = 172,
    Geteuid = 175,
    Gettid = 178,
    Munmap = 215,
    Mmap = 222,
    Madvise = 233,
}

/// The kernel's `struct stat`.
#[repr(transparent)]
pub struct Stat([u64; 16]);

impl Stat {
    pub fn links(&self) -> u64 {
        self.0[2] >> 32
    }

    pub fn mode_and_owner(&self) -> (u32, u32) {
        (self.0[2] as u32, self.0[3] as u32)
    }

    pub fn size(&self) -> u64 {
        self.0[6]
    }

    pub fn sectors(&self) -> u64 {
        self.0[8]
    }
}

/// # Safety
///
/// Whatever memory the call writes or unmaps must be the caller's to change.
#[inline(always)]
pub unsafe fn call<const N: usize>(number: Call, arguments: [u64; N]) -> Result<u64, Errno> {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let result: i64;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number as u64,
            inlateout("x0") argument(0) => result,
            in("x1") argument(1), in("x2") argument(2), in("x3") argument(3),
            in("x4") argument(4), in("x5") argument(5),
            options(nostack),
        );
    }
    if result < 0 { Err(Errno(result.unsigned_abs())) } else { Ok(result as u64) }
}
