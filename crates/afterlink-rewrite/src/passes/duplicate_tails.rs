//! Tail duplication: a hot jump to a short block is replaced with a copy of that block.
//!
//! It saves a taken branch, and gives the copy's own branch a history of its own. That matters most for the
//! one dispatch that all handlers of an interpreter share.

use super::{Plan, known_branches};
use crate::counts::scale;
use crate::ids::IdVec;
use crate::ir::{Block, BlockId, Body, Edge, Op, Sequence, Target, Terminator};
use crate::{Pass, TailDuplication};

/// For each byte of a tail, the jump to it must run this often per million instructions.
const HEAT_PER_BYTE: f64 = 0.05;
/// The most bytes that are copied at one place: of plain code, and of a dispatch.
const MAX_SIZE: u32 = 32;
const MAX_DISPATCH_SIZE: u32 = 64;
/// A tail is distant if more than this many bytes lie between it and the jump.
const NEAR: u32 = 64;
/// A tail this small is no larger than the jump to it.
const FREE_SIZE: u32 = 2;
/// An edge that spans this many bytes is worth nothing to the cache score.
const CACHE_REACH: u32 = 256;
const BACKWARD_WEIGHT: f64 = 0.5;

/// The hot blocks as they were first laid out.
struct Layout<'s> {
    order: &'s Sequence,
    /// For each block: its position in the order, and its first and last byte's offset.
    places: IdVec<BlockId, Option<(usize, u32, u32)>>,
}

fn size(body: &Body, id: BlockId) -> u32 {
    let branches = matches!(body.blocks[id].exit.terminator, Terminator::Branch { .. });
    body.blocks[id].size() + if branches { body.short_jump_size() } else { 0 }
}

impl<'s> Layout<'s> {
    fn new(body: &Body, order: &'s Sequence) -> Self {
        let (mut places, mut end) = (body.blocks.side_table(None), 0);
        for (position, &id) in order.blocks.iter().enumerate() {
            let start = end;
            end += size(body, id).max(1);
            places[id] = Some((position, start, end));
        }
        Self { order, places }
    }

    fn place(&self, target: Target) -> Option<(usize, u32, u32)> {
        if let Target::Block(id) = target { self.places[id] } else { None }
    }

    fn next(&self, id: BlockId) -> Option<Target> {
        self.order.blocks.get(self.places[id]?.0 + 1).map(|&next| Target::Block(next))
    }

    fn falls_through(&self, body: &Body, id: BlockId) -> bool {
        body.blocks[id].edges().any(|edge| Some(edge.target) == self.next(id))
    }

    fn is_distant(&self, a: BlockId, b: BlockId) -> bool {
        let places = self.places[a].zip(self.places[b]);
        places.is_none_or(|((_, a_start, a_end), (_, b_start, b_end))| {
            a_start.max(b_start).saturating_sub(a_end.min(b_end)) > NEAR
        })
    }

    /// How much the cache score rises if a copy of `tail` follows `head`, which jumps to it `count` times.
    /// Only edges near the head can change.
    fn cache_gain(&self, body: &Body, head: BlockId, tail: BlockId, count: u64) -> f64 {
        let Some(((position, _, gap), _)) = self.places[head].zip(self.places[tail]) else {
            return 0.0;
        };
        let added = size(body, tail);
        let score = |from: (u32, u32), to: (u32, u32), count: u64| {
            let span = from.1.max(to.1) - from.0.min(to.0);
            let weight = if from.0 <= to.0 { 1.0 } else { BACKWARD_WEIGHT };
            count as f64 * weight * f64::from(CACHE_REACH.saturating_sub(span)) / f64::from(CACHE_REACH)
        };
        let shifted =
            |(start, end): (u32, u32)| if start >= gap { (start + added, end + added) } else { (start, end) };
        let extent = |target| self.place(target).map(|(_, start, end)| (start, end));
        let is_near =
            |&&id: &&BlockId| extent(Target::Block(id)).is_some_and(|it| it.0.abs_diff(gap) <= CACHE_REACH);
        let (before, after) = self.order.blocks.split_at(position);
        let mut gain = 0.0;
        for &id in before
            .iter()
            .rev()
            .take_while(is_near)
            .chain(after[1..].iter().take_while(is_near))
            .chain(&after[..1])
        {
            for edge in body.blocks[id].edges().filter(|edge| edge.target != Target::Block(id)) {
                if let Some((from, to)) = extent(Target::Block(id)).zip(extent(edge.target)) {
                    let new_to = if id == head { (gap, gap + added) } else { shifted(to) };
                    gain += score(shifted(from), new_to, edge.count) - score(from, to, edge.count);
                }
            }
        }
        let original = &body.blocks[tail];
        for edge in original.edges() {
            if let Some((from, to)) = extent(Target::Block(tail)).zip(extent(edge.target)) {
                let moved = scale(edge.count, count.min(original.count), original.count);
                gain +=
                    score((gap, gap + added), shifted(to), moved) - score(shifted(from), shifted(to), moved);
            }
        }
        gain
    }
}

