//! Doing to the real directories what the command did to their mirror.
//!
//! Nothing of the user's is destroyed here. A command that archives a file before it deletes it may have archived
//! only our link, so whatever is deleted or replaced goes to the [`Keeper`].

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::keeper::{Keeper, private_directory, tell};
use super::mirror::{self, Mirror};
use super::transfer;

/// Applies the command's changes. Returns false if the mirror still holds something that must not be removed.
pub(super) fn run(mirror: &Mirror, keeper: &mut Keeper) -> bool {
    let mut work = WriteBack {
        mirror,
        keeper,
        new: BTreeSet::new(),
        intact: BTreeSet::new(),
        listed: BTreeSet::new(),
        strays: Vec::new(),
        displaced: BTreeMap::new(),
    };
    if let Err(error) = work.survey(Path::new("/")) {
        // If the whole mirror has gone, there is nothing to save.
        let is_gone = error.kind() == io::ErrorKind::NotFound && !mirror.root.exists();
        if !is_gone {
            tell(
                &mirror.root,
                format_args!("{error}; what the command saved beside the binary is kept here"),
            );
        }
        return is_gone;
    }
    work.find_links_moved_out();
    let mut is_empty = true;
    let new = std::mem::take(&mut work.new);
    for path in &new {
        is_empty &= work.bring_out(path);
    }
    for path in mirror.links.keys().filter(|path| !new.contains(*path)) {
        work.follow_removal(path);
    }
    work.resolve_strays();
    for (path, kept) in &work.displaced {
        tell(
            path,
            format_args!(
                "the command replaced or removed this; what was there is kept as {}",
                kept.display()
            ),
        );
    }
    is_empty
}

/// Entries go by their real paths.
struct WriteBack<'a> {
    mirror: &'a Mirror,
    keeper: &'a mut Keeper,
    /// What the command put in the mirror.
    new: BTreeSet<PathBuf>,
    /// The entries whose links are still in place.
    intact: BTreeSet<PathBuf>,
    /// The mirrored directories that are still in place.
    listed: BTreeSet<PathBuf>,
    /// Links of ours that were renamed or copied.
    strays: Vec<Stray>,
    /// Where the keeper has each real entry that has made way.
    displaced: BTreeMap<PathBuf, PathBuf>,
}

/// A link of ours that has left the mirror under a new name.
struct Stray {
    /// The entry that it stands for.
    source: PathBuf,
    /// Where it lies now.
    place: PathBuf,
}

