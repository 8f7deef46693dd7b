//! Mapping the live file over the counters.
//!
//! A file is *finished* once it reaches the end of its counts. Only a finished file is mapped, and
//! only an unfinished one is written or shrunk, under `flock`. `live::Layout::create` does the same.

use core::mem::MaybeUninit;

use crate::abi::Parameters;
use crate::errno::Errno;
use crate::sys::{self, File, IoVector, PATH_MAX};
use crate::{access, environment, processor};

/// Not an error of the kernel's: the path names something other than our live file.
const FOREIGN: Errno = Errno(0);
/// Nor is this: another user has put something at the path.
const PLANTED: Errno = Errno(u64::MAX);

/// The process that is making the file may have been stopped, so we give up after ten seconds.
const LOCK_ATTEMPTS: u32 = 2000;
const LOCK_PAUSE_NANOSECONDS: u64 = 5_000_000;

/// On failure the counters stay in private memory, and the program runs on.
pub fn map_or_warn(parameters: &Parameters) {
    // A handler could jump out with the file open and locked, or come back in and wait for the lock.
    let _blocked = sys::BlockedSignals::all();
    let state = parameters.state();
    let path = match environment::read_profile_path(&state.path) {
        true => state.path.as_ptr().cast(),
        false => parameters.address(parameters.path) as *const u8,
    };
    if let Err(error) = map(parameters, path)
        && !processor::test_and_set(&state.warned)
    {
        warn(path, error);
    }
}

fn map(parameters: &Parameters, path: *const u8) -> Result<(), Errno> {
    let file = open_or_create(parameters, path)?;
    if !is_finished(parameters, &file)? {
        finish(parameters, &file)?;
    }
    // A sparse copy of a live file has lost its blocks.
    if file.status()?.bytes_on_disk() < full_size(parameters) {
        reserve(&file, full_size(parameters))?;
    }
    let counts = parameters.address(parameters.counts);
    // SAFETY: the rewriter set this range aside for the counts, and no reference points into it.
    unsafe { file.map_over(counts, parameters.counts_size, parameters.counts_position) }
}

fn full_size(parameters: &Parameters) -> u64 {
    parameters.counts_position + parameters.counts_size
}

fn open_or_create(parameters: &Parameters, path: *const u8) -> Result<File, Errno> {
    let mode = parameters.file_mode;
    // Plain `O_CREAT` can be refused for another user's file in a sticky directory.
    match File::open(path, sys::O_RDWR | sys::O_CREAT | sys::O_EXCL, mode) {
        Ok(file) => {
            file.try_set_mode(mode);
            Ok(file)
        }
        Err(Errno::EXIST) if access::is_planted(parameters, path)? => Err(PLANTED),
        Err(Errno::EXIST) => File::open(path, sys::O_RDWR, 0),
        Err(error) => Err(error),
    }
}

/// Fails if the file is neither empty nor of our layout.
fn is_finished(parameters: &Parameters, file: &File) -> Result<bool, Errno> {
    let status = file.status()?;
    if !status.is_regular() {
        return Err(FOREIGN);
    }
    // SAFETY: the description is constant, and starts with the header.
    let header = unsafe {
        let description = parameters.address(parameters.description) as *const u8;
        core::slice::from_raw_parts(description, parameters.header_size as usize)
    };
    let mut buffer = [MaybeUninit::uninit(); 128];
    let found = file.read_at(&mut buffer, 0)?;
    if !found.is_empty() && (found.len() < header.len() || found.iter().zip(header).any(|(a, b)| a != b)) {
        return Err(FOREIGN);
    }
    Ok(status.size >= full_size(parameters))
}

fn finish(parameters: &Parameters, file: &File) -> Result<(), Errno> {
    lock(file)?;
    let result = is_finished(parameters, file).and_then(|finished| {
        if finished {
            return Ok(());
        }
        let description = parameters.address(parameters.description);
        file.write_all_at(description, parameters.description_size, 0)
            .and_then(|()| reserve(file, full_size(parameters)))
            .inspect_err(|_| file.try_truncate())
    });
    // Closing would not release the lock: the mapping, or a forked child, keeps the file open.
    file.unlock();
    result
}

fn lock(file: &File) -> Result<(), Errno> {
    for _ in 0..LOCK_ATTEMPTS {
        match file.try_lock() {
            Err(Errno::AGAIN) => sys::sleep(LOCK_PAUSE_NANOSECONDS),
            result => return result,
        }
    }
    Err(Errno::AGAIN)
}

/// Gives the file at least `size` bytes on disk: a store to a mapped hole on a full disk is a SIGBUS.
fn reserve(file: &File, size: u64) -> Result<(), Errno> {
    match file.allocate(size) {
        Err(Errno::OPNOTSUPP) => file.extend_with_zeros(size),
        result => result,
    }
}

fn warn(path: *const u8, error: Errno) {
    // SAFETY: a path ends in a zero byte, or fills a buffer of `PATH_MAX` bytes.
    let length = (0..PATH_MAX).take_while(|&index| unsafe { *path.add(index) } != 0).count();
    let digits = [error.0 / 100 % 10, error.0 / 10 % 10, error.0 % 10].map(|digit| b'0' + digit as u8);
    let mut number = if error == PLANTED { &[] } else { &digits[..] };
    while let [b'0', rest @ ..] = number {
        number = rest;
    }
    let cause: &[u8] = match error {
        FOREIGN => b": it is not this program's counter file; remove it, or",
        PLANTED => b": another user may have put it there; remove it, instrument with --share-profile, or",
        _ => b": errno ",
    };
    let remedy: &[u8] = match error {
        FOREIGN | PLANTED => b"",
        Errno::ACCES => b"; give it to this user, instrument with --share-profile, or",
        _ => b"; make it writable, with room on its disk, or",
    };
    sys::write_to_stderr(&[
        IoVector::new(b"afterlink: this run is not counted: cannot use "),
        IoVector { start: path, length },
        IoVector::new(cause),
        IoVector::new(number),
        IoVector::new(remedy),
        IoVector::new(b" set AFTERLINK_PROFILE to another path\n"),
    ]);
}
