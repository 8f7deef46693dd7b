//! What later code needs of each location: a backward analysis of a region.

use afterlink_analysis::function::{self, Terminator as Ending};
use afterlink_arch::{Control, Register};

use super::Region;
use super::state::{FIRST_FLAG, FLAGS, REGISTERS, SLOTS, Set};
use super::steps::{Action, Step, Steps};
use crate::ir::{Block, Body, Node, Op, Origin, Place, Target, Terminator};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Needs {
    /// Those whose values may matter.
    pub live: Set,
    /// Those that the region itself reads, as against a callee that may take them as arguments.
    pub used: Set,
    /// Those that will have to be at home on a path that is not slow anyway, so that a move is not worth putting off.
    pub wanted: Set,
}

impl Needs {
    fn add(&mut self, other: Self) {
        *self = Self {
            live: self.live | other.live,
            used: self.used | other.used,
            wanted: self.wanted | other.wanted,
        };
    }
}

pub(super) struct Liveness {
    /// By position: the needs before each step, and after the last.
    pub blocks: Vec<Vec<Needs>>,
    /// By position: the flags that are live after the terminator.
    pub flags_after: Vec<Set>,
}

impl Liveness {
    pub fn new(body: &Body, region: &Region, steps: &Steps) -> Self {
        let abi = body.function.program.abi;
        let always = if region.is_frameless { abi.stack_pointer.mask() } else { abi.kept() };
        let always = Needs { live: always | steps.addressed, used: 0, wanted: always };
        let mut solved = Self { blocks: Vec::new(), flags_after: vec![0; region.blocks.len()] };
        // What each block needs whatever its inner successors do, and what each of its barriers needs.
        let mut given = Vec::new();
        for (&id, (own, end)) in region.blocks.iter().zip(&steps.blocks) {
            let (block, mut at_end, mut at_start) = (&body.blocks[id], always, always);
            for edge in block.edges().filter(|edge| region.inner(edge.target).is_none()) {
                at_end.add(at_exit(body, region, steps, edge.target, end.top));
            }
            at_end.live |= end.pointers(abi);
            at_start.used |= claimed_registers(body, block.origin);
            if region.is_frameless {
                let saved = steps.saved_values(body, block.first_frame()).into_iter().flatten();
                at_start.live |= saved.fold(0, |set, (_, location)| set | 1 << location);
            }
            let barriers = own.iter().filter(|step| matches!(step.action, Action::Barrier));
            let barriers: Vec<Needs> =
                barriers.map(|step| at_barrier(body, &block.nodes[step.node], steps.observed)).collect();
            solved.blocks.push(vec![Needs::default(); own.len() + 1]);
            given.push((at_start, barriers, at_end));
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (position, &id) in region.blocks.iter().enumerate().rev() {
                let (block, (at_start, barriers, at_end)) = (&body.blocks[id], &given[position]);
                let (mut needs, mut barriers) = (*at_end, barriers.iter());
                for next in block.edges().filter_map(|edge| region.inner(edge.target)) {
                    needs.add(solved.blocks[next][0]);
                }
                solved.flags_after[position] = needs.live & FLAGS;
                let tested = tested_by(body, block);
                needs.add(Needs { live: tested, used: tested & REGISTERS, wanted: 0 });
                let (own, list) = (&steps.blocks[position].0, &mut solved.blocks[position]);
                let before = list[0];
                list[own.len()] = needs;
                for (index, step) in own.iter().enumerate().rev() {
                    needs = match step.action {
                        Action::Barrier => barriers.next_back().copied().unwrap_or_default(),
                        _ => step.needs_before(needs, steps.addressed),
                    };
                    needs.add(always);
                    needs.live |= step.frame.pointers(abi);
                    list[index] = needs;
                }
                list[0].add(*at_start);
                has_changed |= list[0] != before;
            }
        }
        solved
    }
}

impl Step {
    fn needs_before(&self, after: Needs, stored: Set) -> Needs {
        let (kills, reads, fixed) = match self.action {
            Action::Discard => (self.kills & !(after.used & REGISTERS), 0, 0),
            _ if self.writes & after.live == 0 && self.is_removable(stored) => (self.kills, 0, 0),
            Action::Compute(operands, _) => (self.kills, self.reads, operands.fixed & operands.reads),
            _ => (self.kills, self.reads, 0),
        };
        // What an instruction updates in place is wanted before it, if it is wanted after.
        let wanted = after.wanted & !(kills & !reads) | fixed;
        Needs { live: after.live & !kills | reads, used: after.used & !kills | reads, wanted }
    }
}

