//! Writing several files into a directory so that it gets all of them or none.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::atomic_file::{Destination, resolve_directory_of};
use super::temporary::Temporary;
use crate::Error;

/// A directory that need not exist yet. Its new files wait in a temporary one on the same file system.
pub(crate) struct OutputDirectory {
    path: PathBuf,
    waiting: Temporary,
}

impl OutputDirectory {
    pub fn check(path: &Path) -> Result<Self, Error> {
        let failed = Error::writing(path);
        let home = match fs::metadata(path) {
            Ok(existing) if existing.is_dir() => path.to_owned(),
            Ok(_) => return Err(Error::NotDirectory(path.into())),
            Err(_) => resolve_directory_of(path).map_err(&failed)?.with_file_name(""),
        };
        Ok(Self { path: path.into(), waiting: Temporary::directory(&home).map_err(&failed)? })
    }

    /// The final path of the entry `name`.
    pub fn path_of(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    /// Where to write the entry `name`, which must not replace any of the `protected` files. It may lie in directories,
    /// which are created if anything is written there.
    pub fn destination(
        &self,
        name: impl AsRef<Path>,
        protected: &[(&'static str, &Path)],
    ) -> Result<Destination, Error> {
        let (path, waiting) = (self.path_of(&name), self.waiting.path().join(name));
        if path.exists() {
            Destination::check(&path, protected)?;
        }
        self.fill(|| fs::create_dir_all(waiting.with_file_name("")))?;
        Ok(Destination::waiting(path, waiting))
    }

    /// Makes the entry `name` a symbolic link to the entry `target`.
    pub fn symbolic_link(&self, name: &Path, target: &Path) -> Result<(), Error> {
        self.fill(|| symlink(target, self.waiting.path().join(name)))
    }

    /// Makes the entry `name` a hard link to a `file` that is waiting, or a copy where there are no links.
    pub fn hard_link(&self, name: &Path, file: &Path) -> Result<(), Error> {
        let link = self.waiting.path().join(name);
        self.fill(|| fs::hard_link(file, &link).or_else(|_| fs::copy(file, &link).map(drop)))
    }

    /// Runs `change` on the files that are waiting.
    pub fn fill(&self, change: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
        self.waiting.fill(change).map_err(Error::writing(&self.path))
    }

    /// Gives every file its name. A fatal signal waits until that is done or undone.
    pub fn publish(self) -> Result<(), Error> {
        self.waiting.fill(|| {
            remove_empty_directories(self.waiting.path());
            let created = fs::create_dir(&self.path).is_ok();
            let mut moves = Vec::new();
            let moved = move_entries(self.waiting.path(), &self.path, &mut moves);
            if moved.is_err() {
                moves.iter().for_each(Move::undo);
                if created {
                    let _ = fs::remove_dir(&self.path);
                }
            }
            moved
        })
    }
}

fn remove_empty_directories(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if is_directory(&entry.path()) {
            remove_empty_directories(&entry.path());
            // This succeeds only if it is empty.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// Moves all that is in `from` into `to`. Directories of one name are merged.
fn move_entries(from: &Path, to: &Path, moves: &mut Vec<Move>) -> Result<(), Error> {
    let entries = fs::read_dir(from).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in entries.map_err(Error::writing(to))? {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if is_directory(&from) && is_directory(&to) {
            move_entries(&from, &to, moves)?;
        } else {
            moves.push(Move::make(from, to.clone()).map_err(Error::writing(&to))?);
        }
    }
    Ok(())
}

fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

/// A rename that can be taken back.
struct Move {
    from: PathBuf,
    to: PathBuf,
    /// Whether the entry that was replaced now lies at `from`.
    exchanged: bool,
}

impl Move {
    fn make(from: PathBuf, to: PathBuf) -> io::Result<Self> {
        // What is exchanged goes with the temporary directory, so only a file may replace a file.
        let replaces =
            fs::symlink_metadata(&to).is_ok_and(|existing| !existing.is_dir()) && !is_directory(&from);
        let exchanged = replaces && exchange(&from, &to);
        if !exchanged {
            fs::rename(&from, &to)?;
        }
        Ok(Self { from, to, exchanged })
    }

    fn undo(&self) {
        if self.exchanged {
            exchange(&self.from, &self.to);
        } else {
            let _ = fs::rename(&self.to, &self.from);
        }
    }
}

fn exchange(one: &Path, other: &Path) -> bool {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_obstacle_undoes_every_rename() {
        let root = tempfile::tempdir().unwrap();
        let names = ["a", "b", "c", "d", "e", "f"];
        for name in &names[..3] {
            fs::write(root.path().join(name), "old").unwrap();
        }
        let directory = OutputDirectory::check(root.path()).unwrap();
        for name in names {
            let destination = directory.destination(name, &[]).unwrap();
            destination.prepare(b"new", 0o600).unwrap().publish().unwrap();
        }
        fs::create_dir(root.path().join("d")).unwrap();
        assert!(directory.publish().is_err());
        assert!(names[..3].iter().all(|name| fs::read(root.path().join(name)).unwrap() == b"old"));
        assert_eq!(fs::read_dir(&root).unwrap().count(), 4);
    }
}
