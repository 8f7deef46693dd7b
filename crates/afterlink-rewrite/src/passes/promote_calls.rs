//! Call promotion: a test for each usual target of a hot indirect call, and a direct call of it.
//!
//! ```text
//! call rax    becomes          compare (call rax), f
//!                              if NotEqual other
//!                              call f
//!                       next:  ...
//!                       other: call rax
//!                              goto next
//! ```

use afterlink_analysis::Function;
use afterlink_analysis::function::Liveness;
use afterlink_arch::{Condition, Instruction};
use afterlink_elf::InputAddress;
use afterlink_profile::IndirectCount;

use super::{Plan, calls};
use crate::counts::Weighted;
use crate::ir::{Block, BlockId, Body, Edge, Exit, InlineSite, Node, Op, Origin, Target, Terminator};

/// How often, per million instructions, a callee must run to be tested for.
const HEAT: f64 = 0.05;
/// The share that a callee must have of the calls that earlier tests leave.
const MIN_SHARE: f64 = 0.3;
const MAX_CALLEES: usize = 3;

/// Tells where a test would destroy flags that the original needs.
pub(super) struct FlagCheck<'f, 'a> {
    function: &'f Function<'a>,
    liveness: Option<Liveness>,
}

impl<'f, 'a> FlagCheck<'f, 'a> {
    pub fn new(function: &'f Function<'a>) -> Self {
        Self { function, liveness: None }
    }

    /// Whether any flag may be live before the function's instruction at `address`.
    pub fn are_live_at(&mut self, address: u64) -> bool {
        let function = self.function;
        let flags = self.liveness.get_or_insert_with(|| Liveness::of_flags(function));
        let place = function.block_containing(address).zip(function.instruction_at(address));
        place.is_none_or(|(block, index)| flags.before(function, block, index as u32) != 0)
    }
}

/// Adds the callee and the count of each test to `promoted`.
pub(super) fn run(body: &mut Body, plan: &Plan, weighted: &Weighted, promoted: &mut Vec<(u64, u64)>) -> u64 {
    let (function, before) = (body.function, promoted.len());
    let mut flags = FlagCheck::new(function);
    // A synthetic call is what an earlier promotion left for the other targets.
    let is_candidate = |node: &Node| {
        calls::indirect_call(node).is_some()
            && !node.origin.is_synthetic
            && calls::known_callee(function, node).is_none()
    };
    body.expand_nodes(is_candidate, |body, block, node| {
        if let Some(call) = calls::indirect_call(&node)
            && let callees = usual_callees(plan, weighted, call, body.blocks[block].count)
            && !callees.is_empty()
            && call.has_testable_target()
            && calls::is_replaceable(function, &node)
            && !flags.are_live_at(call.address())
        {
            promoted.extend(&callees);
            promote(body, block, &node, call, &callees)
        } else {
            body.blocks[block].nodes.push(node);
            block
        }
    });
    (promoted.len() - before) as u64
}

/// The targets to test for at a `call` that runs `count` times, with their counts, likeliest first.
fn usual_callees(plan: &Plan, weighted: &Weighted, call: &Instruction, mut count: u64) -> Vec<(u64, u64)> {
    if !plan.is_hot(count, HEAT) {
        return Vec::new();
    }
    let from = weighted.indirect.partition_point(|record| record.site < call.address());
    let mut records: Vec<&IndirectCount> =
        weighted.indirect[from..].iter().take_while(|it| it.site == call.address()).collect();
    records.sort_by_key(|record| std::cmp::Reverse(record.count));
    let usual = records.into_iter().take(MAX_CALLEES).map_while(|record| {
        let (target, hits) = (record.target?, record.count.min(count));
        let index = plan
            .program
            .function_starting_at(target)
            .filter(|_| !weighted.function.is_at_odds_with(target))?;
        let dominates = hits as f64 >= count as f64 * MIN_SHARE;
        count -= hits;
        (plan.moves[index] && !plan.program.takes_flags(target) && dominates && plan.is_hot(hits, HEAT))
            .then_some((target, hits))
    });
    usual.collect()
}

/// Ends the block `test` with the tests and calls that stand for `node`. `call` is the branch that reads the target.
/// Returns the block that they return to.
pub(super) fn promote(
    body: &mut Body,
    mut test: BlockId,
    node: &Node,
    call: &Instruction,
    callees: &[(u64, u64)],
) -> BlockId {
    let (next, again) = (body.add_continuation(test, node), node.origin.synthetic());
    let to_next = |count| Exit::added_jump(Edge { target: Target::Block(next), count }, again, node.frame);
    // A direct call stands at the start of its callee, where the original is once the test has passed.
    let inlined = Some(body.inlines.push(InlineSite { call: node.origin, twin_distance: 0 }));
    let (mut origin, mut rest, mut last) = (node.origin, body.blocks[test].count, test);
    for &(callee, hits) in callees {
        rest = rest.saturating_sub(hits);
        let other = body.add_block_after(last, Block::new(again, rest));
        let mut direct = Block::new(Origin { inlined, ..Origin::at(callee) }, hits);
        direct.nodes.push(body.node(Op::Call(Target::Entry(InputAddress(callee))), again, node.frame));
        direct.exit = to_next(hits);
        last = body.add_block_after(other, direct);

        let comparison = body.node(Op::CompareCallee(*call, InputAddress(callee)), origin, node.frame);
        let terminator = Terminator::Branch {
            condition: Condition::NotEqual,
            taken: Edge { target: Target::Block(other), count: rest },
            fall: Edge { target: Target::Block(last), count: hits },
        };
        body.blocks[test].nodes.push(comparison);
        body.blocks[test].exit = Exit { terminator, origin: again, frame: node.frame };
        (test, origin) = (other, again);
    }
    body.blocks[test].nodes.push(Node { origin: again, ..*node });
    body.blocks[test].exit = to_next(rest);
    next
}