/// What the pass changed.
#[derive(Default)]
pub(super) struct Duplicated {
    pub tails: u64,
    /// How many of the copies lost their branch, since constants decide it.
    pub decided_branches: u64,
}

/// Duplicates tails into the blocks of `hot`.
pub(super) fn run(body: &mut Body, plan: &Plan, hot: &Sequence) -> Duplicated {
    let jump = |block: &Block| match block.exit.terminator {
        Terminator::Jump(Edge { target: Target::Block(tail), count })
            if plan.is_hot(count, HEAT_PER_BYTE) =>
        {
            Some((count, tail))
        }
        _ => None,
    };
    let mut heads: Vec<_> =
        hot.blocks.iter().filter_map(|&head| Some((jump(&body.blocks[head])?, head))).collect();
    let mut duplicated = Duplicated::default();
    if heads.is_empty() {
        return duplicated;
    }
    heads.sort_unstable_by(|a, b| b.cmp(a));
    let layout = Layout::new(body, hot);
    // The layout does not know the new size of a block that has been extended.
    let mut is_extended = body.blocks.side_table(false);
    for ((count, first), head) in heads {
        let tails = choose(plan, body, &layout, head, first, count);
        let size: u32 = tails.iter().map(|&tail| size(body, tail)).sum();
        let is_usable = |&tail: &BlockId| !is_extended[tail] && may_follow(body, head, tail);
        if !tails.is_empty()
            && tails.iter().all(is_usable)
            && plan.is_hot(count, HEAT_PER_BYTE * f64::from(size))
        {
            let outcome = outcome(plan, body, head, &tails);
            extend(body, head, &tails, count, outcome);
            is_extended[head] = true;
            duplicated.tails += 1;
            duplicated.decided_branches += u64::from(outcome.is_some());
        }
    }
    duplicated
}

/// Duplicates each short tail that an inlined callee returns to, if what it returns decides the tail's branch. That
/// needs no layout. Returns how many.
pub(super) fn decide_results(body: &mut Body, plan: &Plan) -> u64 {
    let mut decided = 0;
    for head in body.blocks.ids() {
        if let Terminator::Jump(Edge { target: Target::Block(tail), count }) =
            body.blocks[head].exit.terminator
            && body.blocks[head].origin.inlined.is_some()
            && size(body, tail) <= MAX_SIZE
            && plan.is_hot(count, HEAT_PER_BYTE)
            && let outcome @ Some(_) = outcome(plan, body, head, &[tail])
            && may_follow(body, head, tail)
        {
            extend(body, head, &[tail], count, outcome);
            decided += 1;
        }
    }
    decided
}

/// Whether a copy of `tail` may be part of `head`.
fn may_follow(body: &Body, head: BlockId, tail: BlockId) -> bool {
    // The checker takes garbage for equal to anything only at the start of a piece, which a write to part of it needs.
    let garbage = body.blocks[head]
        .nodes
        .iter()
        .fold(0, |set, node| if let Op::Discard(it) = node.op { set | it } else { set });
    let rename = body.function.program.arch.renaming();
    let instructions = body.blocks[tail].nodes.iter().filter_map(|node| node.op.instruction());
    let (mut reads, mut writes) = (0, 0);
    for operands in instructions.take_while(|_| garbage != 0).map(|it| rename.operands(it)) {
        (reads, writes) = (reads | operands.reads & !writes, writes | operands.writes);
    }
    // A register that is dead at a call through a pointer need not be dead in the callee that a test finds.
    let tests_callee = body.blocks[tail].nodes.iter().any(|node| matches!(node.op, Op::CompareCallee(..)));
    if tests_callee && body.blocks[head].origin.difference.is_some() {
        return false;
    }
    tail != head && !body.blocks[tail].is_late_call() && reads & garbage == 0
}

