//! Tail duplication: a hot jump to a short piece is replaced with a copy of that piece.
//!
//! It saves a taken branch, and gives the copy's own branch a history of its own. That matters most for the
//! one dispatch that all handlers of an interpreter share.

use super::inline::scale;
use super::propagate::Trace;
use super::{Account, Plan};
use crate::assemble::Sequence;
use crate::draft::{Draft, Edge, Exit, Piece, PieceId, Target};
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

/// The hot pieces as they were first laid out.
struct Layout<'s> {
    order: &'s Sequence,
    /// For each piece: its position in the order, and its first and last byte's offset.
    places: Vec<Option<(usize, u32, u32)>>,
}

fn size(piece: &Piece) -> u32 {
    (piece.code.len() + if matches!(piece.exit, Exit::Branch { .. }) { 2 } else { 0 }) as u32
}

impl<'s> Layout<'s> {
    fn new(draft: &Draft, order: &'s Sequence) -> Self {
        let (mut places, mut end) = (vec![None; draft.pieces.len()], 0);
        for (position, &id) in order.pieces.iter().enumerate() {
            let start = end;
            end += size(&draft.pieces[id as usize]).max(1);
            places[id as usize] = Some((position, start, end));
        }
        Self { order, places }
    }

    fn place(&self, target: Target) -> Option<(usize, u32, u32)> {
        if let Target::Piece(id) = target { self.places[id as usize] } else { None }
    }

    fn next(&self, id: PieceId) -> Option<Target> {
        self.order.pieces.get(self.places[id as usize]?.0 + 1).map(|&next| Target::Piece(next))
    }

    fn falls_through(&self, draft: &Draft, id: PieceId) -> bool {
        draft.pieces[id as usize].exit.edges().any(|edge| Some(edge.target) == self.next(id))
    }

    fn is_distant(&self, a: PieceId, b: PieceId) -> bool {
        let places = self.places[a as usize].zip(self.places[b as usize]);
        places.is_none_or(|((_, a_start, a_end), (_, b_start, b_end))| {
            a_start.max(b_start).saturating_sub(a_end.min(b_end)) > NEAR
        })
    }

    /// How much the cache score rises if a copy of `tail` follows `head`, which jumps to it `count` times.
    /// Only edges near the head can change.
    fn cache_gain(&self, draft: &Draft, head: PieceId, tail: PieceId, count: u64) -> f64 {
        let Some(((position, _, gap), _)) = self.places[head as usize].zip(self.places[tail as usize]) else {
            return 0.0;
        };
        let added = size(&draft.pieces[tail as usize]);
        let score = |from: (u32, u32), to: (u32, u32), count: u64| {
            let span = from.1.max(to.1) - from.0.min(to.0);
            let weight = if from.0 <= to.0 { 1.0 } else { BACKWARD_WEIGHT };
            count as f64 * weight * f64::from(CACHE_REACH.saturating_sub(span)) / f64::from(CACHE_REACH)
        };
        let shifted =
            |(start, end): (u32, u32)| if start >= gap { (start + added, end + added) } else { (start, end) };
        let extent = |target| self.place(target).map(|(_, start, end)| (start, end));
        let is_near =
            |&&id: &&PieceId| extent(Target::Piece(id)).is_some_and(|it| it.0.abs_diff(gap) <= CACHE_REACH);
        let (before, after) = self.order.pieces.split_at(position);
        let mut gain = 0.0;
        for &id in before
            .iter()
            .rev()
            .take_while(is_near)
            .chain(after[1..].iter().take_while(is_near))
            .chain(&after[..1])
        {
            for edge in draft.pieces[id as usize].exit.edges().filter(|edge| edge.target != Target::Piece(id))
            {
                if let Some((from, to)) = extent(Target::Piece(id)).zip(extent(edge.target)) {
                    let new_to = if id == head { (gap, gap + added) } else { shifted(to) };
                    gain += score(shifted(from), new_to, edge.count) - score(from, to, edge.count);
                }
            }
        }
        let original = &draft.pieces[tail as usize];
        for edge in original.exit.edges() {
            if let Some((from, to)) = extent(Target::Piece(tail)).zip(extent(edge.target)) {
                let moved = scale(edge.count, count.min(original.count), original.count);
                gain +=
                    score((gap, gap + added), shifted(to), moved) - score(shifted(from), shifted(to), moved);
            }
        }
        gain
    }
}

