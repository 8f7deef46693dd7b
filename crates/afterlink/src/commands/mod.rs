//! One module for each thing that a user can ask for. Each checks its paths first, so that slow work is never
//! wasted.

pub mod bolt;
pub mod cfg;
pub mod compare;
pub mod deploy;
pub mod instrument;
pub mod optimize;
pub mod profile;
pub mod record;
pub mod report;
pub mod stress;
pub mod tune;
pub mod verify;