/// Whether the branch at the end of `tails` is taken when they follow `head`, if that is certain.
fn outcome(plan: &Plan, body: &Body, head: BlockId, tails: &[BlockId]) -> Option<bool> {
    let Terminator::Branch { condition, .. } = body.blocks[*tails.last()?].exit.terminator else {
        return None;
    };
    let nodes = [&head].into_iter().chain(tails).flat_map(|&id| &body.blocks[id].nodes);
    plan.runs(Pass::Propagate).then(|| known_branches::decide(condition, nodes))?
}

/// The blocks to copy in place of the jump from `head` to `first`.
fn choose(
    plan: &Plan,
    body: &Body,
    layout: &Layout,
    head: BlockId,
    first: BlockId,
    count: u64,
) -> Vec<BlockId> {
    let dispatches = matches!(body.blocks[first].exit.terminator, Terminator::Switch(_));
    let limit = if dispatches { MAX_DISPATCH_SIZE } else { MAX_SIZE };
    if size(body, first) > limit {
        return Vec::new();
    }
    // A copy whose branch is decided loses that branch, wherever the original lies.
    if outcome(plan, body, head, &[first]).is_some() {
        return vec![first];
    }
    if layout.next(head) == Some(Target::Block(first)) {
        return Vec::new();
    }
    let mut tails = vec![first];
    let is_far = layout.is_distant(head, first);
    let pays = match plan.options.tail_duplication {
        TailDuplication::Moderate => is_far && !layout.falls_through(body, first),
        TailDuplication::Aggressive => {
            let (mut last, mut total) = (first, size(body, first));
            while let Terminator::Jump(Edge { target: next @ Target::Block(id), .. }) =
                body.blocks[last].exit.terminator
                && layout.next(last) == Some(next)
                && total <= limit
            {
                tails.push(id);
                (last, total) = (id, total + size(body, id).max(1));
            }
            // The copy of a branch needs a jump for the side that the original falls through to.
            let fall_through = body.blocks[last].edges().find(|edge| Some(edge.target) == layout.next(last));
            is_far
                && total <= limit
                && fall_through.is_none_or(|edge| edge.count < body.blocks[last].count / 2)
        }
        TailDuplication::Cache => {
            size(body, first) <= FREE_SIZE || layout.cache_gain(body, head, first, count) > 0.0
        }
    };
    if pays { tails } else { Vec::new() }
}

/// Appends copies of `tails` to `head`, and moves the `count` runs that now take them off the originals. With an
/// `outcome`, the closing branch becomes a jump.
fn extend(body: &mut Body, head: BlockId, tails: &[BlockId], count: u64, outcome: Option<bool>) {
    for &tail in tails {
        let original = &mut body.blocks[tail];
        let (total, mut rest, mut exit) = (original.count, count, original.exit);
        original.count = total.saturating_sub(count);
        let last = original.edges().count().saturating_sub(1);
        for (slot, (kept, moved)) in
            original.exit.terminator.edges_mut().zip(exit.terminator.edges_mut()).enumerate()
        {
            moved.count = match outcome {
                _ if slot == last => rest,
                Some(is_taken) => rest * u64::from(is_taken),
                None => scale(kept.count, count, total).min(rest),
            };
            rest -= moved.count;
            kept.count = kept.count.saturating_sub(moved.count);
        }
        if let (Some(is_taken), Terminator::Branch { taken, fall, .. }) = (outcome, exit.terminator) {
            exit.terminator = Terminator::Jump(if is_taken { taken } else { fall });
        }

        let (origin, nodes) = (original.origin.address, original.nodes.clone());
        let jump = std::mem::replace(&mut body.blocks[head].exit, exit);
        let jump = body.node(Op::Removed, jump.origin, jump.frame);
        let block = &mut body.blocks[head];
        block.nodes.extend(Some(jump).filter(|jump| !jump.origin.is_synthetic));
        block.tails.push((block.nodes.len(), origin));
        block.nodes.extend(nodes);
    }
}
