//! The transform that makes a program faster: copies the code that ran, and improves it by its counts.
//!
//! After the [`Plan`] is made, each function is recovered, rewritten and emitted on its own, so that only a few are in
//! memory at a time.

use afterlink_analysis::{Function, FunctionId, PinReason, Program};
use afterlink_elf::InputAddress;
use afterlink_profile::{Profile, Uncounted};
use rustc_hash::FxHashSet;

use crate::counts::{CountSource, Measured};
use crate::emit::{self, Emitted};
use crate::ids::IdVec;
use crate::link::{self, Link};
use crate::passes::function_order::{self, Caller};
use crate::passes::{self, Plan, budget, fold};
use crate::remarks::{self, PlacedOrder, Remarks};
use crate::{Error, Options, Output, Pass, Summary, recover};

/// Copies and optimizes the functions that `profile` has seen run. No profile can change what the program does.
pub fn optimize(program: &Program, profile: &Profile, options: &Options) -> Result<Output, Error> {
    Ok(run_measured(program, profile, options, false)?.0)
}

/// Like [`optimize`], and also gives the remarks on each copy, by the address of its original.
pub fn explain(
    program: &Program,
    profile: &Profile,
    options: &Options,
) -> Result<(Output, Vec<Remarks>), Error> {
    run_measured(program, profile, options, true)
}

fn run_measured(
    program: &Program,
    profile: &Profile,
    options: &Options,
    lists_pieces: bool,
) -> Result<(Output, Vec<Remarks>), Error> {
    let counts = Measured::new(program, profile);
    let (mut output, all_remarks) = run(program, &counts, options, lists_pieces)?;
    let moved = output.summary.moved.iter().filter_map(|function| program.function_at(function.address));
    let covered = moved.map(|id| counts.executed(id) as f64).sum::<f64>() / counts.instructions().max(1.0);
    (output.summary.coverage, output.summary.uncounted) =
        (Some(covered.min(1.0)), Uncounted::of(profile, program));
    Ok((output, all_remarks))
}

/// Runs all passes on `counts`. Remarks list the pieces of their copies only if `lists_pieces`.
pub(crate) fn run(
    program: &Program,
    counts: &dyn CountSource,
    options: &Options,
    lists_pieces: bool,
) -> Result<(Output, Vec<Remarks>), Error> {
    let mut pins = options.pins(program, |id| counts.has_run(id))?;
    let plan = Plan::new(program, counts, options, &mut pins)?;

    let phase = tracing::info_span!("optimize").entered();
    let results = recover::each(
        program,
        &mut pins,
        |id| plan.has_own_copy(id),
        |id, function| optimize_one(&plan, id, function, lists_pieces),
    );
    let results: Vec<_> = results.into_iter().flatten().collect();
    let ir = results.iter().map(|(_, (_, remarks))| remarks.listing.as_str()).collect();
    let (copies, (callers, mut all_remarks)): (Vec<Emitted>, (Vec<Caller>, Vec<Remarks>)) =
        budget::trim(&plan, results).into_iter().unzip();
    drop(phase);
    let copies = IdVec::from(copies);
    let order =
        link::by_temperature(&copies, &function_order::rank(&plan, &copies, &callers, &mut all_remarks));
    remarks::number_pieces(&mut all_remarks, &order);

    // Some private tables count from the first entry of their original, which must then keep its value.
    let bases: FxHashSet<_> =
        copies.iter().flat_map(|copy| copy.tables.iter()).filter_map(|table| table.base).collect();
    let mut redirected = Vec::new();
    for remarks in &mut all_remarks {
        if plan.redirected.contains(&remarks.address) && !bases.contains(&InputAddress(remarks.address)) {
            remarks.changes[Pass::RedirectPointers] = 1;
            redirected.push(InputAddress(remarks.address));
        }
    }

    let total =
        |figure: &dyn Fn(&Remarks) -> u64| all_remarks.iter().map(figure).fold(0, u64::saturating_add);
    let summary = Summary {
        taken_branches: Some((total(&|it| it.taken_branches.0), total(&|it| it.taken_branches.1))),
        passes: Pass::ALL.iter().map(|&pass| (pass, total(&|it| it.changes[pass]))).collect(),
        ir,
        ..Summary::new(program, &copies, &pins, |id| counts.executed(id))?
    };
    let is_debuggable = options.is_debuggable;
    let link = Link {
        program,
        pins: &pins,
        copies: &copies,
        order: &order,
        redirected: &redirected,
        runtime: None,
        is_debuggable,
        allocator: options.allocator.as_deref(),
    };
    let (bytes, origins) = link.run()?;
    Ok((Output { bytes, summary, origins }, all_remarks))
}

/// A copy, with its place in the call graph and the remarks on it.
type Optimized = (Emitted, (Caller, Remarks));

/// Returns `None` if the counts leave no block running.
fn optimize_one<'a>(
    plan: &Plan<'a>,
    id: FunctionId,
    function: Function<'a>,
    lists_pieces: bool,
) -> Result<Option<Optimized>, PinReason> {
    let Some((weighted, twins)) = fold::weigh_with_twins(&plan.folding, plan.counts, id, function) else {
        return Ok(None);
    };
    let mut remarks = Remarks { address: weighted.function.address(), ..Remarks::default() };
    let (mut body, mut layout) = passes::run(plan, &weighted, &mut remarks);
    let caller = Caller::new(&weighted, &body, &layout[0]);

    emit::set_entry_apart(&mut body, &layout[0]);
    emit::bring_pads_within_reach(&mut body, &mut layout);
    let placed = lists_pieces.then(|| PlacedOrder::new(&body, &layout));
    let mut copy = emit::emit(body, &layout, plan.options.is_debuggable)?;

    fold::admit_twins(&mut copy, &twins, &mut remarks);
    remarks.taken_branches = (weighted.taken_branches(), copy.taken_branches);
    if let Some(placed) = placed {
        placed.finish(&copy, weighted.function.blocks.len(), &mut remarks);
    }
    Ok(Some((copy, (caller, remarks))))
}
