//! The system calls that the runtime makes.

use core::mem::MaybeUninit;

use crate::errno::Errno;
use crate::processor::kernel::{Call, Stat, call};

pub const PATH_MAX: usize = 4096;

pub const O_RDONLY: u64 = 0;
pub const O_RDWR: u64 = 2;
pub const O_CREAT: u64 = 0o100;
pub const O_EXCL: u64 = 0o200;
const O_NOCTTY: u64 = 0o400;
const O_NONBLOCK: u64 = 0o4000;
const O_CLOEXEC: u64 = 0o2000000;
const AT_FDCWD: i64 = -100;
const AT_SYMLINK_NOFOLLOW: u64 = 0x100;
const AT_EMPTY_PATH: u64 = 0x1000;

pub const WRITABLE_BY_ALL: u64 = 0o002;

const PROT_READ: u64 = 1;
const PROT_READ_WRITE: u64 = 3;
const MAP_SHARED: u64 = 1;
const MAP_PRIVATE_ANONYMOUS: u64 = 0x22;
const MAP_FIXED: u64 = 0x10;
const MADV_RANDOM: u64 = 1;
const MADV_WIPEONFORK: u64 = 18;

const LOCK_EX_NB: u64 = 6;
const LOCK_UN: u64 = 8;
const SIG_SETMASK: u64 = 2;
const SIGPIPE: u64 = 13;
const SIGXFSZ: u64 = 25;
/// Raised by the instruction that is running. The kernel kills a thread that has blocked them.
const SIGTRAP: u64 = 5;
const SIGSYS: u64 = 31;

/// For calls that change no memory. The kernel checks the addresses that it reads from.
#[inline(always)]
pub fn call_reading<const N: usize>(number: Call, arguments: [u64; N]) -> Result<u64, Errno> {
    // SAFETY: no memory is written or unmapped.
    unsafe { call(number, arguments) }
}

pub fn process_id() -> Result<u64, Errno> {
    call_reading(Call::Getpid, [])
}

pub fn thread_id() -> Result<u64, Errno> {
    call_reading(Call::Gettid, [])
}

pub fn effective_user() -> Result<u32, Errno> {
    call_reading(Call::Geteuid, []).map(|user| user as u32)
}

pub fn wipe_on_fork(address: u64, size: u64) {
    let _ = call_reading(Call::Madvise, [address, size, MADV_WIPEONFORK]);
}

pub fn sleep(nanoseconds: u64) {
    let duration = [0, nanoseconds];
    let _ = call_reading(Call::Nanosleep, [&raw const duration as u64]);
}

const fn signal_bit(signal: u64) -> u64 {
    1 << (signal - 1)
}

/// Holds signals back until it is dropped.
pub struct BlockedSignals {
    previous: Option<u64>,
}

impl BlockedSignals {
    pub fn all() -> BlockedSignals {
        BlockedSignals { previous: set_signal_mask(!(signal_bit(SIGTRAP) | signal_bit(SIGSYS))).ok() }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            let _ = set_signal_mask(previous);
        }
    }
}

fn set_signal_mask(mask: u64) -> Result<u64, Errno> {
    let mut previous = 0u64;
    // SAFETY: the kernel writes one word, to `previous`.
    unsafe { call(Call::Sigprocmask, [SIG_SETMASK, &raw const mask as u64, &raw mut previous as u64, 8]) }?;
    Ok(previous)
}

/// Takes back the blocked signal that came with a failed write, which would kill the program.
fn discard_signal(error: &Errno) {
    let signals = match *error {
        Errno::PIPE => signal_bit(SIGPIPE),
        Errno::FBIG => signal_bit(SIGXFSZ),
        _ => return,
    };
    let no_wait = [0u64; 2];
    let _ = call_reading(Call::Sigtimedwait, [&raw const signals as u64, 0, &raw const no_wait as u64, 8]);
}

#[repr(C)]
pub struct IoVector {
    pub start: *const u8,
    pub length: usize,
}

impl IoVector {
    pub fn new(bytes: &[u8]) -> IoVector {
        IoVector { start: bytes.as_ptr(), length: bytes.len() }
    }
}

pub fn write_to_stderr(parts: &[IoVector]) {
    let _ = call_reading(Call::Writev, [2, parts.as_ptr() as u64, parts.len() as u64])
        .inspect_err(discard_signal);
}

pub struct Status {
    pub size: u64,
    pub owner: u32,
    pub links: u64,
    mode: u32,
    sectors: u64,
}

impl Status {
    /// Does not follow a link in the last component. An empty path is the working directory.
    pub fn of_entry(path: *const u8) -> Result<Status, Errno> {
        let flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
        // SAFETY: a successful call fills the buffer, and writes nothing else.
        unsafe { Status::read(|buffer| call(Call::Fstatat, [AT_FDCWD as u64, path as u64, buffer, flags])) }
    }

