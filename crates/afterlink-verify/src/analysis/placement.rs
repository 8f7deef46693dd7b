//! Instructions that show that their code depends on where it runs, and so must not be copied.

use std::ops::Range;

use super::callers::Callers;
use super::original::Original;
use crate::fault::{Problem, require};
use crate::processor::{CodeValue, Control, Instruction, Processor, Target};

/// How far after a call a comparison with its return address is looked for.
const MAX_DISTANCE: u64 = 256;

/// Checks that a copy may do the work of the original's `bytes`, which are like `instruction`. An inlined one has
/// no frame to look for.
#[inline]
pub fn check_movable<'a, P: Processor<'a>>(
    original: &mut Original<'a, P>,
    callers: &Callers,
    instruction: &P::Instruction,
    bytes: Range<u64>,
    is_inlined: bool,
) -> Result<(), Problem> {
    let (context, input) = (original.context, original.input);
    require(
        !context.has_text_relocations || input.relocations_in(bytes.clone()).is_empty(),
        Problem::Relocated,
    )?;
    match instruction.code_value(input) {
        Some(CodeValue::Compared(value)) => {
            let is_own = bytes.end.wrapping_sub(value) < MAX_DISTANCE
                && !input.unwind.has_start_in(value..bytes.end)
                && input.unwind.fde_at(value).is_some()
                && callers.is_return_address(original, value);
            require(!is_own, Problem::OwnReturnAddress)
        }
        Some(CodeValue::Taken(address)) if !is_inlined && input.looks_up_function_starts() => {
            let is_own = input.unwind.fde_at(bytes.start).is_some_and(|fde| fde.range.start == address);
            require(!is_own, Problem::OwnAddress)
        }
        None if instruction.control() == Control::Stop => {
            require(!is_only_resumed(original, bytes.end), Problem::ResumedTrap)
        }
        _ => Ok(()),
    }
}

/// Whether there is code at `address`, after a trap, that its function has no way to reach.
fn is_only_resumed<'a, P: Processor<'a>>(original: &mut Original<'a, P>, address: u64) -> bool {
    let Some(fde) = original.input.unwind.fde_at(address - 1).filter(|fde| fde.range.contains(&address))
    else {
        return false;
    };
    let sequel = original.at(address);
    let is_whole = fde.exceptions.is_none() && original.starts_function(fde.range.start);
    if !is_whole || sequel.is_padding() || sequel.control() == Control::Stop {
        return false;
    }
    // Another part of the function may jump back to any address.
    let may_lead_there = |control: Control| match control.direct_target() {
        Some(target) => target == address || !(control.is_call() || fde.range.contains(&target)),
        None => matches!(control, Control::Jump(Target::Computed | Target::Slot(_))),
    };
    original.function_at(address).is_some_and(|body| !body.iter().any(|it| may_lead_there(it.control())))
}
