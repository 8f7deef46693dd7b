//! What `/proc` and `/sys` say about processors and about a process that is already running.

use std::fs;
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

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

/// The fields of `/proc/ID/stat` from the state on. They follow the name, which may hold any byte.
fn status(id: u32) -> Option<String> {
    // The file of a thread's own directory does not add up the whole process.
    let line = fs::read(format!("/proc/{id}/task/{id}/stat")).ok()?;
    Some(str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?.into())
}

/// The processor that thread `tid` runs on or waits for, unless it sleeps.
pub fn processor_of_runnable(tid: u32) -> Option<usize> {
    let status = status(tid)?;
    let mut fields = status.split_whitespace();
    (fields.next()? == "R").then_some(())?;
    fields.nth(35)?.parse().ok()
}

/// `roots` and their descendants, parents first, but for this process.
pub fn with_descendants(roots: &[u32]) -> Vec<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        if let Some(parent) = status(pid).and_then(|it| it.split_whitespace().nth(1)?.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut family, mut visited) = (roots.to_vec(), 0);
    while let Some(member) = family.get(visited) {
        family.extend(children.remove(member).unwrap_or_default());
        visited += 1;
    }
    let mut seen = FxHashSet::from_iter([std::process::id()]);
    family.retain(|&pid| seen.insert(pid));
    family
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
