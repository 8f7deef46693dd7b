//! Copies, transforms and links the code of an ELF file.
//!
//! Three transforms share one back end:
//!
//! ```text
//! instrument ┐
//! optimize   ├─ Draft ─ assemble ─ Assembled ─ link ─ output bytes
//! shuffle    ┘  (pieces of code,   (fragments with    (new segments, patches,
//!                in no order)       fix-ups)           unwind tables)
//! ```
//!
//! Original code and data keep their addresses. Whatever a transform does not copy, it branches to.

mod assemble;
mod draft;
mod elf;
mod error;
mod frames;
mod instrument;
mod landing_pads;
mod link;
mod optimize;
mod options;
mod runtime;
mod shuffle;
mod summary;

use afterlink_analysis::{Function, Pin, Program};
use rayon::prelude::*;

pub use error::Error;
pub use instrument::instrument;
pub use optimize::{Account, Changes, PlacedPiece, Successor, explain, optimize};
pub use options::{DebugInfo, Options, Pass, Selection, Selector, TailDuplication};
pub use shuffle::shuffle;
pub use summary::{LeftAlone, Moved, Summary};

/// A rewritten file, not yet checked.
pub struct Output {
    /// The whole file.
    pub bytes: Vec<u8>,
    /// What was done to it.
    pub summary: Summary,
}

/// Recovers each unpinned function that is `wanted` and passes it to `work`, in parallel. One that is not
/// understood is pinned. Results come in the order of the functions.
fn recover_each<'a, T: Send>(
    program: &'a Program<'a>,
    pins: &mut [Option<Pin>],
    wanted: impl Fn(usize) -> bool + Sync,
    work: impl Fn(usize, Function<'a>) -> T + Sync,
) -> Vec<T> {
    let candidates = pins.par_iter_mut().enumerate().filter(|(index, pin)| pin.is_none() && wanted(*index));
    let results = candidates.filter_map(|(index, pin)| {
        let recovered = Function::recover(program, &program.outlines[index]);
        recovered.map_err(|reason| *pin = Some(reason)).ok().map(|function| work(index, function))
    });
    results.collect()
}
