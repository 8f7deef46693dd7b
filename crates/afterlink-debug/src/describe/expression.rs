//! Copies a DWARF expression into a new unit. Most operations keep their bytes.

use afterlink_elf::instruction_map::{StaleRegisters, TrueValue};
use gimli::constants::*;
use gimli::{DieReference, Expression, Operation, Register, UnitOffset};

use super::tree::Home;
use crate::Slice;
use crate::encode::{Buffer, Link};

/// Code that runs in its caller's frame.
#[derive(Clone, Copy)]
pub(super) struct Inlined<'i> {
    /// The value that the caller has put in each register for the call, as an expression in the caller's frame.
    pub arguments: &'i [(Register, Buffer)],
    /// The callee's frame base, if one expression gives that.
    pub frame_base: Option<FrameBase>,
}

/// What the offsets of a function's variables count from.
#[derive(Clone, Copy)]
pub(super) enum FrameBase {
    FrameAddress,
    Register(Register),
}

impl FrameBase {
    /// The base that `expression` gives, if it is one of these.
    pub fn of<'a>(home: Home<'_, 'a>, expression: Slice<'a>) -> Option<Self> {
        if *expression == [DW_OP_call_frame_cfa.0] {
            Some(Self::FrameAddress)
        } else {
            register(home, expression).map(Self::Register)
        }
    }

    /// The operations that compute it where `stale` holds.
    pub fn compute(self, stale: Option<&StaleRegisters>) -> Option<Buffer> {
        let value = match self {
            Self::FrameAddress => stale?.frame_address?,
            Self::Register(register) => {
                true_value(stale, register).unwrap_or(TrueValue::Sum((register.0.try_into().ok()?, 0)))
            }
        };
        let mut new = Buffer::default();
        push_value(&mut new, value).map(|()| new)
    }
}

fn true_value(stale: Option<&StaleRegisters>, register: Register) -> Option<TrueValue> {
    stale?.values.iter().find(|it| register.0 == it.0.into()).map(|it| it.1)
}

/// Returns `None` if `old` is damaged, or would not be true in the copy. Code that was `inlined` has no entry of its
/// own, and only `stale` can tell where its frame is. The true values of stale registers take their places.
pub(super) fn copy<'a>(
    home: Home<'_, 'a>,
    old: Expression<Slice<'a>>,
    inlined: Option<Inlined>,
    stale: Option<&StaleRegisters>,
) -> Option<Buffer> {
    copy_at_depth(home, old.0, inlined, stale, 0)
}

/// The register that `expression` names, if that is all it does.
pub(super) fn register<'a>(home: Home<'_, 'a>, mut expression: Slice<'a>) -> Option<Register> {
    match Operation::parse(&mut expression, home.unit.encoding()) {
        Ok(Operation::Register { register }) if expression.is_empty() => Some(register),
        _ => None,
    }
}

