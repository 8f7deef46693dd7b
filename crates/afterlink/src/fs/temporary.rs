//! Temporary files, and the list by which a fatal signal removes them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

const PREFIX: &str = ".afterlink-";

static TEMPORARIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

fn lock() -> MutexGuard<'static, Vec<Entry>> {
    TEMPORARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lock under which everything is created that would need cleaning up, child processes included.
///
/// The thread that receives a fatal signal takes it and keeps it, so nothing new can appear while it cleans up.
pub(crate) struct CleanupLock(MutexGuard<'static, Vec<Entry>>);

impl CleanupLock {
    pub fn take() -> Self {
        Self(lock())
    }

    pub fn remove_temporaries(&mut self) {
        // A pending file in a training directory must go first, or it would be rescued as the user's.
        for entry in self.0.drain(..).rev() {
            entry.remove();
        }
    }
}

/// A file or directory tree that is removed when this is dropped, or by a fatal signal.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    pub fn file(directory: &Path, mode: u32) -> io::Result<(File, Self)> {
        let mut temporaries = lock();
        // Opening the file ourselves keeps its random name out of the error message.
        let (file, path) = tempfile::Builder::new()
            .prefix(PREFIX)
            .make_in(directory, |path| File::options().write(true).create_new(true).mode(mode).open(path))?
            .keep()?;
        temporaries.push(Entry { path: path.clone(), rescue: None });
        Ok((file, Self(path)))
    }

    /// A directory that only its owner can enter.
    pub fn directory(parent: &Path) -> io::Result<Self> {
        let mut temporaries = lock();
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?.keep();
        temporaries.push(Entry { path: path.clone(), rescue: None });
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `fill`, which adds entries to this directory, without a signal's clean-up racing it.
    pub fn fill<T>(&self, fill: impl FnOnce() -> T) -> T {
        let _no_signal_yet = lock();
        fill()
    }

    /// Has `rescue` take the user's files out of this directory before it is removed, however that comes about.
    /// If it returns false, the directory stays. It runs under the lock, so it cannot make a `Temporary`.
    pub fn rescue_with(&self, rescue: impl FnOnce() -> bool + Send + 'static) {
        if let Some(entry) = lock().iter_mut().find(|entry| entry.path == self.0) {
            entry.rescue = Some(Box::new(rescue));
        }
    }

    pub fn rename(self, to: &Path) -> io::Result<()> {
        let _no_signal_yet = lock();
        fs::rename(&self.0, to)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        lock().extract_if(.., |entry| entry.path == self.0).for_each(Entry::remove);
    }
}

/// A [`Temporary`], as the thread that receives signals knows it.
struct Entry {
    path: PathBuf,
    rescue: Option<Box<dyn FnOnce() -> bool + Send>>,
}

impl Entry {
    fn remove(self) {
        if self.rescue.is_none_or(|rescue| rescue()) {
            let _ = remove(&self.path);
        }
    }
}

/// Removes a file or a tree. Neither call follows symbolic links, of which a training directory is full.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}
