//! Chooses the blocks of a function to copy.

use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_flow::components::Components;

use super::Plan;
use crate::counts::Weighted;
use crate::ir::{Body, EntryPoint, Target};

/// A loop that goes round this often each time it is entered is copied whole.
const LONG_LOOP: f64 = 48.0;
/// The same for a loop around a dispatch, whose untrained cases are likely to run one day.
const LONG_DISPATCH_LOOP: f64 = 4.0;

/// The body that the passes start from.
///
/// With estimated counts every block is copied, so that one that no sample hit leads back to the hot code.
pub(super) fn first_body<'f, 'a>(plan: &Plan, weighted: &'f Weighted<'a>) -> Body<'f, 'a> {
    let Weighted { function, cfg, flow, .. } = weighted;
    let is_copied = if plan.counts.is_estimate() {
        Body::reachable_blocks(function, cfg)
    } else {
        Body::with_covered_blocks(function, worth_copying(weighted))
    };
    let mut body =
        Body::build(function, cfg, Some(flow), is_copied, plan.redirected.contains(&function.address()));
    body.add_plain_entry_points();
    for &source in plan.templates.get(&function.address()).iter().flat_map(|template| &template.late_entries)
    {
        if let Target::Block(block) = body.target(source) {
            body.entry_points.push(EntryPoint {
                source,
                from_original: block,
                from_copy: Some(block),
                is_patched: false,
            });
        }
    }
    body
}

/// The blocks that ran, and the others of any long loop. A branch to any other block goes to the original
/// and stays there until the function returns. In a loop that could be for good: an interpreter would leave
/// its copy at the first opcode that training had not seen.
fn worth_copying(Weighted { function, cfg, flow, .. }: &Weighted) -> Vec<bool> {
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
