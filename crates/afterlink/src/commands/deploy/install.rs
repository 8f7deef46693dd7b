//! Swapping all of a directory's tuned files in or out, or none.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::deploy;
use crate::fs::atomic_file::{Privileges, resolve_directory_of};
use crate::fs::digest::Digest;
use crate::fs::input::Input;
use crate::fs::temporary::CleanupLock;
use crate::process::signals::Interruptible;
use crate::tuned::manifest::{Entry, Manifest};
use crate::tuned::shelter::{Receipt, Settled, Shelter};
use crate::tuned::state::State;
use crate::{Error, LostAttribute};

const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// What became of one path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Handled {
    /// The original's path.
    pub path: PathBuf,
    /// What was done there.
    pub action: Action,
}

/// What [`install`] or [`uninstall`] did with one file.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// The tuned file is now in place.
    Installed {
        /// Where the original is.
        kept: PathBuf,
        /// How many other hard links the original has. They go on leading to it.
        other_links: u64,
        /// The attributes that the tuned file could not get.
        lost_attributes: Vec<LostAttribute>,
    },
    /// The original is back in place.
    Restored,
    /// Nothing, since this is what lies there.
    Left(State),
    /// Nothing. The tuned file was removed or damaged, and the original is still at this path.
    Kept(PathBuf),
}

/// Puts each tuned file of `directory` in its original's place, and keeps the original beside it.
///
/// Outdated files are passed over. After an error nothing is installed that was not
/// before. After a kill each path holds a whole file, and either this or [`uninstall`] carries on from there.
pub fn install(directory: &Path) -> Result<Vec<Handled>, Error> {
    let manifest = Manifest::read(directory)?;
    let _locks = lock_directories(manifest.files.iter().map(|entry| &*entry.original))?;
    let mut staged = Vec::new();
    let result = stage_all(&manifest, directory, &mut staged).and_then(|handled| {
        swap_all(&staged)?;
        for (shelter, _) in &staged {
            if !matches!(shelter.settle()?, Settled::Replaced(_)) {
                return Err(deploy::Error::UpdatedMeanwhile(shelter.path.clone()).into());
            }
        }
        Ok(handled)
    });
    if result.is_err() {
        for (shelter, _) in &staged {
            // The first error is the one to tell. What cannot be undone now is left for `uninstall`.
            let _ = shelter.restore();
        }
    }
    result
}

/// Does all that is slow or likely to fail, and changes no file that is in use.
fn stage_all(
    manifest: &Manifest,
    directory: &Path,
    staged: &mut Vec<(Shelter, Receipt)>,
) -> Result<Vec<Handled>, Error> {
    let interruption = Interruptible::begin();
    let mut handled = Vec::new();
    for entry in &manifest.files {
        let action = stage(entry, directory, staged)?;
        handled.push(Handled { path: entry.original.to_path_buf(), action });
        if interruption.has_come() {
            return Err(deploy::Error::Interrupted.into());
        }
    }
    Ok(handled)
}

fn stage(entry: &Entry, directory: &Path, staged: &mut Vec<(Shelter, Receipt)>) -> Result<Action, Error> {
    // A directory above the file may have become a link, or the file itself.
    let path = fs::canonicalize(&*entry.original).unwrap_or_else(|_| entry.original.to_path_buf());
    let shelter = Shelter::beside(&path);
    let settled = shelter.settle()?;
    match (State::of(entry)?, settled) {
        (State::Current, Settled::Empty) => {}
        (State::Current, _) => return Err(deploy::Error::Orphaned(shelter.kept()).into()),
        (State::OtherInstalled, _) => return Err(deploy::Error::Installed(path).into()),
        (state, _) => return Ok(Action::Left(state)),
    }
    if let Some(library) = entry.settings.missing_allocator() {
        return Err(deploy::Error::NoAllocator { path, library }.into());
    }
    let (original, tuned) = (Input::open_any(&path)?, entry.open_tuned(directory)?);
    if Digest::of(original.bytes()) != entry.original_xxh3 {
        return Err(deploy::Error::UpdatedMeanwhile(path).into());
    }
    let source = fs::canonicalize(directory).map_err(Error::reading(directory))?;
    let (receipt, lost_attributes) = shelter.stage(&original, tuned.bytes(), &source, Privileges::Keep)?;
    let other_links = original.metadata.nlink().saturating_sub(1);
    let action = Action::Installed { kept: shelter.kept(), other_links, lost_attributes };
    staged.push((shelter, receipt));
    Ok(action)
}

