//! The numbers, layouts and calling convention of Linux on x86-64.

use core::arch::asm;

use crate::errno::Errno;

pub const PAGE_SIZE: u64 = 4096;

/// Aligns the structure that holds it to a page.
#[repr(align(4096))]
pub struct PageAlignment;

#[derive(Clone, Copy)]
pub enum Call {
    Close = 3,
    Fstat = 5,
    Mmap = 9,
    Munmap = 11,
    Sigprocmask = 14,
    Pread = 17,
    Pwrite = 18,
    Writev = 20,
    Madvise = 28,
    Nanosleep = 35,
    Getpid = 39,
    Flock = 73,
    Ftruncate = 77,
    Fchmod = 91,
    Geteuid = 107,
    Sigtimedwait = 128,
    ArchPrctl = 158,
    Gettid = 186,
    Openat = 257,
    Fstatat = 262,
    Fallocate = 285,
}

/// The kernel's `struct stat`.
#[repr(transparent)]
pub struct Stat([u64; 18]);

impl Stat {
    pub fn links(&self) -> u64 {
        self.0[2]
    }

    pub fn mode_and_owner(&self) -> (u32, u32) {
        (self.0[3] as u32, (self.0[3] >> 32) as u32)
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
            "syscall",
            inlateout("rax") number as i64 => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if result < 0 { Err(Errno(result.unsigned_abs())) } else { Ok(result as u64) }
}
