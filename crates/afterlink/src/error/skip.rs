//! The failures that cost one of several files, and let the others be tuned.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Error;

/// Why one of several files was not tuned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Skip {
    /// Training executed none of its instrumented code.
    #[error("the training command never ran it")]
    NeverRan,
    /// Sampling saw none or too little of it. The error is the one that a single file would give.
    #[error(transparent)]
    TooFewSamples(Box<Error>),
    /// All of its functions, or all that ran, must stay where they are.
    #[error(transparent)]
    NothingMovable(afterlink_rewrite::Error),
    /// It was not named but found, and cannot be rewritten. The error is the one that a single file would give.
    #[error(transparent)]
    Unfit(Box<Error>),
    /// It was not named but found, and its counts show that it does not matter.
    #[error("it holds too little of the time")]
    TooLittle,
}

impl Skip {
    /// The error that this is when there is no other file.
    pub(crate) fn into_error(self, path: &Path) -> Error {
        match self {
            Self::NeverRan | Self::TooLittle => Error::NeverRan(path.into()),
            Self::TooFewSamples(error) | Self::Unfit(error) => *error,
            Self::NothingMovable(cause) => Error::Rewrite { path: path.into(), cause },
        }
    }
}

/// Each file with its reason, one to a line.
pub(super) fn list_skips(skips: &[(PathBuf, Skip)]) -> String {
    skips.iter().fold(String::new(), |mut text, (path, reason)| {
        let _ = write!(text, "\n  {}: {reason}", path.display());
        text
    })
}
