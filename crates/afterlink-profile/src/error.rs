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
    /// The file starts like no format that is known.
    #[error(
        "not an afterlink profile, perf.data, .fdata, YAML or pre-aggregated text; \
         name the file that training or recording wrote"
    )]
    NotAProfile,
    /// A text profile has a line that cannot be understood.
    #[error("line {line}: {problem}; correct the line or write the profile afresh")]
    Line {
        /// Its number, from 1.
        line: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// The profiles to be merged or compared describe code in different terms.
    #[error(
        "{0} and {1} do not go together as they are; `afterlink profile` matches them to the program that its --binary names"
    )]
    DifferentFormats(&'static str, &'static str),
    /// YAML profiles to be merged disagree about the function with this name.
    #[error(
        "the profiles are of different builds of {0}; add them up with `afterlink profile merge --binary`"
    )]
    DifferentBuilds(String),
    /// BOLT's formats name code by its symbols.
    #[error(
        "the binary has no symbols for the code that ran, which BOLT's formats need; give its unstripped copy"
    )]
    NoSymbols,
    /// The address map of an optimized file cannot be read.
    #[error(transparent)]
    Binary(#[from] afterlink_elf::Error),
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
    #[error(
        "the profiles are of different binaries ({0:032x} and {1:032x}); \
         `afterlink profile` matches them to the build that its --binary names"
    )]
    DifferentBinaries(u128, u128),
    /// The profile was made on another kind of machine than the binary is for.
    #[error("the profile is for {profile}, and the binary for {binary}; train the {binary} build itself")]
    OtherProcessor {
        /// The processor of the profile.
        profile: afterlink_elf::Processor,
        /// That of the binary.
        binary: afterlink_elf::Processor,
    },
    /// A bundle was given where the binary is not known.
    #[error(
        "it holds profiles of several binaries; `afterlink profile` takes the one that its --binary names"
    )]
    SeveralBinaries,
    /// The place for a live file is taken by something else.
    #[error("exists and is not this instrumented program's counter file; remove it or choose another path")]
    Occupied,
    /// The place for a private live file is taken by an entry that another user may control.
    #[error("another user may have put this here; remove it, choose another path, or use --share-profile")]
    Planted,
    /// Only a live file can be reset.
    #[error("not a live counter file; name the file that the instrumented program counts into")]
    NotLive,
}

impl Error {
    pub(crate) const TRUNCATED: Error = Error::Damaged("it is truncated");

    /// The same error, naming the file that it concerns.
    pub fn in_file(self, path: &Path) -> Error {
        Error::File { path: path.to_owned(), cause: Box::new(self) }
    }
}

/// Refuses an `amount` of `what` that is above `limit`.
pub(crate) fn check_limit(amount: u64, limit: u64, what: &'static str) -> Result<(), Error> {
    if amount > limit { Err(Error::TooLarge { what, limit }) } else { Ok(()) }
}
