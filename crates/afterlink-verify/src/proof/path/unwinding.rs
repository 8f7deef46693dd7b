//! Unwinding from any instruction.
//!
//! A *view* is the caller's state as CFI gives it, made into one term. The original's is taken above its pending
//! calls. Each view of the copy must be one that the original has, with the same handlers, on the same stretch of
//! the path.

use afterlink_elf::claims::Place;
use afterlink_elf::unwind::{Cfa, FrameRule, Saved};
use smallvec::SmallVec;

use super::{COPY, ORIGINAL, Prover};
use crate::analysis::MAX_CHAIN;
use crate::fault::{Problem, require};
use crate::processor::{Processor, members};
use crate::symbolic::{Op, Registers, Term, WORD};

/// What CFI says of the original's stack.
pub(super) struct Layout {
    /// The registers in the outermost frame, and the address that it is at.
    pub registers: Registers,
    pub address: u64,
    /// The slots of return addresses and saved registers.
    pub reserved: SmallVec<[i64; 12]>,
    /// Innermost first: an address in each frame's function, and the offset at which the frame ends if it is known.
    pub frames: SmallVec<[(u64, Option<i64>); 3]>,
    /// Whether the callee of any pending call has an LSDA.
    pub has_inner_handlers: bool,
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Unwinds the original from `address` through the first `depth` pending calls. `None` if a callee has a frame
    /// that its CFI does not describe.
    pub(super) fn unwind_calls(
        &mut self,
        registers: &Registers,
        address: u64,
        depth: usize,
    ) -> Option<Layout> {
        let (reserved, frames) = Default::default();
        let mut layout =
            Layout { registers: *registers, address, reserved, frames, has_inner_handlers: false };
        for index in (0..depth).rev() {
            let (call, inner) = (*self.path.old.calls.get(index)?, layout.registers);
            let cfa = self.machine.terms.offset(self.machine.stack.base, call.caller_stack as u64);
            self.cfi.callee.seek(layout.address);
            layout.has_inner_handlers |= self.cfi.callee.has_table();
            match self.cfi.callee.rule().cloned().filter(|rule| self.cfa(rule, &inner) == cfa) {
                Some(rule) => {
                    for register in members(P::CALLEE_SAVED) {
                        layout.registers[register] =
                            self.recover(ORIGINAL, &rule, register as u16, &inner, cfa);
                    }
                    reserve(&mut layout, &rule, call.caller_stack);
                }
                // Such are linker stubs, and helpers in assembly that share the FDE of another function.
                None => {
                    let top = self.stack_offset(&inner).ok()?;
                    (top + i64::from(P::CALL_PUSH) == call.caller_stack).then_some(())?;
                    layout.reserved.extend((P::CALL_PUSH != 0).then_some(top));
                }
            }
            layout.frames.push((layout.address, Some(call.caller_stack)));
            (layout.registers[P::STACK_POINTER], layout.address) = (cfa, call.return_address - 1);
        }
        Some(layout)
    }

    /// Like [`Self::unwind_calls`], with the slots of the outermost frame too.
    pub(super) fn layout(&mut self, registers: &Registers, address: u64, depth: usize) -> Option<Layout> {
        let mut layout = self.unwind_calls(registers, address, depth)?;
        self.cfi.old.seek(layout.address);
        let mut end = None;
        if let Some(rule) = self.cfi.old.rule().cloned() {
            let cfa = self.cfa(&rule, &layout.registers);
            end = self.machine.stack.offset_of(&self.machine.terms, cfa);
            if let Some(end) = end {
                reserve(&mut layout, &rule, end);
            }
        }
        layout.frames.push((layout.address, end));
        Some(layout)
    }

