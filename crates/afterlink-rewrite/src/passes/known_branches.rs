//! Decides branches that test a constant.

use afterlink_analysis::values::Values;
use afterlink_arch::{Condition, Instruction, Operand, Operation};

use crate::ir::{Node, Op};

/// Whether `condition` holds after `nodes`, if constants decide it.
pub(super) fn decide<'n>(condition: Condition, nodes: impl Iterator<Item = &'n Node>) -> Option<bool> {
    let (mut values, mut outcome) = (Values::default(), None);
    for node in nodes {
        match (&node.op, node.op.instruction().filter(|it| it.is_plain())) {
            (op, _) if op.is_added() => return None,
            (Op::Removed | Op::Nop | Op::Discard(_), _) => {}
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
pub(super) fn outcome_of(instruction: &Instruction, condition: Condition, values: &Values) -> Option<bool> {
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
