//! The transform that makes a program faster: copies the code that ran, and improves it by its counts.
//!
//! After the [`Plan`] is made, each function is recovered, rewritten and emitted on its own, so that only a few are in
//! memory at a time.

use std::mem::take;

use afterlink_analysis::{Function, FunctionId, PinReason, Program};
use afterlink_arch::Unencodable;
use afterlink_elf::InputAddress;
use afterlink_elf::instruction_map::InstructionMap;
use afterlink_profile::{Profile, Uncounted};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counts::{CountSource, Measured};
use crate::emit::{self, CopyId, Emitted, FragmentId};
use crate::ids::{Id, IdVec};
use crate::link::{self, Link};
use crate::passes::cost::Estimate;
use crate::passes::function_order::{self, Caller};
use crate::passes::select::{self, Prospect};
use crate::passes::{self, Plan, align, budget, fold};
use crate::remarks::{self, PlacedOrder, Remarks};
use crate::{EarlierLayout, Error, LeftOut, Options, Output, Pass, Summary, recover};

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
    let mut pins = options.pins(program, |id| counts.has_run(id))?;
    let earlier_layout = EarlierLayout::find(program.binary, profile).filter(|_| options.runs(Pass::Select));
    if let Some(layout) = &earlier_layout {
        layout.pin(program, &counts, &mut pins);
    }
    let (mut output, all_remarks) = run(program, &counts, options, pins, lists_pieces)?;
    output.summary.earlier_layout = earlier_layout;
    let moved = output.summary.moved.iter().filter_map(|function| program.function_at(function.address));
    let fast_enough = output.summary.left_alone.iter().filter(|it| it.reason == PinReason::NoGain);
    let executed = moved.map(|id| counts.executed(id)).chain(fast_enough.map(|it| it.executed));
    let covered = executed.map(|count| count as f64).sum::<f64>() / counts.instructions().max(1.0);
    (output.summary.coverage, output.summary.uncounted) =
        (Some(covered.min(1.0)), Uncounted::of(profile, program));
    Ok((output, all_remarks))
}

/// Runs all passes on `counts`, for the functions that `pins` leave free. Remarks list the pieces of their copies only if
/// `lists_pieces`.
pub(crate) fn run(
    program: &Program,
    counts: &dyn CountSource,
    options: &Options,
    mut pins: Vec<Option<PinReason>>,
    lists_pieces: bool,
) -> Result<(Output, Vec<Remarks>), Error> {
    let mut plan = Plan::new(program, counts, options, &pins)?;
    passes::make_templates(&mut plan, &mut pins);

    let phase = tracing::info_span!("optimize").entered();
    let results = recover::each(
        program,
        &mut pins,
        |id| plan.has_own_copy(id),
        |id, function| optimize_one(&plan, id, function, lists_pieces),
    );
    let (emitted, (prospects, (callers, remarks))): (Vec<_>, (Vec<_>, (_, Vec<Remarks>))) =
        results.flatten().unzip();
    plan.drop_templates();
    let ir = remarks.iter().map(|remarks| remarks.listing.as_str()).collect();
    let gains = select::gains(&plan, &emitted, &prospects, &remarks);
    drop(prospects);
    let mut copies = Copies { plan: &plan, emitted: emitted.into(), callers, remarks, gains, pins };
    copies.drop_incomplete();
    if plan.runs(Pass::Select) && counts.scrambler(0).is_none() {
        copies.retain(&copies.with_resumed(select::paying(&plan, &copies.gains)), PinReason::NoGain);
    }
    copies.retain(&link::within_reach(program, copies.emitted.iter()), PinReason::OutOfReach);
    copies.drop_incomplete();
    drop(phase);
    let ((bytes, origins), left_out) = copies.link_within_limit()?;

    let Copies { emitted, remarks, pins, .. } = copies;
    let total = |figure: &dyn Fn(&Remarks) -> u64| remarks.iter().map(figure).fold(0, u64::saturating_add);
    let stayed =
        pins.iter().filter(|pin| matches!(pin, Some(PinReason::NoGain | PinReason::EarlierLayout))).count();
    let changes = |pass| if pass == Pass::Select { stayed as u64 } else { total(&|it| it.changes[pass]) };
    let summary = Summary {
        taken_branches: Some((total(&|it| it.taken_branches.0), total(&|it| it.taken_branches.1))),
        passes: Pass::ALL.iter().map(|&pass| (pass, changes(pass))).collect(),
        left_out: (left_out.functions > 0).then_some(left_out),
        ir,
        ..Summary::new(program, &emitted, &pins, |id| counts.executed(id))?
    };
    Ok((Output { bytes, summary, origins }, remarks))
}

/// The copies that are still wanted. All but `pins` have one item for each.
struct Copies<'p, 'a> {
    plan: &'p Plan<'a>,
    emitted: IdVec<CopyId, Emitted>,
    callers: Vec<Caller>,
    remarks: Vec<Remarks>,
    gains: Vec<f64>,
    pins: Vec<Option<PinReason>>,
}

/// The bytes of an output, and the origins of its new code.
type Linked = (Vec<u8>, InstructionMap);

impl Copies<'_, '_> {
    /// Drops the copies that `keep` does not mark, for `reason`.
    fn retain(&mut self, keep: &[bool], reason: PinReason) {
        fn marked<T>(items: impl IntoIterator<Item = T>, keep: &[bool]) -> Vec<T> {
            items.into_iter().zip(keep).filter_map(|(item, &keep)| keep.then_some(item)).collect()
        }
        for (copy, _) in self.emitted.iter().zip(keep).filter(|(_, keep)| !**keep) {
            for id in select::originals(self.plan.program, copy) {
                self.pins[id] = Some(reason);
            }
        }
        self.emitted = marked(take(&mut self.emitted), keep).into();
        self.callers = marked(take(&mut self.callers), keep);
        self.remarks = marked(take(&mut self.remarks), keep);
        self.gains = marked(take(&mut self.gains), keep);
    }

