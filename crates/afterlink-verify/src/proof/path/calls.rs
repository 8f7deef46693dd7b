//! Calls that the copy makes. Each is an edge into the callee, after which both sides go on from equal states.

use super::{COPY, ORIGINAL, Prover};
use crate::analysis::Destination;
use crate::fault::{Problem, require};
use crate::processor::{Instruction, Processor, members};
use crate::symbolic::{Registers, Term};

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Follows the copy's `call`, which has just run. It makes the original's outermost pending call, or its next.
    pub(super) fn call(&mut self, call: &P::Instruction, target: Term) -> Result<(), Problem> {
        let address = self.machine.as_address(target);
        if address.is_some_and(|address| self.constants.runtime.contains(&address)) {
            return self.call_runtime();
        }
        let mut at_return = None;
        if let Some(address) = address {
            self.context.entries.insert(address);
            self.arrive(address, true)?;
            self.pair_calls();
            let (old, registers) = (&self.path.old, self.machine.registers[ORIGINAL]);
            if self.is_thorough {
                at_return =
                    self.unwind_calls(&registers, old.address, old.calls.len()).map(|it| it.registers);
            }
        } else {
            let departure = self.run_to_departure()?;
            let is_same = self.machine.same(target, departure.target) && !departure.is_return;
            require(is_same && self.path.old.calls.len() == 1, Problem::Target)?;
            self.translate_return_address()?;
            self.match_views()?;
            self.compare_states(&Default::default())?;
            at_return = self.is_thorough.then_some(self.machine.registers[ORIGINAL]);
        }
        let made = self.path.old.calls[0];
        let pad = self.cfi.compare(&mut self.original, call.end() - 1, made.return_address - 1)?;
        self.return_from_callee(at_return);
        pad.map_or(Ok(()), |pad| self.note_landing(pad))
    }

    /// The runtime of an instrumented file keeps all registers, and uses the stack below the caller's.
    fn call_runtime(&mut self) -> Result<(), Problem> {
        require(!self.original.code.is_in_exclusive_pair(self.path.old.address), Problem::ExclusivePair)?;
        let top = self.stack_top(COPY)? + i64::from(P::CALL_PUSH);
        let machine = &mut self.machine;
        machine.registers[COPY][P::STACK_POINTER] = machine.terms.offset(machine.stack.base, top as u64);
        machine.stack.raise_floor(&mut machine.terms, COPY, top);
        Ok(())
    }

    /// Lets the return address of the copy's call count as that of the original's outermost pending one.
    pub(super) fn translate_return_address(&mut self) -> Result<(), Problem> {
        let (made, top) = (self.path.old.calls[0], self.stack_top(COPY)?);
        require(made.caller_stack == top + i64::from(P::CALL_PUSH), Problem::Stack)?;
        let (location, address) =
            (Self::locate(P::RETURN_ADDRESS, top)?, self.machine.address(made.return_address));
        self.write(COPY, location, address);
        Ok(())
    }

    /// Puts both sides after the outermost pending call. `at_return` holds what the callee-saved registers will be.
    fn return_from_callee(&mut self, at_return: Option<Registers>) {
        let made = self.path.old.calls[0];
        let mut kept = 0;
        if at_return.is_some() {
            kept = P::CALLEE_SAVED;
            let control = self.original.at(made.address).control();
            if let Destination::Local(callee) = self.original.destination(control) {
                kept &= !self.liveness.destroyed_by(&mut self.original, callee);
            }
            // A cold part writes the registers that its function has saved.
            let part = self.original.input.unwind.fde_at(self.path.old.address);
            if self.path.old.departure.is_none()
                && part.is_none_or(|it| self.original.starts_function(it.range.start))
            {
                kept &= !self.liveness.destroyed_by(&mut self.original, self.path.old.address);
            }
        }
        let machine = &mut self.machine;
        let mut registers = at_return.unwrap_or(machine.registers[ORIGINAL]);
        for register in members(P::ALL & !kept) {
            registers[register] = machine.terms.fresh();
        }
        registers[P::STACK_POINTER] = machine.terms.offset(machine.stack.base, made.caller_stack as u64);
        machine.registers = [registers; 2];
        machine.stack.slots.clear();
        machine.stack.floors = [made.caller_stack - P::RED_ZONE; 2];

        let old = &mut self.path.old;
        (old.address, old.last_work, old.departure) = (made.return_address, Some(made.address), None);
        (old.private_below, old.garbage) = (None, 0);
        old.calls.clear();
        (self.path.peeked, self.path.has_slot_claims) = (None, false);
    }
}