/// Duplicates tails into the pieces of `hot`. Returns whether it changed any.
pub(super) fn duplicate(plan: &Plan, draft: &mut Draft, hot: &Sequence, account: &mut Account) -> bool {
    let jump = |piece: &Piece| match piece.exit {
        Exit::Jump(Edge { target: Target::Piece(tail), count }) if plan.is_hot(count, HEAT_PER_BYTE) => {
            Some((count, tail))
        }
        _ => None,
    };
    let heads = hot.pieces.iter().filter(|_| plan.runs(Pass::DuplicateTails));
    let mut heads: Vec<_> =
        heads.filter_map(|&head| Some((jump(&draft.pieces[head as usize])?, head))).collect();
    if heads.is_empty() {
        return false;
    }
    heads.sort_unstable_by(|a, b| b.cmp(a));
    let layout = Layout::new(draft, hot);
    // Facts about an instruction that has been rewritten once would be the copy's, not the original's.
    let mut is_extended = vec![false; draft.pieces.len()];
    for ((count, first), head) in heads {
        let tails = choose(plan, draft, &layout, head, first, count);
        let size: u32 = tails.iter().map(|&tail| size(&draft.pieces[tail as usize])).sum();
        let is_usable = |&tail: &PieceId| tail != head && !is_extended[tail as usize];
        if !tails.is_empty()
            && tails.iter().all(is_usable)
            && plan.is_hot(count, HEAT_PER_BYTE * f64::from(size))
        {
            extend(plan, draft, head, &tails, count, account);
            is_extended[head as usize] = true;
        }
    }
    is_extended.contains(&true)
}

/// The pieces to copy in place of the jump from `head` to `first`.
fn choose(
    plan: &Plan,
    draft: &Draft,
    layout: &Layout,
    head: PieceId,
    first: PieceId,
    count: u64,
) -> Vec<PieceId> {
    let piece = |id: PieceId| &draft.pieces[id as usize];
    let dispatches =
        draft.fixups_of(piece(first)).iter().any(|fixup| matches!(fixup.target, Target::Table(_)));
    let limit = if dispatches { MAX_DISPATCH_SIZE } else { MAX_SIZE };
    if size(piece(first)) > limit {
        return Vec::new();
    }
    // A copy whose branch is decided loses that branch, wherever the original lies.
    if plan.runs(Pass::Propagate)
        && matches!(piece(first).exit, Exit::Branch { .. })
        && Trace::new(draft, head, &[first]).decided_exit().is_some()
    {
        return vec![first];
    }
    if layout.next(head) == Some(Target::Piece(first)) {
        return Vec::new();
    }
    let mut tails = vec![first];
    let is_far = layout.is_distant(head, first);
    let pays = match plan.options.tail_duplication {
        TailDuplication::Moderate => is_far && !layout.falls_through(draft, first),
        TailDuplication::Aggressive => {
            let (mut last, mut total) = (first, size(piece(first)));
            while let Exit::Jump(Edge { target: next @ Target::Piece(id), .. }) = piece(last).exit
                && layout.next(last) == Some(next)
                && total <= limit
            {
                tails.push(id);
                (last, total) = (id, total + size(piece(id)).max(1));
            }
            // The copy of a branch needs a jump for the side that the original falls through to.
            let fall_through = piece(last).exit.edges().find(|edge| Some(edge.target) == layout.next(last));
            is_far && total <= limit && fall_through.is_none_or(|edge| edge.count < piece(last).count / 2)
        }
        TailDuplication::Cache => {
            size(piece(first)) <= FREE_SIZE || layout.cache_gain(draft, head, first, count) > 0.0
        }
    };
    if pays { tails } else { Vec::new() }
}

/// Appends copies of `tails` to `head`, and moves the `count` runs that now take them off the originals.
fn extend(
    plan: &Plan,
    draft: &mut Draft,
    head: PieceId,
    tails: &[PieceId],
    count: u64,
    account: &mut Account,
) {
    let mut trace = Trace::new(draft, head, tails);
    let decided = trace.decided_exit().filter(|_| plan.runs(Pass::Propagate));
    if plan.runs(Pass::Propagate) {
        account.changes[Pass::Propagate] += trace.remove_moves(draft) + u64::from(decided.is_some());
    }
    let mut exit = Exit::Stop;
    for &tail in tails {
        let original = &mut draft.pieces[tail as usize];
        account.tails.push((head, original.origin));
        let (total, mut rest) = (original.count, count);
        original.count = total.saturating_sub(count);
        exit = original.exit;
        let last = exit.edges().count().saturating_sub(1);
        for (slot, (kept, moved)) in original.exit.edges_mut().zip(exit.edges_mut()).enumerate() {
            moved.count = match decided {
                _ if slot == last => rest,
                Some(taken) => rest * u64::from(taken),
                None => scale(kept.count, count, total).min(rest),
            };
            rest -= moved.count;
            kept.count = kept.count.saturating_sub(moved.count);
        }
    }
    if let (Some(is_taken), Exit::Branch { taken, fall, .. }) = (decided, exit) {
        exit = Exit::Jump(if is_taken { taken } else { fall });
    }
    trace.write(draft, head, exit);
    account.changes[Pass::DuplicateTails] += 1;
}
