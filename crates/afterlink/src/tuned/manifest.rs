//! The list of a tuned directory's files: where each belongs, and what it was made from.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::settings::Settings;
use super::stored_path::StoredPath;
use crate::Error;
use crate::error::deploy;
use crate::fs::digest::Digest;
use crate::fs::input::Input;

pub(crate) const MANIFEST: &str = "afterlink.json";
pub(super) const CHECKSUMS: &str = "originals.sha256";
pub(super) const TREE: &str = "rootfs";
pub(super) const PROFILES: &str = "profiles";

const FORMAT: u32 = 1;
/// Enough for ten thousand files.
const MAX_SIZE: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    pub files: Vec<Entry>,
}

/// One tuned file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// The canonical path of the file that it replaces.
    pub original: StoredPath,
    pub original_xxh3: Digest,
    pub original_sha256: String,
    pub tuned_xxh3: Digest,
    /// Paths that led to the original through symbolic links. An update that renames a library leads them to the new build.
    pub links: Vec<StoredPath>,
    /// The paths of earlier builds, if they were others. An installation may have left an original beside them.
    pub former_paths: Vec<StoredPath>,
    /// Its names at the top of the directory.
    pub names: Vec<StoredPath>,
    pub settings: Settings,
}

impl Default for Manifest {
    fn default() -> Self {
        Self { format: FORMAT, files: Vec::new() }
    }
}

impl Manifest {
    pub fn read(directory: &Path) -> Result<Self, Error> {
        fs::metadata(directory).map_err(Error::reading(directory))?;
        Self::read_if_present(directory)?.ok_or_else(|| deploy::Error::NoManifest(directory.into()).into())
    }

    pub fn read_if_present(directory: &Path) -> Result<Option<Self>, Error> {
        let path = directory.join(MANIFEST);
        let damaged = |why: String| Error::from(deploy::Error::BadManifest { path: path.clone(), why });
        match fs::metadata(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Ok(found) if found.len() > MAX_SIZE => return Err(damaged("it is larger than 16 MiB".into())),
            _ => {}
        }
        let file = Input::open_any(&path)?;
        Self::parse(file.bytes()).map(Some).map_err(damaged)
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Heading {
            format: u32,
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let Heading { format } = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        if format != FORMAT {
            return Err(format!("it has format {format}, which takes a later afterlink"));
        }
        let manifest: Self = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let mut originals = BTreeSet::new();
        for entry in &manifest.files {
            let mut paths = entry.former_paths.iter().chain(&entry.links).chain([&entry.original]);
            let odd_path = paths.find(|path| !is_plain_and_absolute(path));
            if let Some(odd) = odd_path.or(entry.names.iter().find(|name| !is_free_name(name))) {
                return Err(format!("afterlink writes no such path as {}", odd.display()));
            }
            if !originals.insert(&*entry.original) {
                return Err(format!("it lists {} twice", entry.original.display()));
            }
        }
        Ok(manifest)
    }
}

impl Entry {
    /// Where the tuned file lies in `directory`.
    pub fn tuned_path(&self, directory: &Path) -> PathBuf {
        directory.join(below(TREE, &self.original))
    }

    pub fn profile_path(&self, directory: &Path) -> PathBuf {
        directory.join(profile_below(PROFILES, &self.original))
    }

    /// Reads the tuned file, which must be as it was written.
    pub fn open_tuned(&self, directory: &Path) -> Result<Input, Error> {
        let path = self.tuned_path(directory);
        let intact = path.exists().then(|| Input::open_any(&path)).transpose()?;
        intact
            .filter(|tuned| Digest::of(tuned.bytes()) == self.tuned_xxh3)
            .ok_or(deploy::Error::Altered(path).into())
    }
}

/// The absolute `path`, repeated in the directory `top`.
pub(super) fn below(top: &str, path: &Path) -> PathBuf {
    Path::new(top).join(path.strip_prefix("/").unwrap_or(path))
}

/// The place of the profile of the file at `path` in the directory `top`.
pub(crate) fn profile_below(top: &str, path: &Path) -> PathBuf {
    below(top, path).with_added_extension("profile")
}

/// Whether a tuned file may have `name` at the top of the directory.
pub(super) fn is_free_name(name: &Path) -> bool {
    name.file_name() == Some(name.as_os_str())
        && ![MANIFEST, CHECKSUMS, TREE, PROFILES].iter().any(|taken| name.as_os_str() == *taken)
}

pub(super) fn is_plain_and_absolute(path: &Path) -> bool {
    let is_plain = path.components().skip(1).all(|part| matches!(part, Component::Normal(_)));
    path.is_absolute() && is_plain && path.file_name().is_some()
}
