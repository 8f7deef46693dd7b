//! The files that running processes map.
//!
//! While recording, nobody knows yet which files matter, and none is opened. All share one space of addresses, in
//! which the high bits number the file and the low bits are an offset in it.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;
use rustc_hash::FxHashMap;

use crate::record::{FileId, Mapped};

const OFFSET_BITS: u32 = 40;
const PF_X: u32 = 1;

/// The number of the file that `address` lies in, and the offset there.
pub fn split(address: u64) -> (usize, u64) {
    ((address >> OFFSET_BITS) as usize, address % (1 << OFFSET_BITS))
}

/// The offsets in the file of each executable segment, and its link-time address.
pub fn code_segments(binary: &Binary) -> impl Iterator<Item = (Range<u64>, u64)> {
    let code = binary.loads().iter().filter(|load| load.p_flags.0 & PF_X != 0);
    code.map(|load| (load.p_offset..load.p_offset + load.p_filesz, load.p_vaddr))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Inode {
    device: u64,
    number: u64,
}

impl Inode {
    fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|metadata| Self { device: metadata.dev(), number: metadata.ino() })
    }
}

/// What tells a mapped file from others. Under overlayfs or btrfs, the kernel reports another inode for a mapping
/// than `stat` does for its file, so both are kept.
#[derive(Clone, Debug)]
pub struct Identity {
    mapped: Inode,
    found: Option<Inode>,
}

impl Identity {
    pub fn is_at(&self, path: &Path) -> bool {
        Inode::at(path).is_some_and(|inode| inode == self.mapped || Some(inode) == self.found)
    }
}

#[derive(Default)]
pub struct FileTable {
    numbers: FxHashMap<(Inode, OsString), u64>,
    files: Vec<(PathBuf, Identity)>,
}

impl FileTable {
    /// The run-time address of what process `pid` has `mapped`, less its address in the shared space. Memory that
    /// is of no file has none.
    pub fn bias(&mut self, pid: u32, mapped: &Mapped) -> Option<u64> {
        let FileId::Inode { major, minor, inode: number @ 1.. } = mapped.id else { return None };
        if mapped.offset.checked_add(mapped.size)? >> OFFSET_BITS != 0 {
            return None;
        }
        let inode = Inode { device: rustix::fs::makedev(major, minor), number };
        let name = OsStr::from_bytes(mapped.file_path());
        let number = *self.numbers.entry((inode, name.into())).or_insert_with(|| {
            self.files.push(locate(pid, name, inode, mapped.file_path() != mapped.path));
            self.files.len() as u64 - 1
        });
        Some(mapped.start.wrapping_sub(number.checked_mul(1 << OFFSET_BITS)? + mapped.offset))
    }

    /// The path and the identity of each file, by its number.
    pub fn into_files(self) -> Vec<(PathBuf, Identity)> {
        self.files
    }
}

/// Finds the file that process `pid` knows as `name`.
fn locate(pid: u32, name: &OsStr, mapped: Inode, is_deleted: bool) -> (PathBuf, Identity) {
    let mut path = PathBuf::from(name);
    if is_deleted {
        return (path, Identity { mapped, found: None });
    }
    let mut found = Inode::at(&path);
    if found != Some(mapped) {
        let mut inside = OsString::from(format!("/proc/{pid}/root"));
        inside.push(name);
        let theirs = Inode::at(inside.as_ref());
        if theirs.is_some() && theirs != found {
            (path, found) = (inside.into(), theirs);
        }
    }
    // Another inode of the same device is another file: this one was replaced a moment ago.
    (path, Identity { mapped, found: found.filter(|it| it.device != mapped.device) })
}
