//! Getting the user's files out of the temporary directory before it is removed.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io, mem};

use super::keeper::{Keeper, tell};
use super::mirror::{self, Mirror};
use super::write_back;
use crate::Error;

/// A mirror in use. The thread that receives signals shares this.
pub(super) struct Rescue {
    mirror: Mirror,
    /// The temporary directory, which `..` leads to from the mirror's root.
    directory: PathBuf,
    /// The entries that we made there.
    own: BTreeSet<PathBuf>,
    state: Mutex<State>,
}

struct State {
    keeper: Keeper,
    /// Each original, and what its copy was when the running command started.
    copies: Vec<(PathBuf, Option<Version>)>,
    /// Whether the directory must stay, since it holds a file that could not be moved.
    must_stay: bool,
    is_finished: bool,
}

/// A file's inode, size and time of modification.
type Version = (u64, u64, i64, i64);

impl Rescue {
    pub fn new(mirror: Mirror, directory: &Path) -> io::Result<Self> {
        let own = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
        let keeper = Keeper::new(directory.parent().unwrap_or(directory));
        let state = State { keeper, copies: Vec::new(), must_stay: false, is_finished: false };
        Ok(Self { mirror, directory: directory.into(), own, state: Mutex::new(state) })
    }

    pub fn root(&self) -> &Path {
        &self.mirror.root
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn version_of_copy(&self, original: &Path) -> Option<Version> {
        let copy = mirror::image(self.root(), original).symlink_metadata().ok()?;
        Some((copy.ino(), copy.len(), copy.mtime(), copy.mtime_nsec()))
    }

    /// Comes before each run of the command.
    pub fn note_copies(&self) {
        let copies = self.mirror.originals.iter().map(|path| (path.clone(), self.version_of_copy(path)));
        self.state().copies = copies.collect();
    }

    /// Comes after each run. Saves what the command put in place of a copy, since an input is never replaced.
    pub fn keep_replaced_copies(&self) -> Result<(), Error> {
        let mut state = self.state();
        let mut result = Ok(());
        for (original, before) in mem::take(&mut state.copies) {
            let (place, now) = (mirror::image(self.root(), &original), self.version_of_copy(&original));
            if now.is_some() && now != before {
                let kept = state.keep(&original, &place, "this is an input, and stays as it is");
                result = result.and(kept.map_err(Error::writing(&place)));
            }
        }
        result
    }

    /// Writes the command's changes back, unless that has been done. Returns whether the directory may be removed.
    pub fn finish(&self) -> bool {
        // Here and below, a failure has been told and is in `must_stay`.
        let _ = self.keep_replaced_copies();
        let mut state = self.state();
        if !mem::replace(&mut state.is_finished, true) {
            state.must_stay |= !write_back::run(&self.mirror, &mut state.keeper);
            let entries =
                fs::read_dir(&self.directory).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in entries.filter(|path| !self.own.contains(path)) {
                let _ = state.keep(&path, &path, "this is above the mirror's root");
            }
            state.keeper.tidy();
        }
        !state.must_stay
    }
}

impl State {
    /// Keeps the file at `place`, which the command meant for `path`.
    fn keep(&mut self, path: &Path, place: &Path, reason: &str) -> io::Result<()> {
        let kept = self.keeper.keep(place);
        self.must_stay |= kept.is_err();
        let now = kept.as_deref().unwrap_or(place).display();
        tell(path, format_args!("{reason}; what the command saved there is kept as {now}"));
        kept.map(drop)
    }
}
