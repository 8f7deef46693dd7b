//! Runs a transform on many functions at once.

use afterlink_analysis::{Function, FunctionId, PinReason, Program};
use rayon::prelude::*;

/// Recovers each unpinned function that is `wanted` and passes it to `work`, in parallel. One that is not
/// understood, or that `work` gives up, is pinned. Results come in the order of the functions.
pub(crate) fn each<'a, T: Send>(
    program: &'a Program<'a>,
    pins: &mut [Option<PinReason>],
    wanted: impl Fn(FunctionId) -> bool + Sync,
    work: impl Fn(FunctionId, Function<'a>) -> Result<T, PinReason> + Sync,
) -> Vec<T> {
    let candidates = program.par_function_ids().zip(pins).filter(|(id, pin)| pin.is_none() && wanted(*id));
    let results = candidates.filter_map(|(id, pin)| {
        let result =
            Function::recover(program, &program.functions[id]).and_then(|function| work(id, function));
        result.map_err(|reason| *pin = Some(reason)).ok()
    });
    results.collect()
}
