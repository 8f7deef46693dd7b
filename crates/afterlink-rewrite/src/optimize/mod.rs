//! The transform that makes a program faster: copies the code that ran, and improves it by its counts.
//!
//! Decisions that span functions come first and are kept in a [`Plan`]. Each function is then recovered,
//! rewritten and assembled on its own, so that only a few are in memory at a time.

mod account;
mod align;
mod block_order;
mod budget;
mod evidence;
mod fold;
mod function_order;
mod inline;
mod lower;
mod promote;
mod propagate;
mod tails;
mod thread;

use afterlink_analysis::{Function, Pin, Program};
use afterlink_profile::{Profile, Uncounted};
use rustc_hash::{FxHashMap, FxHashSet};

use self::account::Sketch;
pub use self::account::{Account, Changes, PlacedPiece, Successor};
use self::evidence::Measured;
pub(crate) use self::evidence::{Evidence, Weighted};
use self::fold::Folding;
use self::function_order::Caller;
use self::inline::Template;
use crate::assemble::{self, Assembled};
use crate::link::{self, Link};
use crate::{Error, Options, Output, Pass, Summary};

/// What the passes share.
struct Plan<'a> {
    program: &'a Program<'a>,
    options: &'a Options,
    evidence: &'a dyn Evidence,
    /// Whether each function, by index, is to get a copy or share one.
    moves: Vec<bool>,
    folding: Folding,
    /// The code to run in place of a call, by the callee's address.
    templates: FxHashMap<u64, Template>,
    /// The functions whose pointers will lead to their copies.
    redirected: FxHashSet<u64>,
    /// Whether accounts are to list the pieces of their copies.
    lists_pieces: bool,
}

impl Plan<'_> {
    fn runs(&self, pass: Pass) -> bool {
        self.options.runs(pass)
    }

    /// Whether `count` is at least this many parts per million of all executed instructions. Thresholds are
    /// relative, so that the length of the training run does not matter.
    fn is_hot(&self, count: u64, parts_per_million: f64) -> bool {
        count > 0 && count as f64 * 1e6 >= parts_per_million * self.evidence.instructions()
    }
}

/// Copies and optimizes the functions that `profile` has seen run. No profile can change what the program does.
pub fn optimize(program: &Program, profile: &Profile, options: &Options) -> Result<Output, Error> {
    Ok(run_measured(program, profile, options, false)?.0)
}

/// Like [`optimize`], and also gives an account of each copy, by the address of its original.
pub fn explain(
    program: &Program,
    profile: &Profile,
    options: &Options,
) -> Result<(Output, Vec<Account>), Error> {
    run_measured(program, profile, options, true)
}

fn run_measured(
    program: &Program,
    profile: &Profile,
    options: &Options,
    lists_pieces: bool,
) -> Result<(Output, Vec<Account>), Error> {
    let evidence = Measured::new(program, profile);
    let (Output { bytes, summary }, accounts) = run_passes(program, &evidence, options, lists_pieces)?;
    let moved = summary.moved.iter().filter_map(|function| program.outline_at(function.address));
    let covered =
        moved.map(|index| evidence.executed(index) as f64).sum::<f64>() / evidence.instructions().max(1.0);
    let (coverage, uncounted) = (Some(covered.min(1.0)), Uncounted::of(profile, program));
    Ok((Output { bytes, summary: Summary { coverage, uncounted, ..summary } }, accounts))
}

/// Runs all passes on the counts that `evidence` gives.
pub(crate) fn run(program: &Program, evidence: &dyn Evidence, options: &Options) -> Result<Output, Error> {
    Ok(run_passes(program, evidence, options, false)?.0)
}

