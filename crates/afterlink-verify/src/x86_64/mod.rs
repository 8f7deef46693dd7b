//! What the checker knows of x86-64.

mod decode;
mod isa;
#[cfg(all(test, target_arch = "x86_64"))]
mod pairs;
mod processor;
mod registers;
mod semantics;

pub use self::isa::X86_64;
