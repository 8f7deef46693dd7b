//! Why a profile cannot be read, made or merged.

use std::io;
use std::path::{Path, PathBuf};

/// A refusal. Each message is complete: it names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another error, with the file that it concerns.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What went wrong with it.
        cause: Box<Error>,
    },
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has no bytes.
    #[error("the profile is an empty file; run the instrumented program to fill it")]
    EmptyFile,
    /// The file starts with neither magic number.
    #[error("not an afterlink profile; name the file that the instrumented program counted into")]
    NotAProfile,
    /// The format's version is not one that this release reads.
    #[error("the profile has format version {0}, which this afterlink does not read; upgrade or train again")]
    Version(u32),
    /// The file is truncated, corrupted or contradicts itself.
    #[error("the profile is damaged ({0}); copy it afresh or train again")]
    Damaged(&'static str),
    /// The file exceeds a limit of the format.
    #[error("the profile has more than {limit} {what}, which is the limit of the format")]
    TooLarge {
        /// What there is too much of.
        what: &'static str,
        /// How much is allowed.
        limit: u64,
    },
    /// The profiles to be merged are not of one binary.
    #[error("the profiles are of different binaries ({0:032x} and {1:032x}); merge those of one build only")]
    DifferentBinaries(u128, u128),
    /// The place for a live file is taken by something else.
    #[error("exists and is not this instrumented program's counter file; remove it or choose another path")]
    Occupied,
    /// Only a live file can be reset.
    #[error("not a live counter file; name the file that the instrumented program counts into")]
    NotLive,
}

impl Error {
    pub(crate) const TRUNCATED: Error = Error::Damaged("it is truncated");

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error::File { path: path.to_owned(), cause: Box::new(self) }
    }
}

/// Refuses an `amount` of `what` that is above `limit`.
pub(crate) fn check_limit(amount: u64, limit: u64, what: &'static str) -> Result<(), Error> {
    if amount > limit { Err(Error::TooLarge { what, limit }) } else { Ok(()) }
}
