//! A place for the user's files that cannot go where an ordinary run would have left them.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Moves files into private directories that are never removed while they hold anything.
pub(super) struct Keeper {
    /// Where the temporary directory lies.
    parent: PathBuf,
    /// Those that have been made: one in `parent`, and one for each other file system.
    directories: Vec<PathBuf>,
    count: usize,
}

impl Keeper {
    pub fn new(parent: &Path) -> Self {
        Self { parent: parent.into(), directories: Vec::new(), count: 0 }
    }

    /// Renames `path` out of the way, and returns where it is now.
    pub fn keep(&mut self, path: &Path) -> io::Result<PathBuf> {
        match self.keep_in(&self.parent.clone(), path) {
            // A copy could take long, and `$TMPDIR` is often small and does not outlast a reboot.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                self.keep_in(path.parent().unwrap_or(path), path)
            }
            result => result,
        }
    }

    fn keep_in(&mut self, parent: &Path, path: &Path) -> io::Result<PathBuf> {
        let directory = match self.directories.iter().find(|it| it.parent() == Some(parent)) {
            Some(directory) => directory.clone(),
            None => {
                let directory = private_directory("afterlink-kept-", parent)?.keep();
                self.directories.push(directory.clone());
                directory
            }
        };
        let name = path.file_name().unwrap_or_default();
        let mut place = directory.join(name);
        while place.symlink_metadata().is_ok() {
            self.count += 1;
            place = directory.join(name).with_added_extension(self.count.to_string());
        }
        fs::rename(path, &place).map(|()| place)
    }

    /// Removes the directories that have been emptied again.
    pub fn tidy(&mut self) {
        for directory in self.directories.drain(..) {
            // This succeeds only if it is empty.
            let _ = fs::remove_dir(directory);
        }
    }
}

pub(super) fn private_directory(prefix: &str, parent: &Path) -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix(prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)
}

/// Tells the user about a file. No result could carry this, since it must be said after a fatal signal too.
pub(super) fn tell(path: &Path, news: impl Display) {
    let line = format!("afterlink: {}: {news}", path.display()).replace(char::is_control, "?");
    let _ = writeln!(io::stderr(), "{line}");
}
