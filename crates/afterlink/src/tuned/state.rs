//! Whether a tuned file may still take its original's place.

use std::fs;
use std::path::{Path, PathBuf};

use super::manifest::Entry;
use super::shelter::Shelter;
use super::stamp::Maker;
use crate::Error;
use crate::fs::digest::Digest;
use crate::fs::input::Input;

/// What lies at the path of a tuned file's original.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// The original, as it was when it was tuned.
    Current,
    /// The tuned file itself.
    Installed,
    /// Another file that afterlink made from the same original.
    OtherInstalled,
    /// Another build. It has this path, which differs if the update has renamed the file.
    Changed(PathBuf),
    /// Nothing.
    Missing,
}

impl State {
    /// Whether the tuned file would bring back a build that has been replaced or removed.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Changed(_) | Self::Missing)
    }

    pub(crate) fn of(entry: &Entry) -> Result<Self, Error> {
        for link in &entry.links {
            if let Ok(target) = fs::canonicalize(&**link)
                && fs::canonicalize(&*entry.original).ok().as_ref() != Some(&target)
            {
                return Ok(Self::Changed(target));
            }
        }
        Self::at(&entry.original, entry.original_xxh3, entry.tuned_xxh3)
    }

    pub(crate) fn at(path: &Path, original: Digest, tuned: Digest) -> Result<Self, Error> {
        let Some(found) = Input::open_if_file(path)? else { return Ok(Self::Missing) };
        let digest = Digest::of(found.bytes());
        Ok(if digest == original {
            Self::Current
        } else if digest != tuned && !Maker::of(found.bytes()).rewrote(original) {
            Self::Changed(path.into())
        } else if Shelter::beside(path).holds_other_than(original) {
            // The original was updated through another of its hard links.
            Self::Changed(path.into())
        } else if digest == tuned {
            Self::Installed
        } else {
            Self::OtherInstalled
        })
    }
}
