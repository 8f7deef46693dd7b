//! What the checker knows of AArch64. An instruction is decoded into a [`form::Form`], which gives both the registers that
//! it uses and what it does to a symbolic machine.

mod decode;
mod form;
mod isa;
mod memory;
mod processor;
mod registers;
mod semantics;
#[cfg(test)]
mod tests;

pub use self::isa::AArch64;
