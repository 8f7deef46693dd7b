//! What the checker could not prove.

use std::fmt;

/// A place where the output may behave differently from the input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    /// The input address concerned: leaving its function in place should remove the fault.
    /// `None` for a fault of the file as a whole.
    pub origin: Option<u64>,
    /// The output address concerned.
    pub address: Option<u64>,
    pub(crate) problem: Problem,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.problem.fmt(f)?;
        if let Some(address) = self.address {
            write!(f, " at {address:#x}")?;
        }
        match self.origin {
            Some(origin) if self.address != self.origin => write!(f, " (for the input's {origin:#x})"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Fault {}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub(crate) enum Problem {
    #[error("the ELF header is wrong")]
    Header,
    #[error("a segment of the input is missing or altered")]
    OldSegment,
    #[error("a new segment is misplaced or has the wrong permissions")]
    NewSegment,
    #[error("a new section lies in the wrong kind of segment")]
    NewSection,
    #[error("a section was moved or overwritten, and is not intact")]
    MovedSection,
    #[error("a dynamic entry has the wrong value")]
    DynamicEntry,
    #[error("the loader may find other symbols than in the input")]
    Exports,
    #[error("`dladdr` names a copy differently from its original")]
    CopyName,
    #[error("a copy takes its original's address, by which a backtrace may look for its frame")]
    OwnAddress,
    #[error("the appended payload is not both at its old offset and at the end of the file")]
    Payload,
    #[error("bytes that no header explains are not at their old offset")]
    Unexplained,
    #[error("Linux before 6.7 would not give an interpreter its zero-filled data")]
    ZeroFill,
    #[error("a byte of the input changed")]
    ChangedByte,
    #[error("the address map is missing, unreadable or outside the new code")]
    Map,
    #[error("the input's unwind records are not kept")]
    OldRecords,
    #[error("a new unwind record overlaps another or covers old code")]
    NewRecord,
    #[error("a new unwind record is not in one of the input's formats")]
    NewCie,
    #[error("an unwind or exception table of a position-independent file holds an absolute address")]
    Absolute,
    #[error("the unwind search table does not match the records")]
    SearchTable,
    #[error("bytes that the program reads as data, or that the loader writes, changed")]
    ChangedData,
    #[error("code was copied that {0}")]
    FixedCode(&'static str),
    #[error("a call does not pass the old entry of a function that the program may put a detour over")]
    BypassedEntry,
    #[error("a patch runs past its function")]
    PatchExtent,
    #[error("a patch covers {0}")]
    PatchCovers(&'static str),
    #[error("a branch leads to code that is not equivalent to its original target")]
    Target,
    #[error("a piece runs on into code that is not equivalent")]
    FallThrough,
    #[error("an instruction differs from the original")]
    Instruction,
    #[error("an instruction that the loader changes was copied")]
    Relocated,
    #[error("code follows the end of a piece")]
    Filler,
    #[error("new code loops without doing the original's work")]
    NoProgress,
    #[error("the CFI or the handlers differ from the original's")]
    Cfi,
    #[error("exceptions are handled differently from the original")]
    Exceptions,
    #[error("flags that may be read later are changed")]
    LiveFlags,
    #[error("a value from a private table may be used for more than the jump")]
    LiveEntry,
    #[error("an indirect jump leads to no landing marker, in a file that demands one")]
    Unmarked,
    #[error("a store was added between an exclusive load and its store")]
    ExclusivePair,
    #[error("the index of a private table is not bounded")]
    Unbounded,
    #[error("the base of a private table is not the same on every path")]
    TableBase,
    #[error("a private table or its original is writable or out of place")]
    TablePlace,
    #[error("an entry of a private table is not equivalent to the original entry")]
    TableEntry,
    #[error("an inlined instruction needs a frame of its own")]
    Inlined,
    #[error("a register that may be read later differs from the original's")]
    StaleRegister,
    #[error("a copy compares with a return address of its original")]
    OwnReturnAddress,
    #[error("a copied trap lacks the code at which a signal handler resumes")]
    ResumedTrap,
    #[error("a claim about a piece is malformed, or does not hold on a way there")]
    Claim,
    #[error("the stack differs from the original's")]
    Stack,
    #[error("a stack slot differs, or is taken to be known, while a pointer may reach it")]
    SharedSlot,
    #[error("a signal or the runtime may overwrite a part of the stack that the original keeps")]
    RedZone,
    #[error("a table or a landing pad leads to a piece that is not right on its own")]
    Unproved,
    #[error("a piece has too many paths, or too long a one")]
    TooComplex,
    #[error("the relocations are not those of the input")]
    Relocations,
    #[error("a redirected pointer {0}")]
    Pointer(&'static str),
}

impl Problem {
    /// A fault of the whole file.
    pub fn in_file(self) -> Fault {
        Fault { origin: None, address: None, problem: self }
    }

    /// A fault at an output address, which no function is to blame for.
    pub fn at(self, address: u64) -> Fault {
        Fault { origin: None, address: Some(address), problem: self }
    }

    /// A fault at an output address, in the treatment of the input's `origin`.
    #[inline]
    pub fn between(self, address: u64, origin: u64) -> Fault {
        Fault { origin: Some(origin), address: Some(address), problem: self }
    }
}

/// Fails with `error` unless `condition` holds.
pub(crate) fn require<E>(condition: bool, error: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(error) }
}
