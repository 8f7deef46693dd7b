//! Why a whole file cannot be rewritten. Trouble with one function only pins that function.

use afterlink_analysis::PinReason;

/// A file that cannot be rewritten.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is an output.
    #[error("afterlink has already rewritten this file; give the original instead")]
    AlreadyRewritten,
    /// Every candidate is pinned. The reason is the one that holds the most code.
    #[error("no function can be moved{}", .0.map_or("; the file has no code, or none that ran".into(), |reason| format!(": {reason}")))]
    NothingMovable(Option<PinReason>),
    /// The program header table cannot grow.
    #[error(
        "there is no room for more program headers; link the file again with the default linker script, or allocate its largest arrays at run time"
    )]
    NoRoomForHeaders,
    /// The file may serve as a program's interpreter, whose zero-filled data must be stored in the output.
    #[error("a dynamic loader may have at most 256 MiB of data; allocate its largest arrays at run time")]
    TooManyZeros,
    /// The output would have more headers than an input may.
    #[error("the file has too many segments or sections to add any; link it with fewer")]
    TooManyHeaders,
    /// The output does not fit in memory.
    #[error("there is not enough memory for the output; strip the file, or raise the limit on memory")]
    TooLarge,
    /// New code would lie too far from old code or data.
    #[error(
        "new code would lie more than 2 GiB from what it refers to; allocate the largest arrays at run time"
    )]
    OutOfReach,
    /// The limit on growth leaves no room even for the tables that any output needs.
    #[error("any output is at least {0:.1}% larger than this file; give a higher --max-growth")]
    GrowthLimit(f64),
    /// The counting runtime for the file's processor was left out of this build.
    #[error(
        "this build of afterlink cannot instrument {processor} files; run `rustup target add {target}` and build it again, or instrument on an {processor} machine"
    )]
    NoRuntime {
        /// The file's processor.
        processor: afterlink_elf::Processor,
        /// The Rust target that was missing.
        target: &'static str,
    },
    /// A selector that matches nothing is more likely a typing error than a wish.
    #[error("no function matches `{0}`; give a symbol's exact name, or an address that --list prints")]
    NoSuchFunction(String),
    /// An allocator was asked for, and the file would not use it.
    #[error("it cannot load another allocator: {0}")]
    NoAllocator(&'static str),
    /// The file cannot move its code to huge pages, for this reason.
    #[error("cannot use huge pages: {0}; leave --huge-pages out")]
    NoHugePages(&'static str),
    /// The file's relocations cannot be packed, for this reason.
    #[error("cannot pack the relocations: {0}; leave --pack-relocations out")]
    NoPacking(&'static str),
    /// The file's own tables contradict one another.
    #[error("damaged ELF file: {0}; copy or build it again")]
    Damaged(&'static str),
}

impl From<afterlink_arch::OutOfReach> for Error {
    fn from(_: afterlink_arch::OutOfReach) -> Self {
        Self::OutOfReach
    }
}
