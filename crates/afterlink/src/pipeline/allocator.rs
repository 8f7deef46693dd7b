//! The library that `--allocator` names, and the code that an allocator replaces.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use afterlink_elf::Binary;

use crate::Error;
use crate::fs::input::Input;

/// Where distributions and `make install` put libraries. `{}` stands for the processor.
const LIBRARY_DIRECTORIES: [&str; 5] =
    ["/usr/local/lib", "/usr/local/lib64", "/usr/lib/{}-linux-gnu", "/usr/lib64", "/usr/lib"];

/// The absolute path of `library`, which must be able to serve `program` as its allocator.
///
/// A bare name is looked for here, in `LD_LIBRARY_PATH` and in the usual directories. Links are not resolved, so that an
/// update of the library is followed.
pub(crate) fn resolve(library: &Path, program: &Binary<'_>) -> Result<PathBuf, Error> {
    let unfit = |why| Error::UnfitAllocator { library: library.into(), why };
    let path = std::path::absolute(find(library)).map_err(Error::reading(library))?;
    let input = Input::open(&path)?;
    let binary = input.parse()?;
    if !binary.defines_allocator() || binary.fixed_address {
        return Err(unfit("it is no shared library that exports malloc and free"));
    }
    if binary.header.e_machine != program.header.e_machine {
        return Err(unfit("it is for another processor"));
    }
    if path.as_os_str().as_bytes().contains(&b'$') {
        return Err(unfit("the loader would expand the $ in its path"));
    }
    Ok(path)
}

fn find(library: &Path) -> PathBuf {
    if library.exists() || library.as_os_str().as_bytes().contains(&b'/') {
        return library.into();
    }
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual = LIBRARY_DIRECTORIES.map(|directory| directory.replace("{}", env::consts::ARCH).into());
    let mut candidates = env::split_paths(&chosen).chain(usual).map(|directory| directory.join(library));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| library.into())
}
