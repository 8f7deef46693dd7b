//! What a profile holds, and the two ways to obtain one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, live, stored};

/// How often each part of one binary ran. All addresses are link-time addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The identity of the binary's code.
    pub binary: u128,
    /// Whether any counts come from samples or from another build. A count of zero then means unseen, not never.
    pub is_estimate: bool,
    /// The functions that ran, by strictly ascending address.
    pub functions: Vec<FunctionProfile>,
}

/// The shape of one function, and its counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FunctionProfile {
    /// The entry point.
    pub address: u64,
    /// The symbol, if the binary has one.
    pub name: Option<String>,
    /// Every block, whether it ran or not. Ascending, adjacent blocks take the least space.
    pub blocks: Vec<BlockShape>,
    /// The edges between `blocks`, parallel ones included. Sorted by source, they take the least space.
    pub edges: Vec<EdgeCount>,
    /// The targets of indirect calls and jumps.
    pub indirect: Vec<IndirectCount>,
    /// The functions and strings that the code names, by rising site. They identify it in a later build.
    pub references: Vec<Reference>,
}

/// An instruction that names something outside its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    /// The address of the instruction.
    pub site: u64,
    /// What it names.
    pub to: Referent,
}

/// What a [`Reference`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Referent {
    /// The function at this address, by a direct call or tail call.
    Code(u64),
    /// A string or an imported function, by a hash of its text or name.
    Name(u32),
    /// Whatever an indirect call or jump reaches.
    Computed,
}

/// Enough about a basic block to recognise it in a later build.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockShape {
    /// The first instruction, or the table of a jump table's node.
    pub address: u64,
    /// The size in bytes; 0 marks a jump table's node.
    pub size: u32,
    /// The number of instructions.
    pub instructions: u32,
    /// A hash of the instructions; 0 if it is unknown.
    pub hash: u32,
}

/// How often control passed between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EdgeCount {
    /// The index of the source block; `None` is outside the function.
    pub from: Option<u32>,
    /// The index of the target block; `None` is outside the function.
    pub to: Option<u32>,
    /// The number of passes.
    pub count: u64,
}

/// How often an indirect call or jump reached one target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndirectCount {
    /// The address of the instruction.
    pub site: u64,
    /// Where it went; `None` stands for all targets in other files.
    pub target: Option<u64>,
    /// The number of transfers.
    pub count: u64,
}

impl Profile {
    /// Reads a stored profile or a live file. Programs may be counting into the latter meanwhile.
    pub fn read(path: &Path) -> Result<Profile, Error> {
        let read = || {
            let file = File::open(path)?;
            let mut bytes = Vec::new();
            (&file).take(stored::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == live::MAGIC {
                return live::read(&live::Source::file(&file)?);
            }
            if bytes == stored::MAGIC {
                stored::check_size(file.metadata()?.len())?;
                // A pipe has no size to check in advance.
                (&file).take(stored::MAX_SIZE).read_to_end(&mut bytes)?;
            }
            stored::parse(&bytes)
        };
        read().map_err(|error| error.in_file(path))
    }

    /// Parses the contents of a stored profile or a live file. Every block index of the result is in range.
    pub fn parse(bytes: &[u8]) -> Result<Profile, Error> {
        if bytes.starts_with(&live::MAGIC) {
            live::read(&live::Source::Bytes(bytes))
        } else {
            stored::parse(bytes)
        }
    }

    /// Whether nothing ran.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }
}

impl BlockShape {
    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.size.into())
    }

    pub(crate) fn is_code(&self) -> bool {
        self.size > 0
    }
}
