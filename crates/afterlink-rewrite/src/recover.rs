//! Runs a transform on many functions at once.

use afterlink_analysis::{Function, FunctionId, PinReason, Program};
use rayon::prelude::*;

/// How many functions are worked on before their results are handed over.
const BATCH: usize = 1 << 14;
/// How many one thread takes at a time. Their sizes vary so much that a longer run can leave the other threads idle.
const TASK: usize = 16;

/// Recovers each unpinned function that is `wanted` and passes it to `work`, in parallel. One that is not
/// understood, or that `work` gives up, is pinned. Results come in the order of the functions.
///
/// They come a batch at a time, so that the next batch reuses the memory of what the caller does not keep.
pub(crate) fn each<'a, T: Send>(
    program: &'a Program<'a>,
    pins: &mut [Option<PinReason>],
    wanted: impl Fn(FunctionId) -> bool + Sync,
    work: impl Fn(FunctionId, Function<'a>) -> Result<T, PinReason> + Sync,
) -> impl Iterator<Item = T> {
    let mut candidates =
        program.function_ids().zip(pins).filter(move |(id, pin)| pin.is_none() && wanted(*id));
    let batches = std::iter::from_fn(move || {
        let batch: Vec<_> = candidates.by_ref().take(BATCH).collect();
        let results = batch.into_par_iter().with_max_len(TASK).map(|(id, pin)| {
            let result =
                Function::recover(program, &program.functions[id]).and_then(|function| work(id, function));
            result.map_err(|reason| *pin = Some(reason)).ok()
        });
        Some(results.collect::<Vec<_>>()).filter(|results| !results.is_empty())
    });
    batches.flatten().flatten()
}
