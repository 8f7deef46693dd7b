//! The steps that commands are made of: scan, load profiles, rewrite, verify and write.

pub mod allocator;
pub mod debug_info;
pub mod load_profiles;
mod malloc;
pub mod outcome;
pub mod ranking;
pub mod sampling;
pub mod stage;
pub mod verified;

use afterlink_analysis::Program;
use afterlink_elf::Binary;

use crate::Stage;

pub(crate) fn scan<'a>(binary: &'a Binary<'a>, progress: &dyn Fn(Stage)) -> Program<'a> {
    progress(Stage::Scanning);
    Program::scan(binary)
}
