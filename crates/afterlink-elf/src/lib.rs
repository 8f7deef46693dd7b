//! Reads linked ELF files: segments, sections, relocations, symbols, unwind tables, and the address map of a file
//! that afterlink wrote.
//!
//! It knows no more of instructions than the sizes of a few. That makes it the one crate that the rewriter and the checker can share.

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
pub use machine::{HugePages, Machine, Plain};
