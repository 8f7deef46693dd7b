//! Reads linked ELF files: segments, sections, relocations, symbols, unwind tables, and the address map of a file
//! that afterlink wrote.
//!
//! It knows no more of instructions than the sizes of a few. That makes it the one crate that the rewriter and the checker can share.

mod aarch64;
mod address;
mod address_index;
mod address_set;
pub mod claims;
mod error;
pub mod file;
pub mod instruction_map;
pub mod limits;
mod machine;
pub mod map;
pub mod snapshot;
mod x86_64;

pub use address::{InputAddress, OutputAddress};
pub use address_index::AddressIndex;
pub use address_set::AddressSet;
pub use error::Error;
pub use file::{Binary, unwind};
pub use machine::{HugePages, Machine, Plain, Processor};

impl Processor {
    /// What the formats say about it.
    pub fn machine(self) -> &'static Machine {
        match self {
            Self::X86_64 => &x86_64::MACHINE,
            Self::AArch64 => &aarch64::MACHINE,
        }
    }
}

impl std::fmt::Display for Processor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.machine().name)
    }
}
