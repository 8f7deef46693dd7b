//! Chooses the jumps that a layout needs, and gives each the shortest form that reaches its target.

use afterlink_arch::{Arch, Condition, JumpForm};
use smallvec::SmallVec;

use super::Place;
use crate::ids::IdVec;
use crate::ir::{BlockId, Body, Edge, Sequence, Target, Terminator};

/// Each round of lengthening can push more jumps out of reach. After this many, all are made long.
const MAX_ROUNDS: usize = 12;

/// A jump that ends a block in the chosen order.
#[derive(Clone, Copy)]
pub(super) struct Jump {
    pub condition: Option<Condition>,
    pub edge: Edge,
    /// The index of its form in `forms`.
    pub form: usize,
    forms: &'static [JumpForm],
}

impl Jump {
    pub fn size(&self) -> u32 {
        self.forms[self.form].size
    }

    /// Whether it reaches its target, if it starts at `here`. Only the linker knows how far other fragments are.
    fn reaches(&self, here: Place, places: &IdVec<BlockId, Place>) -> bool {
        let Target::Block(block) = self.edge.target else { return false };
        let (there, form) = (places[block], self.forms[self.form]);
        let distance = i64::from(there.offset) - i64::from(here.offset + form.field);
        there.fragment == here.fragment && form.encoding.reach().contains(&distance)
    }
}

pub(super) type Jumps = SmallVec<[Jump; 2]>;

/// Gives each block of `sequence` its offset, and returns its jumps.
pub(super) fn choose_jumps(
    body: &Body,
    sequence: &Sequence,
    places: &mut IdVec<BlockId, Place>,
) -> Vec<Jumps> {
    let following = sequence.blocks.iter().skip(1).map(|&next| Some(Target::Block(next))).chain([None]);
    let (mut sizes, mut all) =
        (Vec::with_capacity(sequence.blocks.len()), Vec::with_capacity(sequence.blocks.len()));
    for (block, next) in sequence.blocks.iter().map(|&id| &body.blocks[id]).zip(following) {
        sizes.push(block.size());
        all.push(fewest_jumps(body.function.program.arch, block.exit.terminator, next));
    }
    for round in 0.. {
        let mut offset = 0;
        for ((&id, size), jumps) in sequence.blocks.iter().zip(&sizes).zip(&all) {
            places[id].offset = offset;
            offset += size + jumps.iter().map(Jump::size).sum::<u32>();
        }
        let mut grew = false;
        for ((&id, size), jumps) in sequence.blocks.iter().zip(&sizes).zip(&mut all) {
            let mut here = Place { offset: places[id].offset + size, ..places[id] };
            for jump in jumps {
                let (size, longest) = (jump.size(), jump.forms.len() - 1);
                if jump.form < longest && (round == MAX_ROUNDS || !jump.reaches(here, places)) {
                    jump.form = if round == MAX_ROUNDS { longest } else { jump.form + 1 };
                    grew = true;
                }
                here.offset += size;
            }
        }
        if !grew {
            break;
        }
    }
    all
}

/// The fewest jumps that give `terminator` when `next` follows.
pub(super) fn fewest_jumps(arch: &dyn Arch, terminator: Terminator, next: Option<Target>) -> Jumps {
    let jump = |condition: Option<_>, edge| Jump {
        condition,
        edge,
        form: 0,
        forms: condition.map_or(arch.jump_forms(false), |it| arch.branch_forms(it)),
    };
    let (first, last) = match terminator {
        Terminator::Jump(edge) => (None, edge),
        Terminator::Branch { condition, taken, fall } => {
            if next != Some(fall.target) && (next == Some(taken.target) || fall.count > taken.count) {
                (Some(jump(Some(condition.negated()), fall)), taken)
            } else {
                (Some(jump(Some(condition), taken)), fall)
            }
        }
        _ => return Jumps::new(),
    };
    first.into_iter().chain((next != Some(last.target)).then(|| jump(None, last))).collect()
}