/// Puts back the originals of the files that were installed from the directory `target`, or of the one file `target`.
///
/// A file that has been updated meanwhile stays, and its outdated original is deleted. Errors and kills are as for
/// [`install`].
pub fn uninstall(target: &Path) -> Result<Vec<Handled>, Error> {
    let place = resolve_file(target);
    if !target.is_dir() && Shelter::beside(&place).exists() {
        return take_back(&[(place, None)], None);
    }
    if target.is_file() {
        return Err(deploy::Error::NotInstalled(target.into()).into());
    }
    let manifest = Manifest::read(target)?;
    let mut files = Vec::new();
    for entry in &manifest.files {
        files.push((entry.original.to_path_buf(), Some(entry)));
        let others =
            entry.former_paths.iter().map(|path| path.to_path_buf()).chain([resolve_file(&entry.original)]);
        for path in others.filter(|path| *path != *entry.original && Shelter::beside(path).exists()) {
            files.push((path, Some(entry)));
        }
    }
    take_back(&files, Some(&place))
}

/// The canonical path of a file that may have been removed.
fn resolve_file(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| resolve_directory_of(path)).unwrap_or_else(|_| path.into())
}

fn take_back(files: &[(PathBuf, Option<&Entry>)], source: Option<&Path>) -> Result<Vec<Handled>, Error> {
    let _locks = lock_directories(files.iter().map(|(path, _)| path.as_path()))?;
    let (mut handled, mut installed) = (Vec::new(), Vec::<(Shelter, Receipt)>::new());
    for (path, entry) in files {
        let shelter = Shelter::beside(&resolve_directory_of(path).unwrap_or_else(|_| path.clone()));
        if installed.iter().any(|(other, _)| other.path == shelter.path) {
            continue;
        }
        let is_ours = |receipt: &Receipt| {
            entry.is_none_or(|entry| entry.tuned_xxh3 == receipt.replacement)
                || Some(&*receipt.source) == source
        };
        let settled = shelter.settle()?;
        let state = entry.map(State::of).transpose()?.unwrap_or(State::Current);
        // The update has removed the file, and brought its successor under another name.
        let is_renamed = !path.exists()
            && (matches!(state, State::Changed(_)) || entry.is_some_and(|entry| *entry.original != *path));
        let action = match settled {
            Settled::Replaced(receipt) if is_ours(&receipt) => {
                shelter.pass_on_access(&receipt)?;
                installed.push((shelter, receipt));
                Action::Restored
            }
            Settled::Orphaned if is_renamed => shelter.remove().map(|_| Action::Left(state))?,
            Settled::Orphaned => Action::Kept(shelter.kept()),
            Settled::Replaced(_) | Settled::Empty => Action::Left(state),
        };
        handled.push(Handled { path: path.clone(), action });
    }
    if let Err(error) = swap_all(&installed) {
        for (shelter, receipt) in &installed {
            // The first error is the one to tell.
            let _ = shelter.reinstate(receipt);
        }
        return Err(error);
    }
    for (shelter, _) in &installed {
        shelter.settle()?;
    }
    Ok(handled)
}

/// A fatal signal waits until all are swapped.
fn swap_all(files: &[(Shelter, Receipt)]) -> Result<(), Error> {
    let _no_signal_yet = CleanupLock::take();
    files.iter().try_for_each(|(shelter, receipt)| shelter.swap(receipt))
}

/// Keeps other installations away from the directories of `files` while the result exists.
fn lock_directories<'a>(files: impl Iterator<Item = &'a Path>) -> Result<Vec<File>, Error> {
    // Everybody locks in the order of the inodes, so that no two wait for each other.
    let mut directories = BTreeMap::new();
    for directory in files.filter_map(Path::parent) {
        if let Ok(found) = fs::metadata(directory)
            && found.is_dir()
        {
            directories.insert((found.dev(), found.ino()), directory);
        }
    }
    let (mut locks, start) = (Vec::new(), Instant::now());
    for directory in directories.into_values() {
        // Some directories cannot be read, and some file systems have no locks.
        let Ok(lock) = File::open(directory) else { continue };
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            if start.elapsed() > LOCK_PATIENCE {
                return Err(deploy::Error::Locked(directory.into()).into());
            }
            thread::sleep(Duration::from_millis(20));
        }
        locks.push(lock);
    }
    Ok(locks)
}