fn copy_at_depth<'a>(
    home: Home<'_, 'a>,
    old: Slice<'a>,
    inlined: Option<Inlined>,
    stale: Option<&StaleRegisters>,
    depth: usize,
) -> Option<Buffer> {
    let (mut rest, mut new) = (old, Buffer::default());
    // Operations change their size, so branches are aimed anew: by where each operation was and is.
    let (mut starts, mut branches) = (Vec::new(), Vec::new());
    let true_value = |register| true_value(stale, register);
    while !rest.is_empty() {
        let start = old.len() - rest.len();
        let operation = Operation::parse(&mut rest, home.unit.encoding()).ok()?;
        let bytes = &old[start..old.len() - rest.len()];
        starts.push((start, new.len()));
        let base_type = |new: &mut Buffer, offset: UnitOffset| match offset.0 {
            0 => new.push(&[0]),
            _ => new.link(Link::BaseType(home.key(offset)), 0),
        };
        match operation {
            Operation::CallFrameCFA if inlined.is_some() => {
                new.append(&FrameBase::FrameAddress.compute(stale)?)
            }
            Operation::FrameOffset { offset } if let Some(Inlined { frame_base, .. }) = inlined => {
                new.append(&frame_base?.compute(Some(stale?))?);
                push_addition(&mut new, offset);
            }
            // A variable that is in another register, or in a slot, can still be assigned to.
            Operation::Register { register } if let Some(value) = true_value(register) => match value {
                TrueValue::Register { register, size: 8 } => {
                    new.push(&[DW_OP_regx.0]);
                    new.unsigned(register.into());
                }
                TrueValue::Stored(address) => push_value(&mut new, TrueValue::Sum(address))?,
                _ => {
                    push_value(&mut new, value)?;
                    new.push(&[DW_OP_stack_value.0]);
                }
            },
            Operation::RegisterOffset { register, offset, base_type }
                if let Some(value) = true_value(register) =>
            {
                if base_type.0 != 0 {
                    return None;
                }
                push_value(&mut new, value)?;
                push_addition(&mut new, offset);
            }
            // The expression for an argument may read a stale register. The stack pointer always is one.
            Operation::EntryValue { .. }
                if inlined.is_some() && stale.is_some_and(|it| it.values.len() > 1) =>
            {
                return None;
            }
            Operation::EntryValue { expression } if let Some(Inlined { arguments, .. }) = inlined => {
                let register = register(home, expression)?;
                new.append(&arguments.iter().find(|argument| argument.0 == register)?.1);
            }
            // These name an entry that must lie in the same unit.
            Operation::ParameterRef { .. } | Operation::Call { offset: DieReference::UnitRef(_) } => {
                return None;
            }
            Operation::Bra { target } | Operation::Skip { target } => {
                new.push(bytes);
                branches.push((new.len(), (start + bytes.len()).checked_add_signed(target.into())?));
            }
            Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
                let is_address = matches!(operation, Operation::AddressIndex { .. });
                new.push(&[if is_address { DW_OP_addr.0 } else { DW_OP_const8u.0 }]);
                new.push(&home.unit.address(index).ok()?.to_le_bytes());
            }
            Operation::EntryValue { expression } => {
                new.push(&bytes[..1]);
                new.block(&(depth == 0).then(|| copy_at_depth(home, expression, None, None, 1))??);
            }
            Operation::ImplicitPointer { value: offset, .. }
            | Operation::VariableValue { offset }
            | Operation::Call { offset: DieReference::DebugInfoRef(offset) } => {
                let key = home.key_in_section(offset.0);
                // In a split unit GCC leaves these offsets at zero.
                if home.surveyed.is_out_of_reach() && home.offset(key).is_err() {
                    return None;
                }
                new.push(&bytes[..1]);
                new.link(Link::Entry(key), 0);
                if let Operation::ImplicitPointer { byte_offset, .. } = operation {
                    new.signed(byte_offset);
                }
            }
            Operation::Convert { base_type: offset } | Operation::Reinterpret { base_type: offset } => {
                new.push(&bytes[..1]);
                base_type(&mut new, offset);
            }
            Operation::Deref { base_type: offset @ UnitOffset(1..), .. } => {
                new.push(&bytes[..2]);
                base_type(&mut new, offset);
            }
            Operation::RegisterOffset { register, base_type: offset @ UnitOffset(1..), .. } => {
                new.push(&bytes[..1]);
                new.unsigned(register.0.into());
                base_type(&mut new, offset);
            }
            Operation::TypedLiteral { base_type: offset, value } => {
                new.push(&bytes[..1]);
                base_type(&mut new, offset);
                new.push(&[value.len() as u8]);
                new.push(&value);
            }
            _ => new.push(bytes),
        }
    }
    starts.push((old.len(), new.len()));
    for (end, target) in branches {
        let (_, target) = starts[starts.binary_search_by_key(&target, |start| start.0).ok()?];
        let distance = i16::try_from(target as isize - end as isize).ok()?;
        new.bytes[end - 2..end].copy_from_slice(&distance.to_le_bytes());
    }
    Some(new)
}

/// Appends the operations that compute `value`, if it is known.
fn push_value(new: &mut Buffer, value: TrueValue) -> Option<()> {
    match value {
        TrueValue::Unknown => return None,
        TrueValue::Constant(number) => {
            new.push(&[DW_OP_consts.0]);
            new.signed(number);
        }
        TrueValue::Sum((register, addend)) => {
            new.push(&[DW_OP_bregx.0]);
            new.unsigned(register.into());
            new.signed(addend.into());
        }
        TrueValue::InFrame(addend) => {
            new.push(&[DW_OP_call_frame_cfa.0]);
            push_addition(new, addend);
        }
        TrueValue::Stored(address) => {
            push_value(new, TrueValue::Sum(address))?;
            new.push(&[DW_OP_deref.0]);
        }
        TrueValue::Register { register, size } => {
            push_value(new, TrueValue::Sum((register, 0)))?;
            if let Some(limit) = 1u64.checked_shl(8 * u32::from(size)) {
                new.push(&[DW_OP_constu.0]);
                new.unsigned(limit - 1);
                new.push(&[DW_OP_and.0]);
            }
        }
    }
    Some(())
}

fn push_addition(new: &mut Buffer, addend: i64) {
    new.push(&[DW_OP_consts.0]);
    new.signed(addend);
    new.push(&[DW_OP_plus.0]);
}
