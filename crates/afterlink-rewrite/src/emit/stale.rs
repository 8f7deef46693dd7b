//! Tells debug information where the original's registers are, wherever a copy has them elsewhere.

use std::sync::Arc;

use afterlink_arch::Register;
use afterlink_elf::instruction_map::{StaleRegisters, TrueValue};
use afterlink_elf::unwind::{Cfa, Row, Saved};

use crate::ir::{Body, Difference, FrameState, Holder, Origin, Place};

type Shared = Option<Arc<StaleRegisters>>;

/// Finds them for one origin after another. Equal neighbours are shared.
#[derive(Default)]
pub(super) struct Finder<'a> {
    last: [Shared; 2],
    /// The start of the last inlined callee's FDE, and its rows.
    callee: (u64, Vec<Row<'a>>),
}

impl<'a> Finder<'a> {
    /// Those of the function that `origin` lies in and, if that is inlined, those of its caller.
    pub fn find(&mut self, body: &Body<'_, 'a>, origin: Origin, frame: FrameState) -> [Shared; 2] {
        if origin.difference.is_none() && origin.inlined.is_none() {
            return [None, None];
        }
        let (abi, difference) = (body.function.program.abi, body.difference_at(origin));
        // Counted from the caller's frame, it stays the same while a stub builds that. A list of locations would make
        // gdb stop before the prologues of unoptimized code.
        let frame_address =
            difference.calls.last().map(|&top| match frame.rule.map(|rule| body.rules[rule].cfa) {
                Some(Cfa::Register(base, distance)) if base == number(body, abi.stack_pointer).into() => {
                    TrueValue::InFrame(i64::from(top) - distance)
                }
                _ => TrueValue::Sum((number(body, abi.stack_pointer), top)),
            });
        let own = describe(body, frame_address, |register| match register {
            _ if register == abi.stack_pointer => Holder::StackAddress(difference.top),
            _ => difference.holder(Place::Register(register)),
        });
        let callers = difference.calls.last().map(|&top| self.of_caller(body, origin, &difference, top));
        for (last, new) in self.last.iter_mut().zip([Some(own), callers]) {
            if last.as_deref() != new.as_ref() {
                *last = new.map(Arc::new);
            }
        }
        self.last.clone().map(|stale| stale.filter(|it| **it != StaleRegisters::default()))
    }

    /// The caller's registers are where the callee's CFI says. Its stack pointer was at `top`.
    fn of_caller(
        &mut self,
        body: &Body<'_, 'a>,
        origin: Origin,
        difference: &Difference,
        top: i32,
    ) -> StaleRegisters {
        let (program, address) = (body.function.program, origin.address.0);
        if let Some(fde) =
            program.binary.unwind.fde_at(address).filter(|fde| fde.range.start != self.callee.0)
        {
            self.callee = (fde.range.start, program.binary.unwind.rows(fde).unwrap_or_default());
        }
        let row = self.callee.1.iter().rfind(|row| row.start <= address);
        describe(body, None, |register| {
            match row.and_then(|row| row.rule.saved(number(body, register).into())) {
                _ if register == program.abi.stack_pointer => Holder::StackAddress(top),
                None | Some(Saved::Unchanged) => difference.holder(Place::Register(register)),
                Some(Saved::At(offset)) if let Ok(offset) = i32::try_from(offset + i64::from(top)) => {
                    difference.holder(Place::Slot(offset))
                }
                Some(_) => Holder::Nothing,
            }
        })
    }
}

fn number(body: &Body, register: Register) -> u8 {
    body.function.program.abi.dwarf_numbers[register.index()]
}

fn describe(
    body: &Body,
    frame_address: Option<TrueValue>,
    holder: impl Fn(Register) -> Holder,
) -> StaleRegisters {
    let abi = body.function.program.abi;
    let in_stack = |offset: i32| (number(body, abi.stack_pointer), offset);
    let mut stale = StaleRegisters { frame_address, ..StaleRegisters::default() };
    for register in Register::all_in((1 << abi.register_names.len()) - 1) {
        let value = match holder(register) {
            Holder::Register(it) if it == register => continue,
            Holder::StackAddress(0) if register == abi.stack_pointer => continue,
            Holder::Register(it) => TrueValue::Register { register: number(body, it), size: 8 },
            Holder::Low(it) => TrueValue::Register { register: number(body, it), size: 4 },
            Holder::Slot(offset) => TrueValue::Stored(in_stack(offset)),
            Holder::StackAddress(offset) => TrueValue::Sum(in_stack(offset)),
            Holder::Constant(value) => TrueValue::Constant(value as i64),
            Holder::ReturnAddress(_) | Holder::Garbage | Holder::Nothing => TrueValue::Unknown,
        };
        stale.values.push((number(body, register), value));
    }
    stale
}
