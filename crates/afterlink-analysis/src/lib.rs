//! Finds the functions of an ELF file, and recovers their control flow.
//!
//! There are two levels above the file, each borrowing the one before:
//!
//! 1. [`Program`] is what one pass over all code shows: where functions are, what refers to code, and
//!    which functions must stay where they are ([`PinReason`]).
//! 2. [`Function`] is one function in full: blocks, edges, jump tables and CFI rows. It is recovered on
//!    demand, since most functions never run.

pub mod function;
pub mod program;
pub mod values;

pub use function::Function;
pub use program::{FunctionId, PinReason, Program};