    /// Notes the view from the copy's current instruction.
    pub(super) fn note_copy_view(&mut self) {
        let [original, copy] = &self.machine.registers;
        let is_plainly_same = self.path.old.calls.is_empty()
            && members(P::GENERAL).all(|register| original[register] == copy[register])
            && self.machine.stack.slots.iter().all(|slot| slot.values[ORIGINAL] == slot.values[COPY])
            && self.cfi.compare(&mut self.original, self.path.at, self.path.old.address).is_ok();
        if !is_plainly_same {
            let view = self.view(COPY, &self.machine.registers[COPY].clone(), self.path.at);
            if self
                .unmatched_views
                .last()
                .is_none_or(|last| last.0 != view || !self.cfi.new.is_alike_at(last.1))
            {
                self.unmatched_views.push((view, self.path.at));
            }
        }
    }

    /// Strikes off the view and the handlers that the original has if it is at `address` in its current state.
    pub(super) fn match_view_at(&mut self, address: u64) {
        if !self.unmatched_views.is_empty()
            && let Some(layout) = self.unwind_calls(
                &self.machine.registers[ORIGINAL].clone(),
                address,
                self.path.old.calls.len(),
            )
        {
            self.strike_off(&layout.registers, layout.address);
        }
    }

    fn strike_off(&mut self, registers: &Registers, address: u64) -> Term {
        let view = self.view(ORIGINAL, registers, address);
        self.unmatched_views.retain(|&(other, new)| {
            !self.machine.same(view, other)
                || self.cfi.compare_handlers(&mut self.original, new, address).is_none()
        });
        view
    }

    /// Checks that all views so far are matched. An added instruction may have the CFI row of a neighbour.
    pub(super) fn match_views(&mut self) -> Result<(), Problem> {
        let mut next = self.path.old.departure.is_none().then_some(self.path.old.address);
        for _ in 0..MAX_CHAIN {
            let Some(address) = next.filter(|_| !self.unmatched_views.is_empty()) else { break };
            self.match_view_at(address);
            let instruction = self.original.at(address);
            next = self.original.skip(&instruction);
        }
        if self.unmatched_views.is_empty() {
            return Ok(());
        }
        let (old, registers) = (&self.path.old, self.machine.registers[ORIGINAL]);
        let neighbour = old.calls.first().map(|call| call.return_address).or(old.last_work);
        if let (Some(address), Some(layout)) =
            (neighbour, self.unwind_calls(&registers, old.address, old.calls.len()))
        {
            self.strike_off(&layout.registers, address);
        }
        match self.unmatched_views.first() {
            Some(&(_, address)) => {
                self.path.at = address;
                Err(Problem::Cfi)
            }
            None => Ok(()),
        }
    }

    /// At an event, the views of the two instructions themselves must be the same.
    pub(super) fn match_event_view(&mut self, copy: &Registers, layout: &Layout) -> Result<(), Problem> {
        let (original, copy) =
            (self.strike_off(&layout.registers, layout.address), self.view(COPY, copy, self.path.at));
        require(self.machine.same(original, copy), Problem::Cfi)
    }

    fn view(&mut self, side: usize, registers: &Registers, address: u64) -> Term {
        let cursor = if side == COPY { &mut self.cfi.new } else { &mut self.cfi.old };
        cursor.seek(address);
        let Some((rule, (return_column, marks))) = cursor.rule().cloned().zip(cursor.frame_kind()) else {
            return if cursor.is_covered() { self.machine.terms.fresh() } else { Term::ZERO };
        };
        if rule.depends_on_address() {
            return self.machine.terms.fresh();
        }
        let cfa = self.cfa(&rule, registers);
        let kind = u64::from(return_column.0) << 8 | u64::from(marks);
        let mut view = self.machine.terms.with_constant(Op::Apply, cfa, kind);
        let link = if let Place::Register(number) = P::RETURN_ADDRESS { 1 << number } else { 0 };
        let always = P::CALLEE_SAVED | link;
        for register in members(always) {
            let value = self.recover(side, &rule, register as u16, registers, cfa);
            view = self.machine.terms.binary(Op::Apply, view, value);
        }
        for &(number, _) in &rule.registers {
            if always.checked_shr(number.into()).unwrap_or(0) & 1 == 0 {
                let value = self.recover(side, &rule, number, registers, cfa);
                view = self.machine.terms.with_constant(Op::Apply, view, number.into());
                view = self.machine.terms.binary(Op::Apply, view, value);
            }
        }
        view
    }

