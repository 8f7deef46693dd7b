//! Reads x86-64 ELF files and recovers their functions.
//!
//! There are three levels, each borrowing the one before:
//!
//! 1. [`Binary`] is the file: segments, sections, relocations, symbols and unwind tables.
//! 2. [`Program`] is what one pass over all code shows: where functions are, what refers to code, and
//!    which functions must stay where they are ([`Pin`]).
//! 3. [`Function`] is one function in full: blocks, edges, jump tables and frame rules. It is recovered on
//!    demand, since most functions never run.

mod address_set;
mod calls;
pub mod elf;
mod error;
pub mod function;
pub mod limits;
pub mod map;
pub mod program;
pub mod snapshot;
pub mod unwind;
pub mod x86;

pub use address_set::AddressSet;
pub use elf::Binary;
pub use error::Error;
pub use function::Function;
pub use program::{Pin, Program};
