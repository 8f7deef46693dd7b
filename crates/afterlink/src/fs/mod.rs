//! Reading inputs, and writing outputs so that a failure or a signal loses nothing.

pub mod atomic_dir;
pub mod atomic_file;
pub mod attributes;
pub mod digest;
pub mod input;
pub mod locate;
pub mod temporary;
