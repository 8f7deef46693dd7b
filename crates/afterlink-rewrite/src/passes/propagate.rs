//! Constant and copy propagation along a block and the tails that are duplicated into it.
//!
//! Every register has its original value again by the end of the block, so a move is removed only if the
//! block itself overwrites its result. No calling convention or liveness beyond the block is involved.

use afterlink_analysis::values::Values;
use afterlink_arch::{Abi, Condition, Instruction, Operand, Operation, Register};
use afterlink_elf::instruction_map::{StaleRegister, TrueValue};
use afterlink_elf::unwind::Cfa;

use crate::ir::{Body, FrameState, Node, Op};

/// Whether `condition` holds after `nodes`, if constants decide it.
pub(super) fn decide<'n>(condition: Condition, nodes: impl Iterator<Item = &'n Node>) -> Option<bool> {
    let (mut values, mut outcome) = (Values::default(), None);
    for node in nodes {
        match (&node.op, node.op.instruction().filter(|it| it.is_plain())) {
            (op, _) if op.is_added() => return None,
            (Op::Removed | Op::Nop, _) => {}
            (_, Some(instruction)) => {
                if instruction.effect_on_flags().writes != 0 {
                    outcome = outcome_of(instruction, condition, &values);
                }
                values.step(instruction, |_| true);
            }
            (_, None) => (values, outcome) = (Values::default(), None),
        }
    }
    match condition.register() {
        Some(register) => Some(condition.holds(values.number(Operand::Register(register, 8))?, 0, 8)),
        None => outcome,
    }
}

/// Whether `condition` holds after `instruction`, if that tests a known register.
fn outcome_of(instruction: &Instruction, condition: Condition, values: &Values) -> Option<bool> {
    match instruction.operation() {
        Operation::Compare(left @ Operand::Register(_, bytes @ (1 | 4 | 8)), Operand::Constant(right)) => {
            Some(condition.holds(values.number(left)?, right, bytes))
        }
        Operation::Test(left @ Operand::Register(_, bytes @ (1 | 4 | 8)), right)
            if right == left || matches!(right, Operand::Constant(_)) =>
        {
            Some(condition.holds(values.number(left)? & values.number(right)?, 0, bytes))
        }
        _ => None,
    }
}

/// Removes the moves before a duplicated tail whose every use can take the source instead. Returns how many.
pub(super) fn run(body: &mut Body) -> u64 {
    let mut removed = 0;
    for id in body.blocks.ids() {
        let block = &body.blocks[id];
        let Some(&(seam, _)) = block.tails.first().filter(|_| !block.nodes.iter().any(|it| it.op.is_added()))
        else {
            continue;
        };
        // One register's new source could be another's removed value, so changes must not overlap.
        let mut position = 0;
        while position < seam {
            let nodes = &body.blocks[id].nodes;
            let Some(uses) =
                Uses::of_move(body, &nodes[position..]).filter(|uses| position + uses.end >= seam)
            else {
                position += 1;
                continue;
            };
            mark_stale(&mut body.blocks[id].nodes[position..=position + uses.end], body.function.program.abi);
            for (distance, instruction) in uses.replacements {
                let old = body.blocks[id].nodes[position + distance];
                body.blocks[id].nodes[position + distance] =
                    body.node(Op::Changed(instruction), old.origin, old.frame);
            }
            body.blocks[id].nodes[position] = body.blocks[id].nodes[position].removed();
            (removed, position) = (removed + 1, position + uses.end + 1);
        }
    }
    removed
}

/// Tells debug information that the move which `nodes` start with will not have run at the others.
fn mark_stale(nodes: &mut [Node], abi: &Abi) {
    let Some((register, source)) = nodes[0].op.instruction().and_then(definition) else { return };
    let number = |register: Register| abi.dwarf_numbers[register.index()];
    let mut value = match source {
        Operand::Register(register, size) => TrueValue::Register { register: number(register), size },
        Operand::Constant(value) if let Ok(small) = i16::try_from(value as i64) => TrueValue::Constant(small),
        _ => TrueValue::Unknown,
    };
    for node in &mut nodes[1..] {
        node.origin.stale = Some(StaleRegister { register: number(register), value });
        if node.op.instruction().is_some_and(|it| it.effect().writes & source.mask() != 0) {
            value = TrueValue::Unknown;
        }
    }
}

/// What must change for a move to go. Positions count from the move.
struct Uses {
    /// The node that overwrites the move's result.
    end: usize,
    /// The new forms of the nodes that read it.
    replacements: Vec<(usize, Instruction)>,
}

impl Uses {
    /// The uses of the first of `nodes`, if that is a move which can go.
    fn of_move(body: &Body, nodes: &[Node]) -> Option<Self> {
        let (abi, mover) = (body.function.program.abi, nodes[0].op.instruction()?);
        let (register, source) = definition(mover)?;
        if register == abi.stack_pointer || register == abi.frame_pointer {
            return None;
        }
        let own = register.mask();
        let (mut stale_flags, mut source_is_intact) = (mover.effect_on_flags().writes, true);
        let mut replacements = Vec::new();
        for (position, node) in
            nodes.iter().enumerate().skip(1).filter(|(_, node)| !matches!(node.op, Op::Removed))
        {
            if unwinder_may_read_registers(body, node.frame) || node.origin.stale.is_some() {
                return None;
            } else if matches!(node.op, Op::Nop) {
                continue;
            }
            let instruction = node.op.instruction().filter(|it| it.is_plain())?;
            let (effect, flags) = (instruction.effect(), instruction.effect_on_flags());
            if flags.reads & stale_flags != 0 {
                return None;
            }
            stale_flags &= !flags.always_writes;
            if effect.reads & own != 0 {
                let replacement = instruction.with_source(register, source);
                replacements.push((
                    position,
                    replacement.filter(|it| source_is_intact && !it.effect().touches(own))?,
                ));
            } else if effect.writes & own != 0 {
                let is_last = instruction.overwrites(register) && stale_flags == 0;
                return is_last.then_some(Self { end: position, replacements });
            }
            source_is_intact &= effect.writes & source.mask() == 0;
        }
        None
    }
}

/// The register that `instruction` sets to a constant or to another register, and that source.
fn definition(instruction: &Instruction) -> Option<(Register, Operand)> {
    let Operation::Move(to @ Operand::Register(register, 4..), source) = instruction.operation() else {
        return None;
    };
    match source {
        Operand::Register(..) if source != to => Some((register, source)),
        Operand::Constant(_) => {
            let mut values = Values::default();
            values.step(instruction, |_| true);
            Some((register, Operand::Constant(values.number(to)?)))
        }
        _ => None,
    }
}

/// Whether a signal's unwinder could find the frame by another register than the usual two, or resume at a landing pad.
fn unwinder_may_read_registers(body: &Body, frame: FrameState) -> bool {
    let machine = body.function.program.binary.machine;
    let is_usual = |cfa| matches!(cfa, Cfa::Register(base, _) if base == machine.stack_pointer || base == machine.frame_pointer);
    body.original_pad(frame).is_some() || !frame.rule.is_some_and(|rule| is_usual(body.rules[rule].cfa))
}
