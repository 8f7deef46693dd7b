//! The pairs of files that a tuned directory stands for.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Error, Files};
use crate::error::deploy;
use crate::tuned::manifest::Manifest;
use crate::tuned::state::State;

/// What [`files_of`] has found.
#[derive(Debug)]
#[non_exhaustive]
pub struct DirectoryFiles {
    /// What to compare.
    pub files: Vec<Files>,
    /// The originals that have changed since they were tuned, and so are left out.
    pub outdated: Vec<(PathBuf, State)>,
}

/// Each tuned file of `directory` with its original. The `named` originals come first, so `{}` is the first of them.
pub fn files_of(directory: &Path, named: &[PathBuf]) -> Result<DirectoryFiles, Error> {
    Ok(pair_up(directory, named)?)
}

fn pair_up(directory: &Path, named: &[PathBuf]) -> Result<DirectoryFiles, crate::Error> {
    if named.len() == 1 && Manifest::read_if_present(directory)?.is_none() {
        return Err(crate::Error::NotRegularFile(directory.into()));
    }
    let (mut files, mut outdated) = (Vec::new(), Vec::new());
    for entry in Manifest::read(directory)?.files {
        let original = entry.original.to_path_buf();
        match State::of(&entry)? {
            State::Current if let Some(library) = entry.settings.missing_allocator() => {
                return Err(deploy::Error::NoAllocator { path: original, library }.into());
            }
            State::Current => files.push(Files { original, optimized: entry.open_tuned(directory)?.path }),
            state if state.is_outdated() => outdated.push((original, state)),
            _ => return Err(deploy::Error::Installed(original).into()),
        }
    }
    if files.is_empty() {
        return Err(deploy::Error::AllOutdated(directory.into()).into());
    }
    for (place, file) in named.iter().enumerate().rev() {
        let real = fs::canonicalize(file).map_err(crate::Error::reading(file))?;
        let is_it = |pair: &Files| fs::canonicalize(&pair.original).is_ok_and(|it| it == real);
        let optimized = match files.iter().position(is_it) {
            Some(index) => files.remove(index).optimized,
            // `{}` may stand for a launcher that was not worth tuning.
            None if place == 0 => file.clone(),
            None => {
                return Err(
                    deploy::Error::NotListed { file: file.clone(), directory: directory.into() }.into()
                );
            }
        };
        files.insert(0, Files { original: file.clone(), optimized });
    }
    Ok(DirectoryFiles { files, outdated })
}
