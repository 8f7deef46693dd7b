//! Chooses the blocks of a function to copy.

use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_arch::Control;
use afterlink_flow::components::Components;

use super::Plan;
use crate::counts::Weighted;
use crate::ir::Body;

/// A loop that goes round this often each time it is entered is copied whole.
const LONG_LOOP: f64 = 48.0;
/// The same for a loop around a dispatch, whose untrained cases are likely to run one day.
const LONG_DISPATCH_LOOP: f64 = 4.0;
/// How many instructions per million a function must execute for each byte of its unseen blocks, to have them copied.
const HEAT_PER_UNSEEN_BYTE: f64 = 0.5;

/// The body that the passes start from.
///
/// With estimated counts every block is copied, so that one that no sample hit leads back to the hot code.
pub(super) fn first_body<'f, 'a>(plan: &Plan, weighted: &'f Weighted<'a>) -> Body<'f, 'a> {
    let Weighted { function, cfg, flow, .. } = weighted;
    let is_copied = if plan.counts.is_estimate() {
        Body::reachable_blocks(function, cfg)
    } else {
        Body::with_covered_blocks(function, worth_copying(plan, weighted))
    };
    let mut body =
        Body::build(function, cfg, Some(flow), is_copied, plan.redirected.contains(&function.address()));
    body.add_plain_entry_points();
    body
}

/// A branch to a block that has no copy goes to the original, and stays there until the function returns. So a function
/// that is hot for its size also gets the blocks that other input is likely to run.
fn worth_copying(plan: &Plan, weighted: &Weighted) -> Vec<bool> {
    let mut wanted = seen_or_in_long_loops(weighted);
    let function = &weighted.function;
    let unseen = plausible_unseen(weighted);
    let bytes: u64 = unseen.iter().map(|&block| u64::from(function.block(block).size)).sum();
    if plan.is_hot(weighted.executed(), HEAT_PER_UNSEEN_BYTE * bytes as f64) {
        for block in unseen {
            wanted[block as usize] = true;
        }
    }
    wanted
}

/// The blocks that did not run, but lie on a way from one that did to a return, a tail call or another that did. That
/// leaves out landing pads, and whatever only reports an error that ends the call.
fn plausible_unseen(Weighted { function, cfg, flow, .. }: &Weighted) -> Vec<BlockId> {
    let has_run = |block: BlockId| flow.blocks[block as usize] > 0;
    let returns = |id: BlockId| match function.block(id) {
        block if block.terminator == Terminator::Exit => {
            function.body(block).last().is_some_and(|it| it.control() != Control::Trap)
        }
        block => block.terminator == Terminator::Outside,
    };
    let mut goes_on: Vec<bool> = cfg.blocks().map(|block| has_run(block) || returns(block)).collect();
    let mut pending: Vec<BlockId> = cfg.blocks().filter(|&block| goes_on[block as usize]).collect();
    while let Some(block) = pending.pop() {
        for source in cfg.in_edges(block).iter().map(|&edge| cfg.source(edge)) {
            if !std::mem::replace(&mut goes_on[source as usize], true) {
                pending.push(source);
            }
        }
    }
    let mut unseen = Vec::new();
    pending.extend(cfg.blocks().filter(|&block| has_run(block)));
    while let Some(block) = pending.pop() {
        for &next in cfg.successors(block) {
            if !has_run(next) && std::mem::take(&mut goes_on[next as usize]) {
                unseen.push(next);
                pending.push(next);
            }
        }
    }
    unseen
}

/// The blocks that ran, and the others of any long loop, which could be left for good: an interpreter would leave its
/// copy at the first opcode that training had not seen.
fn seen_or_in_long_loops(Weighted { function, cfg, flow, .. }: &Weighted) -> Vec<bool> {
    #[derive(Clone, Copy, Default)]
    struct Loop {
        hottest: u64,
        entered: u64,
        hottest_dispatch: u64,
    }
    let components = Components::new(cfg);
    let mut loops = vec![Loop::default(); cfg.block_count()];
    for block in cfg.blocks() {
        let (own, count) = (&mut loops[components.of(block) as usize], flow.blocks[block as usize]);
        let from_within = cfg
            .in_edges(block)
            .iter()
            .filter(|&&edge| components.of(cfg.source(edge)) == components.of(block));
        own.entered = own.entered.saturating_add(
            from_within.fold(count, |rest, &edge| rest.saturating_sub(flow.edges[edge as usize])),
        );
        own.hottest = own.hottest.max(count);
        if matches!(function.block(block).terminator, Terminator::Junction(_)) {
            own.hottest_dispatch = own.hottest_dispatch.max(count);
        }
    }
    let is_wanted = |block: BlockId| {
        let Loop { hottest, entered, hottest_dispatch } = loops[components.of(block) as usize];
        let is_long = |count: u64, trips: f64| count > 0 && count as f64 >= entered as f64 * trips;
        block == 0
            || flow.blocks[block as usize] > 0
            || is_long(hottest, LONG_LOOP)
            || is_long(hottest_dispatch, LONG_DISPATCH_LOOP)
    };
    cfg.blocks().map(is_wanted).collect()
}
