//! Runs a transform on many functions at once.

use afterlink_analysis::{Function, Pin, Program};
use rayon::prelude::*;

/// Recovers each unpinned function that is `wanted` and passes it to `work`, in parallel. One that is not
/// understood, or that `work` gives up, is pinned. Results come in the order of the functions.
pub(crate) fn each<'a, T: Send>(
    program: &'a Program<'a>,
    pins: &mut [Option<Pin>],
    wanted: impl Fn(usize) -> bool + Sync,
    work: impl Fn(usize, Function<'a>) -> Result<T, Pin> + Sync,
) -> Vec<T> {
    let candidates = pins.par_iter_mut().enumerate().filter(|(index, pin)| pin.is_none() && wanted(*index));
    let results = candidates.filter_map(|(index, pin)| {
        let result =
            Function::recover(program, &program.outlines[index]).and_then(|function| work(index, function));
        result.map_err(|reason| *pin = Some(reason)).ok()
    });
    results.collect()
}