fn run_passes(
    program: &Program,
    evidence: &dyn Evidence,
    options: &Options,
    lists_pieces: bool,
) -> Result<(Output, Vec<Account>), Error> {
    let mut pins = options.pins(program, |index| evidence.has_run(index))?;
    let plan = Plan { lists_pieces, ..make_plan(program, evidence, options, &mut pins) };

    let phase = tracing::info_span!("optimize").entered();
    let has_own_copy = |index: usize| plan.moves[index] && plan.folding.keeper(index) == index;
    let results = crate::recover_each(program, &mut pins, has_own_copy, |index, function| {
        optimize_one(&plan, index, function)
    });
    let (copies, (callers, mut accounts)): (Vec<Assembled>, (Vec<Caller>, Vec<Account>)) =
        budget::trim(&plan, results.into_iter().flatten().collect()).into_iter().unzip();
    drop(phase);
    let order = link::by_temperature(&copies, &function_order::rank(&plan, &copies, &callers, &mut accounts));
    account::number_pieces(&mut accounts, &order);

    // Some private tables count from the first entry of their original, which must then keep its value.
    let bases: FxHashSet<u64> =
        copies.iter().flat_map(|copy| &copy.tables).filter_map(|table| table.base).collect();
    let mut redirected = Vec::new();
    for account in &mut accounts {
        if plan.redirected.contains(&account.address) && !bases.contains(&account.address) {
            account.changes[Pass::RedirectPointers] = 1;
            redirected.push(account.address);
        }
    }

    let total = |figure: &dyn Fn(&Account) -> u64| accounts.iter().map(figure).fold(0, u64::saturating_add);
    let summary = Summary {
        taken_branches: Some((total(&|it| it.taken_branches.0), total(&|it| it.taken_branches.1))),
        passes: Pass::ALL.iter().map(|&pass| (pass, total(&|it| it.changes[pass]))).collect(),
        ..Summary::new(program, &copies, &pins, |index| evidence.executed(index))?
    };
    let bytes = Link {
        program,
        pins: &pins,
        copies: &copies,
        order: &order,
        redirected: &redirected,
        runtime: None,
        is_debuggable: options.is_debuggable,
    }
    .run()?;
    Ok((Output { bytes, summary }, accounts))
}

fn make_plan<'a>(
    program: &'a Program<'a>,
    evidence: &'a dyn Evidence,
    options: &'a Options,
    pins: &mut [Option<Pin>],
) -> Plan<'a> {
    let _phase = tracing::info_span!("plan").entered();
    let moves =
        pins.iter().enumerate().map(|(index, pin)| pin.is_none() && evidence.has_run(index)).collect();
    let (folding, templates, redirected, lists_pieces) = Default::default();
    let mut plan = Plan { program, options, evidence, moves, folding, templates, redirected, lists_pieces };
    if plan.runs(Pass::Fold) {
        plan.folding = Folding::find(program, &plan.moves);
    }
    (plan.templates, plan.redirected) =
        rayon::join(|| inline::templates(&plan, pins), || redirectable(&plan));
    plan
}

/// Twins keep their old addresses, which must stay distinct.
fn redirectable(plan: &Plan) -> FxHashSet<u64> {
    if !plan.runs(Pass::RedirectPointers) {
        return FxHashSet::default();
    }
    let own = plan
        .program
        .outlines
        .iter()
        .enumerate()
        .filter(|&(index, _)| plan.moves[index] && !plan.folding.is_shared(index));
    plan.program.redirectable(own.map(|(_, outline)| outline.address)).into_iter().collect()
}

/// Returns `None` if the evidence leaves no block running.
fn optimize_one<'a>(
    plan: &Plan<'a>,
    index: usize,
    function: Function<'a>,
) -> Option<(Assembled, (Caller, Account))> {
    let (weighted, twins) = fold::weigh_with_twins(plan, index, function)?;
    let mut account = Account { address: weighted.function.address(), ..Account::default() };
    let mut draft = lower::draft(plan, &weighted, &mut account);
    account.changes[Pass::ThreadJumps] = thread::thread_jumps(plan, &mut draft);
    let mut sequences = block_order::arrange(plan, &draft);
    if tails::duplicate(plan, &mut draft, &sequences[0], &mut account) {
        sequences = block_order::arrange(plan, &draft);
    }
    block_order::note_changes(&draft, &sequences, &mut account.changes);
    sequences[0].alignment = align::entry_alignment(plan, &draft, &mut account.changes);
    let caller = Caller::new(&weighted, &draft, &sequences[0]);
    draft.set_entry_apart(&sequences[0].pieces);
    crate::landing_pads::bring_within_reach(&mut draft, &mut sequences);
    let sketch = plan.lists_pieces.then(|| Sketch::new(&draft, &sequences, &account));
    let mut copy = assemble::assemble(draft, &sequences);
    fold::admit_twins(&mut copy, &twins, &mut account);
    account.taken_branches = (weighted.taken_branches(), copy.taken_branches);
    if let Some(sketch) = sketch {
        sketch.finish(&copy, weighted.function.blocks.len(), &mut account);
    }
    Some((copy, (caller, account)))
}
