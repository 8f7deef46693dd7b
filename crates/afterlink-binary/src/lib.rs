//! Reads x86-64 ELF files and recovers their functions.

mod address_set;
pub mod elf;
mod error;
pub mod map;
pub mod unwind;

pub use address_set::AddressSet;
pub use elf::Binary;
pub use error::Error;
