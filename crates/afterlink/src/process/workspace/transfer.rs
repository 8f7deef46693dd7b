//! Moving and copying files and trees, also between file systems. No symbolic link is followed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, mknodat, utimensat};

use crate::fs::attributes::Attributes;
use crate::fs::temporary;

/// Moves `from` to the free path `to`. After a failure `from` is whole.
pub(super) fn relocate(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            duplicate(from, to)?;
            // What is left over is only a second copy.
            let _ = temporary::remove(from);
            Ok(())
        }
        result => result,
    }
}

/// Copies `from` to the free path `to`, wholly or not at all.
pub(super) fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    if to.starts_with(from) {
        return Err(io::Error::other("a directory cannot hold a copy of itself"));
    }
    copy_tree(from, to).inspect_err(|_| _ = temporary::remove(to))
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    let kind = FileType::from_raw_mode(metadata.mode());
    match kind {
        FileType::Symlink => symlink(fs::read_link(from)?, to)?,
        FileType::Directory => {
            rustix::fs::mkdir(to, Mode::RWXU)?;
            for entry in fs::read_dir(from)? {
                let name = entry?.file_name();
                copy_tree(&from.join(&name), &to.join(&name))?;
            }
        }
        FileType::RegularFile => {
            let mut source = File::open(from)?;
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(to)?;
            io::copy(&mut source, &mut copy)?;
            // As with `mv`, the other file system may not have them.
            Attributes::of(&source).copy_to(&copy, |_| true);
        }
        _ => mknodat(CWD, to, kind, Mode::empty(), metadata.rdev())?,
    }
    let has_same_owner = lchown(to, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    if kind != FileType::Symlink {
        // Some file systems have no modes.
        let _ = super::set_mode(to, metadata.mode() & if has_same_owner { 0o7777 } else { 0o1777 });
    }
    let modified = Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() };
    let times = Timestamps { last_access: modified, last_modification: modified };
    Ok(utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