    fn cfa(&mut self, rule: &FrameRule, registers: &Registers) -> Term {
        match rule.cfa {
            Cfa::Register(number, offset) => {
                let base = self.dwarf_register(number, registers);
                self.machine.terms.offset(base, offset as u64)
            }
            Cfa::Expression(bytes) => self.expression(bytes, registers, Term::ZERO),
        }
    }

    /// The caller's value of a register.
    fn recover(
        &mut self,
        side: usize,
        rule: &FrameRule,
        number: u16,
        registers: &Registers,
        cfa: Term,
    ) -> Term {
        let address = match rule.saved(number).unwrap_or(Saved::Unchanged) {
            Saved::Undefined => return self.machine.terms.binary(Op::Apply, Term::ZERO, Term::ZERO),
            Saved::Signed => return Term::ONE,
            Saved::Unchanged => return self.dwarf_register(number, registers),
            Saved::InRegister(other) => return self.dwarf_register(other, registers),
            Saved::Offset(offset) => return self.machine.terms.offset(cfa, offset as u64),
            Saved::Expression(bytes) => return self.expression(bytes, registers, cfa),
            Saved::At(offset) => self.machine.terms.offset(cfa, offset as u64),
            Saved::AtExpression(bytes) => self.expression(bytes, registers, cfa),
        };
        let machine = &mut self.machine;
        match machine.stack.offset_of(&machine.terms, address) {
            Some(offset) => {
                // Where the input's CFI lags behind the stack pointer it gives garbage, and any garbage will do.
                let is_garbage = machine.stack.slot(&mut machine.terms, offset).is_leftover;
                machine.stack.read(
                    &mut machine.terms,
                    if is_garbage { COPY } else { side },
                    offset,
                    WORD as u8,
                )
            }
            // This may be any slot.
            None if self.path.has_slot_claims => machine.terms.fresh(),
            None => machine.terms.binary(Op::Apply, address, Term::LOAD_ADDRESS),
        }
    }

    fn dwarf_register(&mut self, number: u16, registers: &Registers) -> Term {
        if P::GENERAL.checked_shr(number.into()).unwrap_or(0) & 1 == 1 {
            return registers[usize::from(number)];
        }
        self.machine.terms.with_constant(Op::Apply, Term::ONE, number.into())
    }

    /// A DWARF expression, as an uninterpreted function of the registers that it names.
    fn expression(&mut self, bytes: &[u8], registers: &Registers, mut value: Term) -> Term {
        if self.path.has_slot_claims {
            return self.machine.terms.fresh();
        }
        for &byte in bytes {
            value = self.machine.terms.with_constant(Op::Apply, value, byte.into());
        }
        let encoding =
            gimli::Encoding { address_size: WORD as u8, format: gimli::Format::Dwarf32, version: 4 };
        let mut operations =
            gimli::Expression(gimli::EndianSlice::new(bytes, gimli::LittleEndian)).operations(encoding);
        while let Ok(Some(operation)) = operations.next() {
            if let gimli::Operation::RegisterOffset { register, .. }
            | gimli::Operation::Register { register } = operation
            {
                let read = self.dwarf_register(register.0, registers);
                value = self.machine.terms.binary(Op::Apply, value, read);
            }
        }
        value
    }
}

/// Adds the slots in which `rule` has registers, for a frame that ends at `end`.
fn reserve(layout: &mut Layout, rule: &FrameRule, end: i64) {
    for &(_, saved) in &rule.registers {
        if let Saved::At(offset) = saved {
            layout.reserved.push(end.wrapping_add(offset));
        }
    }
}
