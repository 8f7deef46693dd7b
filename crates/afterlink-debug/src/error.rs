//! What can go wrong: with the user's request, which is an error, or with the DWARF, which is only a loss.

use std::io;
use std::path::PathBuf;

/// A detached debug file that was asked for cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be opened, or is not ELF.
    #[error("cannot read the debug file {path}: {cause}")]
    Unreadable {
        /// The debug file.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// It has no DWARF.
    #[error(
        "{0} has no DWARF; give the file that `objcopy --only-keep-debug` wrote, or the unstripped binary"
    )]
    Empty(PathBuf),
    /// It describes other code.
    #[error("{0} is the debug file of another build; give the one with the binary's build id")]
    OtherBuild(PathBuf),
}

/// Debug information that the input had and the output has not.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Loss {
    /// The detached file was not found.
    #[error("the link to {0}, which was not found; name it with --debug-file")]
    Link(String),
    /// An index that would hide the new units.
    #[error("the index {0}; debuggers work without it, and gdb-add-index makes a new one")]
    Index(String),
    /// The file of a split unit was not found.
    #[error("all but the lines of copies from {0}, which is missing or of another build")]
    SplitUnit(String),
    /// A unit uses something that cannot be carried over.
    #[error("the variables of copies from {unit}: {cause}")]
    Variables {
        /// The unit's name.
        unit: String,
        /// What it uses.
        cause: String,
    },
    /// A unit cannot be read.
    #[error("the description of copies from {unit}: {cause}")]
    Unit {
        /// The unit's name.
        unit: String,
        /// What is wrong with it.
        cause: String,
    },
    /// More losses of the same kind as the one before.
    #[error("the same for {0} more")]
    More(usize),
    /// The sections cannot be read, or would grow too large.
    #[error("all debug information: {0}")]
    All(String),
}

/// Why some DWARF cannot be carried over.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("damaged DWARF ({0})")]
    Damaged(#[from] gimli::Error),
    #[error("{0}")]
    Unsupported(&'static str),
}

pub(crate) type Result<T, E = Trouble> = std::result::Result<T, E>;

impl From<Trouble> for Loss {
    fn from(trouble: Trouble) -> Self {
        Self::All(trouble.to_string())
    }
}

/// Keeps the first few losses of each kind, since one cause can touch thousands of units.
pub(crate) fn condense(losses: impl Iterator<Item = Loss>) -> Vec<Loss> {
    const SHOWN: usize = 3;
    let mut kinds: Vec<Vec<Loss>> = Vec::new();
    for loss in losses {
        match kinds.iter_mut().find(|it| std::mem::discriminant(&it[0]) == std::mem::discriminant(&loss)) {
            Some(kind) => kind.push(loss),
            None => kinds.push(vec![loss]),
        }
    }
    let shortened = kinds.into_iter().flat_map(|kind| {
        let rest = (kind.len() > SHOWN).then(|| Loss::More(kind.len() - SHOWN));
        kind.into_iter().take(SHOWN).chain(rest)
    });
    shortened.collect()
}
