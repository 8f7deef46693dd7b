//! Surroundings in which the instrumented copy feels at home.
//!
//! Programs find libraries and data relative to their own file, as in `$ORIGIN/../lib`. So the copy lies
//! in a tree that repeats each directory above the original, with symbolic links to all other entries:
//!
//! ```text
//! ROOT/etc          -> /etc
//! ROOT/opt/lib      -> /opt/lib
//! ROOT/opt/bin/data -> /opt/bin/data
//! ROOT/opt/bin/cc   -> ROOT/opt/bin/cc-12    a link to the original leads to the copy
//! ROOT/opt/bin/cc-12                         the copy
//! ```
//!
//! What the command creates, renames or deletes in these directories happens only to the mirror, until
//! [`write_back`](super::write_back) does the same to the real ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use super::{StandIn, UNLISTABLE, set_mode};

/// Starts the target of each link to a real entry. That tells it from the command's own links, wherever it goes.
const MARK: &str = "/./.";
/// Each descriptor adds a little to the time that a command takes to start.
const MAX_HANDLES: u64 = 512;

/// A mirror as it was built. Entries go by their real paths.
pub(super) struct Mirror {
    pub root: PathBuf,
    pub directories: BTreeSet<PathBuf>,
    pub links: BTreeMap<PathBuf, Link>,
    /// The originals, whose places the copies take.
    pub originals: BTreeSet<PathBuf>,
}

/// The symbolic link that stands for one entry.
pub(super) struct Link {
    pub target: PathBuf,
    /// A hard link to it, out of the command's way. Its count of names tells a deletion from a move.
    pub witness: PathBuf,
    /// Follows it through renames. There may not be descriptors enough for all.
    handle: Option<OwnedFd>,
}

impl Link {
    /// Where it lies now, if that is known.
    pub fn whereabouts(&self) -> Option<PathBuf> {
        let place = fs::read_link(format!("/proc/self/fd/{}", self.handle.as_ref()?.as_raw_fd())).ok()?;
        (fs::read_link(&place).ok()? == self.target).then_some(place)
    }
}

/// The place of the absolute `path` in the mirror at `root`.
pub(super) fn image(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The real entry that a link with this `target` stands for, if the link is a mirror's.
pub(super) fn stands_for(target: &Path) -> Option<&Path> {
    let path = target.as_os_str().as_bytes().strip_prefix(MARK.as_bytes())?;
    path.starts_with(b"/").then(|| Path::new(OsStr::from_bytes(path)))
}

impl Mirror {
    /// Fills `root`, leaving a gap for each copy at the image of its original. `witnesses` is an empty directory.
    pub fn build(root: &Path, witnesses: &Path, copies: &[StandIn]) -> io::Result<Self> {
        let paths = copies.iter().flat_map(|copy| [&copy.named, &copy.real]);
        let directories: BTreeSet<PathBuf> =
            paths.flat_map(|path| path.ancestors().skip(1)).map(Into::into).collect();
        let originals: BTreeSet<PathBuf> = copies.iter().map(|copy| copy.real.clone()).collect();
        let mut targets = BTreeMap::new();
        for directory in &directories {
            let mirrored = image(root, directory);
            fs::create_dir_all(&mirrored)?;
            let listable_by_others = fs::metadata(directory)?.mode() & 0o004 != 0;
            set_mode(&mirrored, if listable_by_others { 0o755 } else { UNLISTABLE })?;
            // A directory that we may not list is mirrored with only the way to the binary in it.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let path = entry.path();
                if originals.contains(&path) || directories.contains(&path) {
                    continue;
                }
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let resolved = is_link.then(|| fs::canonicalize(&path).ok()).flatten();
                let target = match copies.iter().find(|copy| Some(&copy.real) == resolved.as_ref()) {
                    Some(aliased) => aliased.path.clone(),
                    None => [MARK.as_ref(), path.as_os_str()].join(OsStr::new("")).into(),
                };
                targets.insert(path, target);
            }
        }
        for copy in copies.iter().filter(|copy| copy.named != copy.real) {
            targets.insert(copy.named.clone(), copy.path.clone());
        }

        let mut links = BTreeMap::new();
        // The entries nearest to the binaries are the likeliest to be moved.
        let mut targets = Vec::from_iter(targets);
        targets.sort_by_cached_key(|(path, _)| Reverse(path.components().count()));
        let handles = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        for (index, (path, target)) in (0..).zip(targets) {
            let (link, witness) = (image(root, &path), witnesses.join(index.to_string()));
            symlink(&target, &link)?;
            // With no witness, the link's entry is never taken to be deleted.
            let _ = fs::hard_link(&link, &witness);
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let handle =
                (index < handles.min(MAX_HANDLES)).then(|| rustix::fs::open(&link, flags, Mode::empty()));
            links.insert(path, Link { target, witness, handle: handle.and_then(Result::ok) });
        }
        Ok(Self { root: root.into(), directories, links, originals })
    }
}
