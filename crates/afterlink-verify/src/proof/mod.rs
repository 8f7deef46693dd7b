//! The proof of the new code: each piece on the premise that the pieces that it leads to are right.

mod cfi;
mod constants;
mod findings;
mod inference;
mod path;
mod termination;

use rayon::prelude::*;

pub use self::constants::Constants;
use self::findings::Findings;
use self::path::Prover;
use crate::analysis::{Callers, FlagVerdict, KnownTables, Liveness, Original};
use crate::context::Context;
use crate::fault::{Fault, Problem};
use crate::processor::Processor;

/// How many pieces one task proves.
const TASK_PIECES: usize = 4096;
/// How many tasks run before their findings are gathered, so that later ones reuse their memory.
const BATCH_TASKS: usize = 256;

/// The result of the proof.
pub struct Proof {
    pub faults: Vec<Fault>,
    pub instructions: usize,
    pub tables: usize,
}

/// Proves all pieces. The entries from old code must have been marked in `context`.
pub fn run<'a, P: Processor<'a>>(
    context: &'a Context<'a>,
    callers: &'a Callers,
    constants: &'a Constants<'a>,
) -> Proof {
    let phase = tracing::info_span!("verify new code").entered();
    let count = context.pieces.len();
    let run_task = |task: usize| {
        let mut prover = Prover::<P>::new(context, callers, constants);
        for piece in task * TASK_PIECES..count.min((task + 1) * TASK_PIECES) {
            prover.prove(piece);
        }
        prover.findings
    };
    let mut findings = Findings::default();
    for batch in Vec::from_iter(0..count.div_ceil(TASK_PIECES)).chunks(BATCH_TASKS) {
        // Hot code comes first and takes the longest to prove, so each task must be free to go to another thread.
        let parts: Vec<_> = batch.par_iter().with_max_len(1).map(|&task| run_task(task)).collect();
        parts.into_iter().for_each(|part| findings.append(part));
    }
    drop(phase);

    let _phase = tracing::info_span!("verify across pieces").entered();
    let mut faults = inference::retry(|| Prover::<P>::new(context, callers, constants), &mut findings);
    let (endless, clobbering) = rayon::join(
        || termination::check::<P>(context, &findings.idle_edges),
        || check_flags_behind_tables::<P>(context, callers, &findings),
    );
    faults.extend(endless.into_iter().chain(clobbering));
    let mut jumps: Vec<u64> = findings.dispatches.iter().map(|dispatch| dispatch.jump).collect();
    jumps.sort_unstable();
    jumps.dedup();
    Proof { faults, instructions: findings.instructions, tables: jumps.len() }
}

/// Searches again for readers of changed flags, now that the targets of the private tables are known.
fn check_flags_behind_tables<'a, P: Processor<'a>>(
    context: &'a Context<'a>,
    callers: &'a Callers,
    findings: &Findings,
) -> Vec<Fault> {
    let mut tables = KnownTables::default();
    for dispatch in &findings.dispatches {
        tables.entry(dispatch.old_jump).or_default().extend(&dispatch.old_targets);
    }
    for targets in tables.values_mut() {
        targets.sort_unstable();
        targets.dedup();
    }
    let scratch = || (Original::<P>::new(context), Liveness::new(callers));
    let faults = findings.clobbers.par_iter().map_init(scratch, |(original, liveness), clobber| {
        let is_live = liveness.flags(original, &tables, clobber.position, clobber.flags) == FlagVerdict::Live;
        is_live.then(|| Problem::LiveFlags.between(clobber.address, context.pieces.culprit(clobber.piece)))
    });
    faults.flatten().collect()
}
