//! Rules out new code that loops for ever where the original does work.
//!
//! A piece that only jumps to itself keeps every claim, so claims are not enough. No cycle may consist of edges on
//! which the original stands still.

use rustc_hash::FxHashMap;

use super::findings::IdleEdge;
use crate::analysis::{MAX_CHAIN, Original};
use crate::context::Context;
use crate::fault::{Fault, Problem};
use crate::processor::{Control, Instruction, Processor, Target};

pub fn check<'a, P: Processor<'a>>(context: &'a Context<'a>, edges: &[IdleEdge]) -> Vec<Fault> {
    let mut output = P::new(context.output);
    let mut successors: FxHashMap<usize, usize> = edges.iter().map(|edge| (edge.piece, 0)).collect();
    let mut by_target = Vec::new();
    for edge in edges {
        if let Some(to) =
            piece_reached(context, &mut output, edge.target).filter(|to| successors.contains_key(to))
        {
            *successors.entry(edge.piece).or_default() += 1;
            by_target.push((to, edge.piece));
        }
    }
    by_target.sort_unstable();

    // What is left once all pieces without successors are taken away lies on a cycle, or leads to one.
    let mut ending: Vec<usize> = successors.iter().filter(|it| *it.1 == 0).map(|it| *it.0).collect();
    while let Some(piece) = ending.pop() {
        let rest = &by_target[by_target.partition_point(|&(to, _)| to < piece)..];
        for &(_, from) in rest.iter().take_while(|&&(to, _)| to == piece) {
            let count = successors.entry(from).or_default();
            *count -= 1;
            ending.extend((*count == 0).then_some(from));
        }
    }
    let (mut original, mut faults) = (Original::<P>::new(context), Vec::new());
    for (index, count) in successors {
        let piece = context.pieces.get(index);
        if count > 0 && !original.spins(piece.origin, piece.inlined_at.map(Into::into)) {
            faults.push(Problem::NoProgress.between(piece.start, context.pieces.culprit(index)));
        }
    }
    faults
}

/// The piece that the output gets to from `address` with no work, by way of patches and other jumps in old code.
fn piece_reached<'a>(context: &Context, output: &mut impl Processor<'a>, mut address: u64) -> Option<usize> {
    for _ in 0..MAX_CHAIN {
        if let Some(piece) = context.pieces.containing(address) {
            return Some(piece);
        }
        let instruction = output.decode(address);
        address = match instruction.control() {
            Control::Idle => instruction.end(),
            Control::Jump(Target::Direct(target)) => target,
            Control::Jump(Target::Slot(slot)) => context.output.constant_pointer(slot)?,
            _ => return None,
        };
    }
    None
}