/// The flags or the register that the branch of `block` reads.
fn tested_by(body: &Body, block: &Block) -> Set {
    let Terminator::Branch { condition, .. } = block.exit.terminator else { return 0 };
    let flags = body.function.program.arch.renaming().tested_flags(condition);
    condition.register().map_or(flags << FIRST_FLAG, Register::mask)
}

/// The source's registers that the difference at `origin` names as holders.
fn claimed_registers(body: &Body, origin: Origin) -> Set {
    let places = origin.difference.iter().flat_map(|&id| &body.differences[id].places);
    places.filter_map(|(_, holder)| holder.register()).fold(0, |set, register| set | register.mask())
}

/// The source's registers and flags that matter when control arrives at `origin`.
fn live_at(body: &Body, origin: Origin) -> Set {
    let (program, difference) = (body.function.program, body.difference_at(origin));
    let returns = body.inlined_calls(origin).map(|call| call.following().address.0);
    let live = Register::all_in(program.live_registers(origin.address.0, returns) & REGISTERS);
    let at_home = live.filter(|&it| difference.holder(Place::Register(it)) == Place::Register(it).home());
    let has_live_flags = !difference.has_other_flags && program.has_live_flags(origin.address.0);
    at_home.fold(claimed_registers(body, origin), |set, it| set | it.mask())
        | program.abi.callee_saved
        | if has_live_flags { program.abi.flags << FIRST_FLAG } else { 0 }
}

/// Where an edge out of a region leads.
pub(super) fn origin_of(body: &Body, target: Target) -> Option<Origin> {
    match target {
        Target::Block(id) => Some(body.blocks[id].origin),
        Target::Entry(address) | Target::Original(address) => Some(Origin::at(address.0)),
        _ => None,
    }
}

/// Whether a jump to `target` is a tail call, after which nothing below the stack pointer matters.
pub(super) fn is_tail_call(body: &Body, target: Target) -> bool {
    let program = body.function.program;
    matches!(target, Target::Entry(to) if program.starts_frame(to.0) || program.binary.stub_slot(to.0).is_some())
}

/// What an edge that leaves `region` for `target` needs. The source's stack pointer is at `top`.
pub(super) fn at_exit(body: &Body, region: &Region, steps: &Steps, target: Target, top: i32) -> Needs {
    let origin = origin_of(body, target);
    let live = origin.map_or(Set::MAX, |origin| live_at(body, origin)) | steps.observed;
    let is_tail_call = is_tail_call(body, target);
    let has_stub_anyway = match target {
        _ if region.is_frameless => top != 0,
        Target::Block(id) => body.blocks[id].is_late_call(),
        _ => false,
    };
    Needs {
        live: live | if is_tail_call { 0 } else { SLOTS },
        used: origin.map_or(0, |origin| claimed_registers(body, origin)),
        wanted: if has_stub_anyway { 0 } else { live & REGISTERS },
    }
}

fn at_barrier(body: &Body, node: &Node, observed: Set) -> Needs {
    let (function, program, address) = (body.function, body.function.program, node.origin.address.0);
    let flags = |is_live: bool| if is_live { program.abi.flags << FIRST_FLAG } else { 0 };
    let (live, used) = match (node.op, node.op.instruction().map(|it| it.control())) {
        _ if node.origin.is_synthetic || node.origin.inlined.is_some() => {
            (REGISTERS | flags(true), REGISTERS)
        }
        (Op::Call(Target::Entry(callee)), _) => {
            let registers = program.live_registers(callee.0, [node.origin.following().address.0].into_iter());
            (registers & REGISTERS | observed | flags(program.has_live_flags(address)), 0)
        }
        (_, Some(Control::Return)) => (live_at(body, Origin::at(address)), 0),
        (Op::CallThrough(_), _) | (_, Some(Control::IndirectCall)) => {
            let used = node.op.instruction().map_or(0, |call| call.effect().reads);
            (REGISTERS | flags(program.has_live_flags(address)), used)
        }
        (_, Some(Control::IndirectJump))
            if let Some((block, index)) =
                function.block_containing(address).zip(function.instruction_at(address))
                && function.block(block).terminator == Ending::Exit =>
        {
            let live = function::Liveness::of_flags(function).before(function, block, index as u32);
            (REGISTERS | flags(live != 0), REGISTERS)
        }
        _ => (REGISTERS | flags(true), REGISTERS),
    };
    Needs { live, used, wanted: live & REGISTERS }
}
