//! Copies, transforms and links the code of an ELF file.
//!
//! Three transforms share one IR and one back end:
//!
//! ```text
//!                        ┌ instrument ┐
//! Function ─ ir::Body ───┤            ├─ emit ─ fragments ─ link ─ output bytes
//!                        └ passes ────┘
//!                          (for optimize and stress)
//! ```
//!
//! Original code and data keep their addresses. Whatever a transform does not copy, it branches to.

mod counts;
mod elf;
mod emit;
mod error;
mod ids;
mod instrument;
mod ir;
mod link;
mod optimize;
mod options;
mod pass;
mod passes;
mod recover;
mod remarks;
mod runtime;
mod selection;
mod stress;
mod summary;

pub use crate::elf::check_takes_allocator;
use afterlink_elf::instruction_map::InstructionMap;
pub use error::Error;
pub use instrument::instrument;
pub use optimize::{explain, optimize};
pub use options::{DebugInfo, Options, TailDuplication};
pub use pass::Pass;
pub use passes::earlier_layout::EarlierLayout;
pub use remarks::{Changes, PlacedPiece, Remarks, Successor};
pub use selection::{Selection, Selector};
pub use stress::stress;
pub use summary::{LeftAlone, LeftOut, Moved, Summary};

/// A rewritten file, not yet checked.
pub struct Output {
    /// The whole file.
    pub bytes: Vec<u8>,
    /// What was done to it.
    pub summary: Summary,
    /// The origin of every new instruction, if [`Options::is_debuggable`] is set.
    pub origins: InstructionMap,
}
