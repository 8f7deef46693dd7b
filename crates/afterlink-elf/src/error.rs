//! Why a file cannot be read.

/// A file that afterlink cannot take as input.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Not ELF at all.
    #[error("not an ELF file; give the compiled program or library itself, not a script or an archive")]
    NotElf,
    /// ELF for another processor or word size.
    #[error(
        "not an x86-64 or AArch64 ELF file; only 64-bit, little-endian programs and libraries for those are supported"
    )]
    WrongMachine,
    /// An object file or a core dump.
    #[error("neither an executable nor a shared library; link it first")]
    NotLinked,
    /// Well-formed, but outside what afterlink handles. The text holds the remedy.
    #[error("{0}")]
    Unsupported(String),
    /// Cut short or self-contradicting.
    #[error("damaged ELF file: {0}; copy or build it again")]
    Damaged(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

impl From<object::read::Error> for Error {
    fn from(error: object::read::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(format!("unreadable unwind table ({error})"))
    }
}