    /// Adds to the copies that `keep` marks those into which they make late calls.
    fn with_resumed(&self, mut keep: Vec<bool>) -> Vec<bool> {
        let positions: FxHashMap<_, _> = self.emitted.iter().map(|copy| copy.address).zip(0..).collect();
        let mut pending: Vec<usize> = (0..keep.len()).filter(|&position| keep[position]).collect();
        while let Some(position) = pending.pop() {
            let resumed =
                self.emitted[CopyId::new(position)].resumed_functions().map(|function| positions[&function]);
            pending.extend(resumed.filter(|&callee| !std::mem::replace(&mut keep[callee], true)));
        }
        keep
    }

    /// Drops the copies that make late calls into one that is missing.
    fn drop_incomplete(&mut self) {
        loop {
            let present: FxHashSet<_> = self.emitted.iter().map(|copy| copy.address).collect();
            let is_complete =
                |copy: &Emitted| copy.resumed_functions().all(|function| present.contains(&function));
            let keep: Vec<bool> = self.emitted.iter().map(is_complete).collect();
            if !keep.contains(&false) {
                return;
            }
            self.retain(&keep, Unencodable.into());
        }
    }

    /// Links as many copies as fit. A limit that the user has set is held to the byte, which can take several tries.
    fn link_within_limit(&mut self) -> Result<(Linked, LeftOut), Error> {
        let (plan, mut left_out) = (self.plan, LeftOut::default());
        let whole_gain: f64 = self.gains.iter().map(|gain| gain.max(0.0)).sum();
        let input_size = plan.program.binary.bytes.len() as f64;
        let mut excess = if plan.options.max_growth.is_some() {
            0
        } else {
            budget::usual_excess(plan, &self.emitted, &self.gains)
        };
        let mut least_cut = 1;
        loop {
            if excess > 0 {
                let keep = self.with_resumed(budget::fitting(plan, &self.emitted, &self.gains, excess));
                for ((copy, gain), _) in self.emitted.iter().zip(&self.gains).zip(&keep).filter(|it| !*it.1) {
                    left_out.functions += copy.originals().count();
                    left_out.bytes += budget::size(copy);
                    left_out.share_of_gain += gain.max(0.0) / whole_gain.max(1.0);
                }
                self.retain(&keep, PinReason::SizeLimit);
            }
            let (linked, order) = self.link()?;
            let growth = linked.0.len() as f64 - input_size;
            let allowed = plan.options.max_growth.map_or(growth, |percent| input_size * percent / 100.0);
            if growth <= allowed {
                remarks::number_pieces(&mut self.remarks, &order);
                return Ok((linked, left_out));
            } else if self.emitted.is_empty() {
                return Err(Error::GrowthLimit((growth / input_size * 1000.0).ceil() / 10.0));
            }
            // Segments end on whole pages, so a small cut may save nothing.
            excess = ((growth - allowed).ceil() as u64).max(least_cut);
            least_cut = least_cut.saturating_mul(4);
        }
    }

    /// Returns the output, and the order of the fragments in it.
    fn link(&mut self) -> Result<(Linked, Vec<FragmentId>), Error> {
        let Self { plan, emitted: copies, pins, .. } = self;
        let ranking = function_order::rank(plan, copies, &self.callers, &mut self.remarks);
        let order = link::by_temperature(copies, &ranking);

        // Some private tables count from the first entry of their original, which must then keep its value.
        let bases: FxHashSet<_> =
            copies.iter().flat_map(|copy| copy.tables.iter()).filter_map(|table| table.base).collect();
        let mut redirected = Vec::new();
        for remarks in &mut self.remarks {
            if plan.redirected.contains(&remarks.address) && !bases.contains(&InputAddress(remarks.address)) {
                remarks.changes[Pass::RedirectPointers] = 1;
                redirected.push(InputAddress(remarks.address));
            }
        }
        let (program, form) = (plan.program, plan.options.form());
        let link = Link {
            program,
            pins,
            copies,
            order: &order,
            redirected: &redirected,
            runtime: None,
            form,
            allocator: plan.options.allocator.as_deref(),
        };
        Ok((link.run()?, order))
    }
}

/// A copy, with its prospects, its place in the call graph and the remarks on it.
type Optimized = (Emitted, (Prospect, (Caller, Remarks)));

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
    emit::complete_layout(&mut body, &mut layout);
    let placed = lists_pieces.then(|| PlacedOrder::new(&body, &layout));
    let mut estimate = Estimate::of(plan, &weighted, &body, &layout);
    let mut copy = emit::emit(body, &layout, plan.options.is_debuggable)?;
    estimate.locate(&copy.places, copy.fragments[0].bytes.len());
    align::choose_offset(plan, &estimate, &mut copy);
    let prospect =
        Prospect::new(estimate.gain(plan, &weighted, &copy, &remarks.promoted), &weighted, &remarks);

    fold::admit_twins(&mut copy, &twins, &mut remarks);
    remarks.taken_branches = (weighted.taken_branches(), copy.taken_branches);
    if let Some(placed) = placed {
        placed.finish(&copy, weighted.function.blocks.len(), &mut remarks);
    }
    Ok(Some((copy, (prospect, (caller, remarks)))))
}