    /// # Safety
    ///
    /// If it succeeds, `fill` must have written a `struct stat` to the address that it is given.
    unsafe fn read(fill: impl FnOnce(u64) -> Result<u64, Errno>) -> Result<Status, Errno> {
        let mut stat = MaybeUninit::<Stat>::uninit();
        fill(stat.as_mut_ptr() as u64)?;
        // SAFETY: the buffer has the size of `struct stat`, and the caller vouches that it is full.
        let stat = unsafe { stat.assume_init_ref() };
        let (mode, owner) = stat.mode_and_owner();
        Ok(Status { links: stat.links(), mode, owner, size: stat.size(), sectors: stat.sectors() })
    }

    pub fn is_symbolic_link(&self) -> bool {
        self.mode & 0o170000 == 0o120000
    }

    pub fn is_writable_by_all(&self) -> bool {
        u64::from(self.mode) & WRITABLE_BY_ALL != 0
    }

    pub fn is_regular(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.sectors * 512
    }
}

/// A descriptor, which is closed on drop.
pub struct File(u64);

impl File {
    /// Neither waits for a FIFO nor adopts a terminal.
    pub fn open(path: *const u8, flags: u64, mode: u64) -> Result<File, Errno> {
        let flags = flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;
        call_reading(Call::Openat, [AT_FDCWD as u64, path as u64, flags, mode]).map(File)
    }

    pub fn status(&self) -> Result<Status, Errno> {
        // SAFETY: a successful call fills the buffer, and writes nothing else.
        unsafe { Status::read(|buffer| call(Call::Fstat, [self.0, buffer])) }
    }

    pub fn read_at<'a>(&self, buffer: &'a mut [MaybeUninit<u8>], position: u64) -> Result<&'a [u8], Errno> {
        // SAFETY: the kernel writes within `buffer`, and says how much of it.
        unsafe {
            let length =
                call(Call::Pread, [self.0, buffer.as_mut_ptr() as u64, buffer.len() as u64, position])?;
            Ok(core::slice::from_raw_parts(buffer.as_ptr().cast(), length as usize))
        }
    }

    pub fn write_all_at(&self, address: u64, size: u64, position: u64) -> Result<(), Errno> {
        let mut done = 0;
        while done < size {
            let arguments = [self.0, address + done, size - done, position + done];
            done += match call_reading(Call::Pwrite, arguments).inspect_err(discard_signal)? {
                0 => return Err(Errno::NOSPC),
                written => written,
            };
        }
        Ok(())
    }

    pub fn allocate(&self, size: u64) -> Result<(), Errno> {
        loop {
            match call_reading(Call::Fallocate, [self.0, 0, 0, size]).inspect_err(discard_signal) {
                Err(Errno::INTR) => {}
                result => return result.map(drop),
            }
        }
    }

    pub fn extend_with_zeros(&self, size: u64) -> Result<(), Errno> {
        let end = self.status()?.size;
        if end >= size {
            return Ok(());
        }
        let missing = size - end;
        let zeros = call_reading(Call::Mmap, [0, missing, PROT_READ, MAP_PRIVATE_ANONYMOUS, u64::MAX, 0])?;
        let result = self.write_all_at(zeros, missing, end);
        // SAFETY: the mapping was made just above.
        let _ = unsafe { call(Call::Munmap, [zeros, missing]) };
        result
    }

    pub fn try_truncate(&self) {
        let _ = call_reading(Call::Ftruncate, [self.0, 0]);
    }

    pub fn try_set_mode(&self, mode: u64) {
        let _ = call_reading(Call::Fchmod, [self.0, mode]);
    }

    pub fn try_lock(&self) -> Result<(), Errno> {
        call_reading(Call::Flock, [self.0, LOCK_EX_NB]).map(drop)
    }

    pub fn unlock(&self) {
        let _ = call_reading(Call::Flock, [self.0, LOCK_UN]);
    }

    /// Replaces the memory at `address` with part of the file, or on failure with private zeros.
    ///
    /// # Safety
    ///
    /// The range must be the caller's to replace.
    pub unsafe fn map_over(&self, address: u64, size: u64, position: u64) -> Result<(), Errno> {
        let map = |flags, descriptor, position| {
            // SAFETY: the caller vouches for the range.
            unsafe {
                call(Call::Mmap, [address, size, PROT_READ_WRITE, flags | MAP_FIXED, descriptor, position])
            }
        };
        // A failed call may already have unmapped what was there.
        map(MAP_SHARED, self.0, position).inspect_err(|_| _ = map(MAP_PRIVATE_ANONYMOUS, u64::MAX, 0))?;
        // Read-ahead would turn holes into cached pages, which every reader of the file must scan.
        let _ = call_reading(Call::Madvise, [address, size, MADV_RANDOM]);
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        let _ = call_reading(Call::Close, [self.0]);
    }
}
