//! Execution profiles: formats, merging and matching to a binary.
//!
//! A [`Profile`] holds the counts and the shapes of one binary's functions. It is read from the compact stored
//! format that [`Profile::to_bytes`] writes, or from the [`live`] file that instrumented programs count into.
//! Everything else becomes one with the binary at hand:
//!
//! | Source | Becomes a profile by |
//! |---|---|
//! | A file in any format, of this build or another | [`Recording::read`], then [`Recording::fit`] |
//! | A file with profiles of several binaries | [`Bundle::add_file`], then [`Bundle::fit`] |
//! | Samples | [`samples::Events::into_profile`] |
//! | Samples of an optimized file | [`Aggregated::mapped_back`], then [`Recording::fit`] |

mod compare;
mod error;
mod formats;
mod matching;
mod model;
pub mod samples;
mod stale;

pub use compare::{Difference, Disagreement, Label, Overview};
pub use error::Error;
pub use formats::{Aggregated, Bundle, Fdata, Overshadowed, Recording, Yaml, live};
pub use matching::{Fitted, attach, estimate};
pub use model::{
    BlockShape, EdgeCount, FunctionProfile, IndirectCount, Profile, Reference, Referent, Uncounted,
};
pub use stale::carried_measurements;
