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

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{PASSAGE, StandIn, set_mode};

/// The place of the absolute `path` in the mirror at `root`.
pub(super) fn image(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Fills `root`, leaving a gap for each copy at the image of its original.
pub(super) fn build(root: &Path, copies: &[StandIn]) -> io::Result<()> {
    let originals: BTreeSet<&Path> = copies.iter().flat_map(|copy| [&*copy.named, &copy.real]).collect();
    let directories: BTreeSet<&Path> = originals.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    for &directory in &directories {
        let mirrored = image(root, directory);
        fs::create_dir_all(&mirrored)?;
        let listable_by_others = fs::metadata(directory)?.mode() & 0o004 != 0;
        set_mode(&mirrored, if listable_by_others { 0o755 } else { PASSAGE })?;
        // A directory that we may not list is mirrored with only the way to the binary in it.
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if originals.contains(path.as_path()) || directories.contains(path.as_path()) {
                continue;
            }
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let target = is_link.then(|| fs::canonicalize(&path).ok()).flatten();
            let aliased = copies.iter().find(|copy| Some(&copy.real) == target.as_ref());
            symlink(aliased.map_or(&path, |copy| &copy.path), image(root, &path))?;
        }
    }
    for copy in copies.iter().filter(|copy| copy.named != copy.real) {
        symlink(&copy.path, image(root, &copy.named))?;
    }
    Ok(())
}