impl WriteBack<'_> {
    fn image(&self, path: &Path) -> PathBuf {
        mirror::image(&self.mirror.root, path)
    }

    fn survey(&mut self, directory: &Path) -> io::Result<()> {
        self.listed.insert(directory.into());
        for entry in fs::read_dir(self.image(directory))? {
            let entry = entry?;
            let path = directory.join(entry.file_name());
            let target = fs::read_link(entry.path()).ok();
            if self.mirror.directories.contains(&path) && entry.file_type()?.is_dir() {
                self.survey(&path)?;
            } else if self.mirror.links.get(&path).is_some_and(|link| Some(&link.target) == target.as_ref()) {
                self.intact.insert(path);
            } else if !self.mirror.originals.contains(&path) {
                self.new.insert(path);
            }
        }
        Ok(())
    }

    fn find_links_moved_out(&mut self) {
        for (path, link) in &self.mirror.links {
            if self.intact.contains(path) {
                continue;
            }
            if let Some(place) = link.whereabouts().filter(|place| !place.starts_with(&self.mirror.root)) {
                self.find_strays(&place);
            }
        }
    }

    /// Moves a new entry to its real place, or else to the keeper. Returns whether it has left the mirror.
    fn bring_out(&mut self, path: &Path) -> bool {
        let mut now = self.image(path);
        if let Err(error) = self.install(path, &mut now) {
            now = self.keeper.keep(&now).unwrap_or(now);
            tell(path, format_args!("{error}; what the command saved there is kept as {}", now.display()));
        }
        self.find_strays(&now);
        !now.starts_with(&self.mirror.root)
    }

    /// `now` follows the new entry as it moves.
    fn install(&mut self, path: &Path, now: &mut PathBuf) -> io::Result<()> {
        let real = path.symlink_metadata().ok();
        if let Some(real) = &real {
            let is_ours_newer = change_time(real) <= change_time(&now.symlink_metadata()?);
            if !self.mirror.links.contains_key(path) || !(is_ours_newer || self.has_moved(path)) {
                return Err(io::Error::other("this was also written by its real path"));
            }
        }
        // Copying from another file system may fail, so the old entry stays until that is done.
        let staging = private_directory(".afterlink-", path.parent().unwrap_or(path))?.keep();
        let staged = staging.join(path.file_name().unwrap_or_default());
        let installed = transfer::relocate(now, &staged).and_then(|()| {
            now.clone_from(&staged);
            if real.is_some() {
                self.displace(path)?;
            }
            fs::rename(&staged, path)
        });
        if installed.is_ok() {
            *now = path.into();
        }
        // This succeeds only if it is empty.
        let _ = fs::remove_dir(&staging);
        installed
    }

    fn displace(&mut self, path: &Path) -> io::Result<()> {
        self.displaced.insert(path.into(), self.keeper.keep(path)?);
        Ok(())
    }

    fn witness(&self, path: &Path) -> Option<Metadata> {
        self.mirror.links.get(path)?.witness.symlink_metadata().ok()
    }

    /// Whether the link for `path`, which is not in its place, still exists under some other name.
    fn has_moved(&self, path: &Path) -> bool {
        self.witness(path).is_some_and(|witness| witness.nlink() > 1)
    }

    /// Notes our links in the tree at `place`, and leads links into the mirror to the real entries.
    fn find_strays(&mut self, place: &Path) {
        let Ok(target) = fs::read_link(place) else {
            for entry in fs::read_dir(place).into_iter().flatten().flatten() {
                self.find_strays(&entry.path());
            }
            return;
        };
        if let Some(source) = mirror::stands_for(&target) {
            self.strays.push(Stray { source: source.into(), place: place.into() });
        } else if let Ok(inside) = target.strip_prefix(&self.mirror.root) {
            let real = Path::new("/").join(inside);
            if let Err(error) = fs::remove_file(place).and_then(|()| symlink(&real, place)) {
                tell(place, format_args!("cannot make this a link to {}: {error}", real.display()));
            }
        }
    }

    /// Takes the real entry away if its link has gone, and nothing has come in its place.
    fn follow_removal(&mut self, path: &Path) {
        if self.intact.contains(path) {
            return;
        }
        let Ok(real) = path.symlink_metadata() else { return };
        let is_renamed = self.strays.iter().any(|stray| stray.source == path);
        // A sweep of temporary files takes witnesses and directories too, and must not be followed.
        let is_listed = path.parent().is_some_and(|parent| self.listed.contains(parent));
        let is_deleted = self.witness(path).is_some_and(|witness| {
            is_listed && witness.nlink() == 1 && change_time(&real) <= change_time(&witness)
        });
        if !is_renamed && !is_deleted {
            tell(path, "the command moved or removed only a symbolic link to this, so it is kept in place");
        } else if let Err(error) = self.displace(path) {
            tell(path, format_args!("the command moved or removed this, but it is kept in place: {error}"));
        }
    }

    /// Puts the real entries where their links have gone: the entry itself the first time, and else a copy.
    fn resolve_strays(&mut self) {
        let mut moved = BTreeMap::<PathBuf, PathBuf>::new();
        for Stray { source, place } in std::mem::take(&mut self.strays) {
            let mut resolve = || {
                fs::remove_file(&place)?;
                match self.displaced.get(&source) {
                    Some(kept) => transfer::relocate(kept, &place)?,
                    None => return transfer::duplicate(moved.get(&source).unwrap_or(&source), &place),
                }
                self.displaced.remove(&source);
                moved.insert(source.clone(), place.clone());
                Ok(())
            };
            if let Err(error) = resolve() {
                tell(
                    &place,
                    format_args!("cannot bring {} here, as the command did: {error}", source.display()),
                );
            }
        }
    }
}

fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}
