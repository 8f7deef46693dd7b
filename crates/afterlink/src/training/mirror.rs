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

use super::{PASSAGE, set_mode};

/// The place of the absolute `path` in the mirror at `root`.
pub(super) fn image(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Fills `root`, leaving a gap for the copy at the image of `real`.
///
/// `real` is the binary's canonical path. `named` is the same, or a symbolic link to it in a canonical
/// directory. Both matter: the loader looks beside the first, and `argv[0]` comes from the second.
pub(super) fn build(root: &Path, named: &Path, real: &Path) -> io::Result<()> {
    let copy = image(root, real);
    let directories: BTreeSet<&Path> =
        [named, real].iter().flat_map(|path| path.ancestors().skip(1)).collect();
    for &directory in &directories {
        let mirrored = image(root, directory);
        fs::create_dir_all(&mirrored)?;
        let listable_by_others = fs::metadata(directory)?.mode() & 0o004 != 0;
        set_mode(&mirrored, if listable_by_others { 0o755 } else { PASSAGE })?;
        // A directory that we may not list is mirrored with only the way to the binary in it.
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if path == named || path == real || directories.contains(path.as_path()) {
                continue;
            }
            let is_alias = entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && fs::canonicalize(&path).is_ok_and(|target| target == real);
            symlink(if is_alias { &copy } else { &path }, image(root, &path))?;
        }
    }
    if named != real {
        symlink(&copy, image(root, named))?;
    }
    Ok(())
}
