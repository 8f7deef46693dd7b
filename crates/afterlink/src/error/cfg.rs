//! Why a function's control flow cannot be shown.

use std::path::PathBuf;

use crate::Pin;

/// A function whose graph could not be recovered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// Its symbol, or its address if it has none.
    pub name: String,
    /// Its address.
    pub address: u64,
    /// What stood in the way.
    pub reason: Pin,
}

/// Why there is nothing to show.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is neither ELF nor well-formed IR.
    #[error("{0} is not valid LLVM IR: {1}")]
    MalformedIr(PathBuf, afterlink_llvm::Error),
    /// The file is LLVM's binary form.
    #[error("{0} is LLVM bitcode; turn it into text with llvm-dis")]
    Bitcode(PathBuf),
    /// The file has nothing in it.
    #[error("{0} is empty; check the command that wrote it")]
    Empty(PathBuf),
    /// The file is binary, but not ELF.
    #[error("{0} is neither an ELF file nor LLVM IR text in UTF-8")]
    UnknownFormat(PathBuf),
    /// Profiles count machine code.
    #[error("a profile fits only the ELF file that it was recorded from; IR has its own branch weights")]
    ProfileOfIr,
    /// [`Options::function`](crate::cfg::Options::function) matches nothing.
    #[error("no function matches `{0}`; give a plain name, a mangled name or, for ELF, a 0x address")]
    NoSuchFunction(String),
    /// No function that was asked for could be recovered.
    #[error("cannot recover the graph of {}: {}", .0.name, .0.reason)]
    Unrecoverable(Skipped),
    /// No function has every place of [`Options::reach`](crate::cfg::Options::reach).
    #[error(
        "no function shown has all of `{0}`; give names of blocks or, for ELF, 0x addresses of instructions"
    )]
    NoSuchPlace(String),
    /// A profile's counts could not be made consistent.
    #[error(transparent)]
    Inference(#[from] afterlink_flow::FlowError),
}
