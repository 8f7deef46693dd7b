//! The optimizations.
//!
//! Decisions that span functions come first, and are kept in a [`Plan`]. [`run`] then takes one function through all
//! passes. A pass changes a [`Body`] and returns how many places it changed. Each may run again, after any other.

pub(crate) mod align;
mod allocate;
mod block_choice;
mod block_order;
pub(crate) mod budget;
mod calls;
pub(crate) mod cost;
mod direct_calls;
mod drop_guards;
mod duplicate_tails;
pub(crate) mod earlier_layout;
pub(crate) mod fold;
mod frameless;
pub(crate) mod function_order;
mod inline;
mod known_branches;
mod library_calls;
mod listing;
mod pad_loops;
mod plan;
mod promote_calls;
mod promote_cases;
mod propagate;
pub(crate) mod select;
mod spare_spills;
mod thread_jumps;

use afterlink_analysis::PinReason;

use self::inline::Template;
use self::listing::Listing;
pub(crate) use self::plan::Plan;
use crate::counts::Weighted;
use crate::ir::{Body, Sequence};
use crate::remarks::Remarks;
use crate::{Pass, recover};

/// Makes the template of each function that is worth inlining, from the bottom up.
pub(crate) fn make_templates(plan: &mut Plan, pins: &mut [Option<PinReason>]) {
    let _phase = tracing::info_span!("templates").entered();
    let levels = if plan.runs(Pass::Inline) { inline::levels::find(plan) } else { return };
    plan.levels = levels.iter().map(|(&id, &level)| (plan.program.functions[id].address, level)).collect();
    for level in 0..inline::levels::LEVELS {
        let templates = recover::each(
            plan.program,
            pins,
            |id| levels.get(&id) == Some(&level),
            |id, function| {
                let Some((weighted, _)) = fold::weigh_with_twins(&plan.folding, plan.counts, id, function)
                else {
                    return Ok(None);
                };
                let mut body = block_choice::first_body(plan, &weighted);
                let mut listing = Listing::silent(plan, &body);
                shorten_paths(&mut body, plan, &weighted, &mut Remarks::default(), &mut listing);
                Ok(Template::of(&mut body, plan, level))
            },
        );
        let templates: Vec<_> = templates.flatten().map(|template| (template.function.0, template)).collect();
        plan.templates.extend(templates);
    }
}

/// The passes that come before a function's template is taken. They run again for its copy, and must give the same
/// blocks, since late calls name those.
fn shorten_paths(
    body: &mut Body,
    plan: &Plan,
    weighted: &Weighted,
    remarks: &mut Remarks,
    listing: &mut Listing,
) {
    if plan.runs(Pass::DropGuards) {
        let changes = drop_guards::run(body, plan, weighted);
        listing.after(Pass::DropGuards, changes, body);
    }
    if plan.runs(Pass::Inline) {
        let level = plan.levels.get(&body.function.address()).copied().unwrap_or(u8::MAX);
        let changes = inline::run(body, plan, level, &mut remarks.inlined);
        listing.after(Pass::Inline, changes, body);
        if changes > 0 && plan.runs(Pass::DuplicateTails) {
            let changes = duplicate_tails::decide_results(body, plan);
            listing.after(Pass::Propagate, changes, body);
        }
    }
    if plan.runs(Pass::Frameless) {
        let changes = frameless::run(body, plan);
        listing.after(Pass::Frameless, changes, body);
    }
}

/// Makes the optimized copy of one function, and returns it with its hot and its cold sequence.
pub(crate) fn run<'f, 'a>(
    plan: &Plan,
    weighted: &'f Weighted<'a>,
    remarks: &mut Remarks,
) -> (Body<'f, 'a>, [Sequence; 2]) {
    let mut body = block_choice::first_body(plan, weighted);
    let mut listing = Listing::start(plan, &body);
    shorten_paths(&mut body, plan, weighted, remarks, &mut listing);
    if let Some(template) = plan.templates.get(&body.function.address()) {
        body.resumed.clone_from(&template.resumed);
        listing.recount_arrivals(&body);
    }

    let mut layout = improve(&mut body, plan, weighted, remarks, &mut listing);
    // No pass may depend on what ran before it, and the stress mode puts that to the test.
    if plan.counts.scrambler(!body.function.address()).is_some_and(|mut random| random.bool()) {
        layout = improve(&mut body, plan, weighted, remarks, &mut listing);
    }
    spare_spills::run(&mut body, plan);
    listing.changes[Pass::BlockOrder] = block_order::is_reordered(&body, &layout[0]).into();
    listing.changes[Pass::Split] = (!layout[1].blocks.is_empty()).into();
    layout[0].alignment = align::required(&body);
    if plan.runs(Pass::Align) {
        listing.changes[Pass::Align] = align::run(&body, plan, &mut layout[0]);
        let changes = pad_loops::run(&mut body, plan, weighted, &layout);
        listing.after(Pass::Align, changes, &mut body);
    }

    (remarks.changes, remarks.listing) = listing.finish(&body, &layout);
    (body, layout)
}

/// Runs the passes that change instructions, and returns the layout of the result.
fn improve(
    body: &mut Body,
    plan: &Plan,
    weighted: &Weighted,
    remarks: &mut Remarks,
    listing: &mut Listing,
) -> [Sequence; 2] {
    if plan.runs(Pass::LibraryCalls) {
        let changes = library_calls::run(body, plan, &mut remarks.promoted);
        listing.after(Pass::LibraryCalls, changes, body);
    }
    if plan.runs(Pass::PromoteCalls) {
        let changes = promote_calls::run(body, plan, weighted, &mut remarks.promoted);
        listing.after(Pass::PromoteCalls, changes, body);
    }
    if plan.runs(Pass::Inline) {
        let changes = inline::run(body, plan, u8::MAX, &mut remarks.inlined);
        listing.after(Pass::Inline, changes, body);
    }
    if plan.runs(Pass::PromoteCases) {
        let changes = promote_cases::run(body, plan, weighted);
        if changes > 0 {
            listing.recount_arrivals(body);
        }
        listing.after(Pass::PromoteCases, changes, body);
    }
    if plan.runs(Pass::DirectCalls) {
        let changes = direct_calls::run(body);
        listing.after(Pass::DirectCalls, changes, body);
    }
    if plan.runs(Pass::ThreadJumps) {
        let changes = thread_jumps::run(body, plan);
        listing.after(Pass::ThreadJumps, changes, body);
    }
    let (mut layout, mut changed) = (block_order::arrange(body, plan), 0);
    if plan.runs(Pass::DuplicateTails) {
        let duplicated = duplicate_tails::run(body, plan, &layout[0]);
        listing.after(Pass::DuplicateTails, duplicated.tails, body);
        listing.changes[Pass::Propagate] += duplicated.decided_branches;
        changed += duplicated.tails;
    }
    if plan.runs(Pass::Propagate) {
        let changes = propagate::run(body, plan);
        listing.after(Pass::Propagate, changes, body);
        changed += changes;
    }
    if changed > 0 {
        layout = block_order::arrange(body, plan);
    }
    layout
}
