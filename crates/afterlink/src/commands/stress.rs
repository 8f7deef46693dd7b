//! Laying a binary out at random, to test afterlink on it.

use std::path::PathBuf;

use crate::fs::atomic_file::Destination;
use crate::fs::input::Input;
use crate::pipeline::scan;
use crate::pipeline::verified::Rewriter;
use crate::{Error, Outcome, RewriteOptions, Stage};

/// The arguments of [`stress`].
#[derive(Clone, Debug, Default)]
pub struct StressOptions {
    /// The executable or shared library to shuffle.
    pub binary: PathBuf,
    /// Where the shuffled file goes.
    pub output: PathBuf,
    /// Chooses the order of the blocks.
    pub seed: u64,
    /// What to move.
    pub rewrite: RewriteOptions,
}

/// Writes a binary with every function that can move in a random block order.
///
/// The result is slower than the input but must behave the same, which makes this a hard test of
/// afterlink on a new program. It needs no profile.
pub fn stress(options: &StressOptions, progress: impl Fn(Stage)) -> Result<Outcome, Error> {
    let input = Input::open(&options.binary)?;
    let destination = Destination::check(&options.output, &[("input", &options.binary)])?;
    let binary = input.parse()?;
    let program = scan(&binary, &progress);
    Rewriter::new(&input, &program, &options.rewrite, &progress)?.stress(options.seed, &destination)
}
