//! Symbolic execution of two programs side by side. Nothing here knows a processor or a file.

mod facts;
mod machine;
mod stack;
mod term;

pub use self::facts::{Constant, Image};
pub use self::machine::{Access, Event, Machine, Registers, Segment, Side};
pub use self::stack::{Slot, Stack, WORD};
pub use self::term::{Field, Op, Term, Terms};
