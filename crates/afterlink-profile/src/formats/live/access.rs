//! Who may write to a live file. Whoever can may also truncate it, which kills the programs that count into it.
//!
//! The injected runtime applies the same rules, in its own `access.rs`.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};
use std::{fs, io};

/// The mode of a private live file.
pub const FILE_MODE: u32 = 0o600;
pub(super) const WRITABLE_BY_ALL: u32 = 0o002;

/// Who can count into a live file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Access {
    /// Its owner, and root.
    #[default]
    Private,
    /// Every user who can reach its directory.
    Shared,
}

impl Access {
    /// The mode of a new file.
    pub fn file_mode(self) -> u32 {
        match self {
            Self::Private => FILE_MODE,
            Self::Shared => 0o666,
        }
    }
}

/// Whether a stranger may have put the entry `path` in our way: all can write to its directory, and it is a hard
/// link, or belongs to neither us, root nor the directory's owner.
pub fn is_planted(path: &Path) -> io::Result<bool> {
    let path = path::absolute(path)?;
    let (entry, directory) = (fs::symlink_metadata(&path)?, fs::metadata(path.parent().unwrap_or(&path))?);
    let trusted = [rustix::process::geteuid().as_raw(), 0, directory.uid()];
    Ok(directory.mode() & WRITABLE_BY_ALL != 0 && (!trusted.contains(&entry.uid()) || entry.nlink() > 1))
}
