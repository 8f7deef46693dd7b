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
//! | Samples | [`events::Events::into_profile`] |
//! | Samples of an optimized file | [`mapped::map_back`], then [`Recording::fit`] |

mod aggregated;
pub mod attach;
mod bundle;
mod codec;
mod compare;
mod error;
pub mod estimate;
pub mod events;
mod fdata;
mod guess;
pub mod live;
pub mod mapped;
mod merge;
mod model;
mod passage;
mod recording;
mod shape;
mod stale;
mod stored;
mod text;
mod uncounted;

pub use aggregated::Aggregated;
pub use bundle::Bundle;
pub use compare::{Difference, Disagreement, Label, Overview};
pub use error::Error;
pub use fdata::Fdata;
pub use model::{BlockShape, EdgeCount, FunctionProfile, IndirectCount, Profile, Reference, Referent};
pub use recording::{Fitted, Recording};
pub use stale::carried_measurements;
pub use uncounted::Uncounted;
