//! Follows which part of the original's stack no pointer can reach yet, and which of its registers hold garbage.
//!
//! A function's frame is private from its entry until an instruction lets an address in it out of the stack pointer
//! and the frame pointer. So a path that never does that needs no frame, even if other paths do.

use super::{COPY, ORIGINAL, Prover};
use crate::processor::{Processor, Register, members};

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Notes that the original has nothing of use below `top`, as at a call.
    pub(super) fn make_private_below(&mut self, top: i64) {
        self.path.old.private_below = self.path.old.private_below.max(Some(top));
    }

    /// Makes the stack below the stack pointer private and dead, if a function starts at `address`.
    pub(super) fn note_entry(&mut self, address: u64) {
        if self.context.input.unwind.has_start_at(address)
            && let Ok(top) = self.stack_top(ORIGINAL)
            && (self.path.old.private_below < Some(top)
                || self.machine.stack.slots.iter().any(|slot| slot.offset < top && !slot.is_abandoned))
            && self.original.starts_function(address)
        {
            self.make_private_below(top);
            self.machine.stack.abandon_below(top);
        }
    }

    pub(super) fn is_unreached(&self, offset: i64) -> bool {
        self.path.old.private_below.is_some_and(|end| offset < end)
    }

    /// Whether a register of the original holds an address in the private part of the stack.
    pub(super) fn points_to_private(&self, register: Register) -> bool {
        let value = self.machine.registers[ORIGINAL][register];
        self.machine.stack.offset_of(&self.machine.terms, value).is_some_and(|it| self.is_unreached(it))
    }

    /// Takes the original's `instruction`, which is about to run. If it writes only a part of a register that holds
    /// garbage, the rest may as well be the copy's.
    pub(super) fn choose_garbage(&mut self, instruction: &P::Instruction) {
        if self.path.old.garbage != 0 {
            let usage = self.original.code.usage(instruction);
            for register in members(self.path.old.garbage & usage.may_write & !usage.reads) {
                self.machine.registers[ORIGINAL][register] = self.machine.registers[COPY][register];
            }
        }
    }

    /// Takes the original's `instruction`, which has just run. `had_frame` says whether the frame pointer held a
    /// private address before.
    pub(super) fn note_usage(&mut self, instruction: &P::Instruction, had_frame: bool) {
        if self.path.old.private_below.is_none() && self.path.old.garbage == 0 {
            return;
        }
        let usage = self.original.code.usage(instruction);
        self.path.old.garbage &= !usage.may_write;
        let (written, pointers) =
            (usage.may_write & P::GENERAL, 1 << P::STACK_POINTER | 1 << P::FRAME_POINTER);
        let is_exact = |register: Register| {
            self.machine
                .stack
                .offset_of(&self.machine.terms, self.machine.registers[ORIGINAL][register])
                .is_some()
        };
        let stays_in_pointers = written != 0
            && written & !pointers == 0
            && members(written).all(is_exact)
            && usage.saves & 1 << P::STACK_POINTER == 0;
        let leaks = (usage.leaks_stack || had_frame && usage.leaks_frame) && !stays_in_pointers;
        if leaks || members(written & !pointers).any(|register| self.points_to_private(register)) {
            self.path.old.private_below = None;
        }
    }
}
