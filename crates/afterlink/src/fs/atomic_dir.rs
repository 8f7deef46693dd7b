//! Writing several files into a directory so that it gets all of them or none.

use std::ffi::OsStr;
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
    pub fn path_of(&self, name: &OsStr) -> PathBuf {
        self.path.join(name)
    }

    /// Where to write the entry `name`, which must not replace any of the `protected` files.
    pub fn destination(
        &self,
        name: &OsStr,
        protected: &[(&'static str, &Path)],
    ) -> Result<Destination, Error> {
        let path = self.path_of(name);
        if path.exists() {
            Destination::check(&path, protected)?;
        }
        Ok(Destination::waiting(path, self.waiting.path().join(name)))
    }

    /// Makes `link`, a destination in this directory, a symbolic link to the entry `target`.
    pub fn link(&self, link: &Destination, target: &OsStr) -> Result<(), Error> {
        self.waiting.fill(|| symlink(target, link.absolute_path())).map_err(Error::writing(&self.path))
    }

    /// Gives every file its name. A fatal signal waits until that is done or undone.
    pub fn publish(self) -> Result<(), Error> {
        self.waiting.fill(|| {
            let created = fs::create_dir(&self.path).is_ok();
            let mut moves = Vec::new();
            let moved = self.move_entries(&mut moves);
            if moved.is_err() {
                moves.iter().for_each(Move::undo);
                if created {
                    let _ = fs::remove_dir(&self.path);
                }
            }
            moved
        })
    }

    fn move_entries(&self, moves: &mut Vec<Move>) -> Result<(), Error> {
        let entries = fs::read_dir(self.waiting.path()).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.map_err(Error::writing(&self.path))? {
            let to = self.path_of(&entry.file_name());
            moves.push(Move::make(entry.path(), to.clone()).map_err(Error::writing(&to))?);
        }
        Ok(())
    }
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
        // A directory must not be exchanged, or it would be removed with the temporary one.
        let replaces = fs::symlink_metadata(&to).is_ok_and(|existing| !existing.is_dir());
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
            let destination = directory.destination(name.as_ref(), &[]).unwrap();
            destination.prepare(b"new", 0o600).unwrap().publish().unwrap();
        }
        fs::create_dir(root.path().join("d")).unwrap();
        assert!(directory.publish().is_err());
        assert!(names[..3].iter().all(|name| fs::read(root.path().join(name)).unwrap() == b"old"));
        assert_eq!(fs::read_dir(&root).unwrap().count(), 4);
    }
}
