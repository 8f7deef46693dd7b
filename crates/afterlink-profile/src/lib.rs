//! Execution profiles: formats, merging and matching to a binary.
//!
//! A [`Profile`] is read from either of two files: the compact stored format that
//! [`Profile::to_bytes`] writes, or the [`live`] file that instrumented programs count into.

pub mod attach;
mod codec;
mod error;
pub mod estimate;
pub mod live;
mod merge;
mod model;
mod stored;

pub use error::Error;
pub use model::{BlockShape, EdgeCount, FunctionProfile, IndirectCount, Profile};
