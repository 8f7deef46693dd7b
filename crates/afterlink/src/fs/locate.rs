//! Finding a program by its bare name, as a shell does.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// The program of this name in `PATH`, if `binary` is a bare name that no file in the current directory has.
/// Otherwise `binary` itself.
pub fn locate(binary: &Path) -> PathBuf {
    if binary.is_file() {
        return binary.into();
    }
    in_search_path(binary).unwrap_or_else(|| binary.into())
}

/// The file that a shell would run for `name`, unless that is a path.
pub(crate) fn in_search_path(name: &Path) -> Option<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return None;
    }
    let directories = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&directories).map(|directory| directory.join(name));
    candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
}
