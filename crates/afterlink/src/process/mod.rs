//! Running the user's commands, and cleaning up after them.

pub mod census;
pub mod child;
pub mod command;
mod descendants;
pub mod diagnose;
pub mod namespace;
pub mod replay;
pub mod signals;
pub mod training;
pub mod workspace;
