//! Events: the original must have the same, and whatever may see the state at that moment must find it the same.
//!
//! A pointer may reach any slot of the stack that is not *private*. Return addresses and saved registers are
//! private, and so is all of a frame whose address has not left the stack pointer.

use super::execution::Before;
use super::unwinding::Layout;
use super::{COPY, ORIGINAL, Prover};
use crate::fault::{Problem, require};
use crate::processor::{Control, Processor, Target, members};
use crate::symbolic::{Event, Registers, WORD};

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Runs the original up to the events that the copy's current instruction has offered, and through them.
    /// The copy had `registers` before that instruction.
    pub(super) fn match_events(&mut self, control: Control, registers: &Registers) -> Result<(), Problem> {
        let offered = self.machine.offered.clone();
        let may_peek = control == Control::Next && matches!(offered[..], [(Event::Load { .. }, _)]);
        let checkpoint = may_peek.then(|| self.checkpoint());
        let is_repeated = self.path.peeked.take().is_some_and(|(event, _)| event == offered[0].0);
        let before = loop {
            let before = self.step_original()?;
            if self.machine.offered.len() < offered.len() {
                break before;
            }
        };
        require(self.machine.offered.is_empty(), Problem::Instruction)?;

        let layout = self.layout(&before.registers, before.address, before.depth).ok_or(Problem::Inlined)?;
        // A slot in the file cannot fault. The original's jump through it may lie in a stub, with CFI of its own.
        let may_fault = !matches!(before.control, Control::Jump(Target::Slot(_)));
        if may_fault {
            self.match_event_view(registers, &layout)?;
        }
        let uses_stack = offered.iter().any(|it| matches!(it.0, Event::Effect { uses_stack: true, .. }));
        self.check_stack_at_event(&before, registers, &layout, uses_stack)?;

        // The copy may read the operand of an indirect branch ahead of it, to test or to record it.
        let peek = checkpoint.filter(|_| matches!(before.control, Control::Call(_) | Control::Jump(_)));
        let may_throw = peek.is_none() || {
            let is_in_file = match offered[0].0 {
                Event::Load { address, .. } => self.machine.as_address(address).is_some(),
                _ => false,
            };
            before.control.is_call() && !is_repeated && !is_in_file
        };
        if may_fault && may_throw {
            self.check_handlers(registers, &layout)?;
        }
        self.match_views()?;
        if let Some(checkpoint) = peek {
            self.go_back(&checkpoint);
            self.path.peeked = Some(offered[0]);
            return Ok(());
        }
        self.forget_shared_slots(&layout, uses_stack)
    }

    fn check_stack_at_event(
        &mut self,
        before: &Before,
        copy: &Registers,
        layout: &Layout,
        uses_stack: bool,
    ) -> Result<(), Problem> {
        let (top, floors) = (self.stack_offset(&before.registers)?, self.machine.stack.floors);
        require(floors[COPY] <= floors[ORIGINAL], Problem::RedZone)?;
        // What a pointer reaches must not lie below the copy's red zone.
        let gap = self.stack_offset(copy)? - top;
        if gap > i64::from(P::CALL_PUSH) * before.depth as i64
            && !self.is_unreached(top + gap - P::RED_ZONE - 1)
        {
            for &(address, _) in &layout.frames {
                let frame = self.escapes.at(&mut self.original, address);
                require(!frame.escapes || (gap <= P::RED_ZONE && frame.makes_calls), Problem::RedZone)?;
            }
        }
        for index in 0..self.machine.stack.slots.len() {
            let slot = self.machine.stack.slots[index];
            let is_unseen = self.machine.same(slot.values[ORIGINAL], slot.values[COPY])
                || self.is_dead(&slot, top, before.address)
                || !uses_stack && self.is_private(layout, slot.offset);
            require(is_unseen, Problem::SharedSlot)?;
        }
        Ok(())
    }

    /// Checks the case that the event faults, and a signal handler throws.
    fn check_handlers(&mut self, copy: &Registers, layout: &Layout) -> Result<(), Problem> {
        require(!layout.has_inner_handlers, Problem::Inlined)?;
        let handlers = self.cfi.compare_handlers(&mut self.original, self.path.at, layout.address);
        let Some(pad) = handlers.ok_or(Problem::Exceptions)? else { return Ok(()) };
        for register in members(P::CALLEE_SAVED | 1 << P::STACK_POINTER) {
            require(self.machine.same(copy[register], layout.registers[register]), Problem::Exceptions)?;
        }
        let top = self.stack_offset(copy)?;
        for index in 0..self.machine.stack.slots.len() {
            let slot = self.machine.stack.slots[index];
            let is_same = self.machine.same(slot.values[ORIGINAL], slot.values[COPY]);
            require(is_same || slot.is_abandoned || slot.offset < top, Problem::Exceptions)?;
        }
        let after = std::mem::replace(&mut self.machine.registers, [*copy; 2]);
        let noted = self.note_landing(pad);
        self.machine.registers = after;
        noted
    }

    /// After an event, any slot that is not private may hold something else.
    fn forget_shared_slots(&mut self, layout: &Layout, uses_stack: bool) -> Result<(), Problem> {
        let Ok(top) = self.stack_top(ORIGINAL) else {
            require(self.path.old.calls.is_empty(), Problem::Inlined)?;
            let machine = &mut self.machine;
            let base = machine.terms.fresh();
            (machine.registers[ORIGINAL][P::STACK_POINTER], machine.registers[COPY][P::STACK_POINTER]) =
                (base, base);
            (machine.stack.base, machine.stack.floors) = (base, [-P::RED_ZONE; 2]);
            machine.stack.slots.clear();
            self.path.old.private_below = None;
            return Ok(());
        };
        let mut slots = std::mem::take(&mut self.machine.stack.slots);
        slots.retain(|slot| {
            let differs = !self.machine.same(slot.values[ORIGINAL], slot.values[COPY]);
            let is_out_of_reach = slot.offset + WORD <= top - P::RED_ZONE;
            is_out_of_reach
                || (differs && !slot.is_abandoned)
                || (!uses_stack && self.is_thorough && self.is_private(layout, slot.offset))
                || (layout.reserved.contains(&slot.offset) || self.is_unreached(slot.offset)) && !uses_stack
        });
        self.machine.stack.slots = slots;
        let copy_top = self.stack_top(COPY)?;
        self.machine.stack.floors = [top.max(copy_top) - P::RED_ZONE, copy_top - P::RED_ZONE];
        Ok(())
    }

    pub(super) fn is_private(&mut self, layout: &Layout, offset: i64) -> bool {
        let owner = layout.frames.iter().find(|&&(_, end)| end.is_none_or(|end| offset < end));
        layout.reserved.contains(&offset)
            || self.is_unreached(offset)
            || owner.is_some_and(|&(address, end)| {
                end.is_some() && !self.escapes.at(&mut self.original, address).escapes
            })
    }

    /// The original is done with a saved register's slot once its stack pointer has risen past it.
    pub(super) fn abandon_restored_slots(&mut self, before: &Before) {
        let (Ok(from), Ok(to)) = (self.stack_offset(&before.registers), self.stack_top(ORIGINAL)) else {
            return;
        };
        let slots = &self.machine.stack.slots;
        if !slots.iter().any(|it| (from..to).contains(&it.offset) && it.values[ORIGINAL] != it.values[COPY]) {
            return;
        }
        let Some(layout) = self.layout(&before.registers, before.address, before.depth) else { return };
        for slot in &mut self.machine.stack.slots {
            slot.is_abandoned |= (from..to).contains(&slot.offset) && layout.reserved.contains(&slot.offset);
        }
    }
}
