//! What `/proc` and `/sys` say about processors and about a process that is already running.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::record::{FileId, Mapped};

/// The processors that are online. Sampled threads may run on more of them than we may.
pub fn processors() -> Vec<usize> {
    let listed = || {
        let mut processors = Vec::new();
        for span in fs::read_to_string("/sys/devices/system/cpu/online").ok()?.trim().split(',') {
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            processors.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
        }
        Some(processors)
    };
    listed().unwrap_or_else(|| (0..std::thread::available_parallelism().map_or(1, usize::from)).collect())
}

/// The ids of the threads of `pid`.
pub fn threads(pid: u32) -> Result<Vec<u32>, Error> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).map_err(|_| Error::NoSuchProcess(pid))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// Calls `visit` with each executable mapping of `pid`.
pub fn for_each_mapping(pid: u32, visit: impl FnMut(Mapped)) -> Result<(), Error> {
    let path = PathBuf::from(format!("/proc/{pid}/maps"));
    let text = fs::read(&path).map_err(|cause| Error::Read { path, cause })?;
    text.split(|&byte| byte == b'\n').filter_map(mapping).for_each(visit);
    Ok(())
}

fn mapping(line: &[u8]) -> Option<Mapped<'_>> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(columns.next()?).ok();
    let (range, permissions, offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    permissions.contains('x').then_some(Mapped {
        start: hex(start)?,
        size: hex(end)?.checked_sub(hex(start)?)?,
        offset: hex(offset)?,
        id: FileId::Inode {
            major: hex(major)? as u32,
            minor: hex(minor)? as u32,
            inode: inode.parse().ok()?,
        },
        path: columns.next()?.trim_ascii_start(),
    })
}

/// Recognises the binary among the files that running processes map.
pub struct FileOnDisk {
    path: PathBuf,
    device: u64,
    inode: u64,
}

impl FileOnDisk {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let found = path.canonicalize().and_then(|path| Ok((path.metadata()?, path)));
        let (metadata, path) = found.map_err(|cause| Error::Read { path: path.into(), cause })?;
        Ok(Self { path, device: metadata.dev(), inode: metadata.ino() })
    }

    /// A process in a container has another path for the file, and under overlayfs or btrfs the kernel
    /// reports another device than `stat` does.
    pub fn is(&self, mapped: &Mapped) -> bool {
        let path = Path::new(OsStr::from_bytes(mapped.path));
        path == self.path
            || matches!(mapped.id, FileId::Inode { major, minor, inode } if inode == self.inode
                && (rustix::fs::makedev(major, minor) == self.device || path.file_name() == self.path.file_name()))
    }
}
