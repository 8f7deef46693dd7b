//! What each [`Form`] does to a symbolic machine. Conditions are built as those of x86-64 are, so that one set of rules
//! simplifies both.

use super::decode::Code;
use super::form::{Form, Opaque, Source, Target, Test, Transfer};
use super::registers::{C, FLAGS, GENERAL, LINK, N, OTHER, Operand, SP, V, Z};
use crate::processor::{RegisterSet, members};
use crate::symbolic::{Access, Field, Machine, Op, Segment, Term, WORD};

/// See [`crate::processor::Processor::execute`].
pub fn execute(code: Code, address: u64, machine: &mut Machine) -> Option<Term> {
    let mut step = Step { code, address, machine };
    match code.form() {
        Form::Invalid | Form::Trap | Form::Idle => {}
        Form::Address { to, distance, is_page } => {
            let value = step.machine.address(reached(address, distance, is_page));
            step.write(to, value, 64);
        }
        Form::Binary { op, to, first, second, inverts, sets_flags, bits } => {
            let (first, second) = (step.read(first, bits), step.source(second, bits));
            let second = if inverts { step.inverse(second, bits) } else { second };
            let result = step.machine.terms.binary(op, first, second);
            if sets_flags {
                step.set_flags(op, [first, second, result], bits);
            }
            step.write(to, result, bits);
        }
        Form::Insert { to, value, field, bits } => {
            let (rest, value) = (step.read(to, bits), step.machine.terms.constant(value));
            let result = step.machine.terms.insert(rest, value, field);
            step.write(to, result, bits);
        }
        Form::Select { to, condition, first, second, inverts, increments, bits } => {
            let (holds, first, second) =
                (step.condition(condition), step.read(first, bits), step.read(second, bits));
            let second = if inverts { step.inverse(second, bits) } else { second };
            let second = step.machine.terms.offset(second, increments.into());
            let result = step.machine.terms.make(Op::Select, [holds, first, second]);
            step.write(to, result, bits);
        }
        Form::Transfer(transfer) => step.transfer(transfer),
        Form::Branch { test, .. } => return Some(step.test(test)),
        Form::Jump { target, links } => {
            let (target, next) = (step.target(target), step.machine.address(address.wrapping_add(4)));
            step.write(links.then_some(LINK), next, 64);
            return Some(target);
        }
        Form::Return(target) => return Some(step.target(target)),
        Form::Opaque(opaque) => step.opaque(opaque),
    }
    None
}

/// The address at `distance` from that of an instruction, or from its page.
pub fn reached(address: u64, distance: i64, is_page: bool) -> u64 {
    (if is_page { address & !0xfff } else { address }).wrapping_add_signed(distance)
}

struct Step<'m, 'a> {
    code: Code,
    address: u64,
    machine: &'m mut Machine<'a>,
}

impl Step<'_, '_> {
    fn read(&mut self, operand: Operand, bits: u8) -> Term {
        operand.map_or(Term::ZERO, |register| self.machine.terms.low(self.machine.get(register), bits))
    }

    fn write(&mut self, operand: Operand, value: Term, bits: u8) {
        if let Some(register) = operand {
            let value = self.machine.terms.low(value, bits);
            self.machine.set(register, value);
        }
    }

    fn inverse(&mut self, value: Term, bits: u8) -> Term {
        self.machine.terms.with_constant(Op::Xor, value, Field::low(bits).ones())
    }

    fn source(&mut self, source: Source, bits: u8) -> Term {
        let value = match source {
            Source::Constant(value) => self.machine.terms.constant(value),
            Source::Register { register, field, is_signed, shift } => {
                let whole = self.read(register, 64);
                let terms = &mut self.machine.terms;
                let value = terms.extract(whole, field);
                let value = if is_signed { terms.unary(Op::SignExtend(field.bits), value) } else { value };
                terms.with_constant(Op::Multiply, value, 1 << shift)
            }
        };
        self.machine.terms.low(value, bits)
    }

    fn set_flags(&mut self, op: Op, [a, b, result]: [Term; 3], bits: u8) {
        let terms = &mut self.machine.terms;
        let (result, sign) = (terms.low(result, bits), Field { shift: bits - 1, bits: 1 });
        let is_zero = terms.binary(Op::Equal, result, Term::ZERO);
        // The sign is wrong if it differs from the first operand's, and the second's could not have made it so.
        let (zero, carry, cause) = match op {
            Op::Subtract => {
                let borrows = terms.binary(Op::Below, a, b);
                (terms.binary(Op::Equal, a, b), terms.not(borrows), terms.binary(Op::Xor, a, b))
            }
            Op::Add => (is_zero, terms.binary(Op::Below, result, a), terms.binary(Op::Xor, b, result)),
            _ => (is_zero, Term::ZERO, Term::ZERO),
        };
        let changed = terms.binary(Op::Xor, a, result);
        let overflows = terms.binary(Op::And, changed, cause);
        let (negative, overflow) = (terms.extract(result, sign), terms.extract(overflows, sign));
        for (flag, value) in [(N, negative), (Z, zero), (C, carry), (V, overflow)] {
            self.machine.set(flag, value);
        }
    }

    fn condition(&mut self, condition: u32) -> Term {
        let [negative, zero, carry, overflow] = [N, Z, C, V].map(|flag| self.machine.get(flag));
        let terms = &mut self.machine.terms;
        let (below, less) = (terms.not(carry), terms.binary(Op::Xor, negative, overflow));
        // The value of one condition of each pair, and which of the two that is.
        let (value, parity) = match condition >> 1 {
            0 => (zero, 0),
            1 => (below, 1),
            2 => (negative, 0),
            3 => (overflow, 0),
            4 => (terms.binary(Op::Or, below, zero), 1),
            5 => (less, 1),
            6 => (terms.binary(Op::Or, less, zero), 1),
            _ => return Term::ONE,
        };
        if condition & 1 == parity { value } else { terms.not(value) }
    }

    fn test(&mut self, test: Test) -> Term {
        let (register, field, if_zero) = match test {
            Test::Flags(condition) => return self.condition(condition),
            Test::Bits { register, field, if_zero } => (register, field, if_zero),
        };
        let whole = self.read(register, 64);
        let terms = &mut self.machine.terms;
        let tested = terms.extract(whole, field);
        let is_zero = terms.binary(Op::Equal, tested, Term::ZERO);
        if if_zero { is_zero } else { terms.not(is_zero) }
    }

    fn target(&mut self, target: Target) -> Term {
        match target {
            Target::Distance(distance) => self.machine.address(reached(self.address, distance, false)),
            Target::Register(register) => self.read(register, 64),
            Target::Signed(registers) => self.function_of(registers),
        }
    }

    fn transfer(&mut self, transfer: Transfer) {
        let base = match transfer.base {
            Some(register) => self.machine.get(register),
            None => self.machine.address(self.address),
        };
        let (offset, is_indexed) = (self.source(transfer.offset, 64), transfer.offset.register().is_some());
        let mut address = self.machine.terms.binary(Op::Add, base, offset);
        let (size, had_diverged) = (transfer.size.min(WORD as u8), self.machine.diverged);
        for number in [Some(transfer.registers.0), transfer.registers.1].into_iter().flatten() {
            for word in 0..transfer.size / size {
                let access = Access { segment: Segment::Flat, address, size, is_indexed };
                if transfer.is_vector {
                    let part = u64::from(number) << 16 | u64::from(transfer.size) << 8 | u64::from(word);
                    self.move_vector(transfer.is_load, part, access);
                } else {
                    self.move_general(&transfer, Some(number as usize).filter(|&it| it != SP), access);
                }
                address = self.machine.terms.offset(address, size.into());
            }
        }
        // An index need not be scaled here, so only the instruction tells which register is a table's base.
        if self.machine.diverged && !had_diverged && is_indexed {
            self.machine.unknown_base = self.machine.terms.split(base).0.as_initial();
        }
        if let Some(step) = transfer.step {
            let stepped = self.machine.terms.offset(base, step as u64);
            self.write(transfer.base, stepped, 64);
        }
    }

    fn move_general(&mut self, transfer: &Transfer, register: Operand, access: Access) {
        if !transfer.is_load {
            let value = self.read(register, 64);
            return self.machine.store(access, value);
        }
        let mut value = self.machine.load(access);
        if transfer.signed_to.is_some() {
            value = self.machine.terms.unary(Op::SignExtend(8 * access.size), value);
        }
        self.write(register, value, transfer.signed_to.unwrap_or(64));
    }

    /// Loads or stores the `part` of the vector registers that has this number.
    fn move_vector(&mut self, is_load: bool, part: u64, access: Access) {
        let held = self.machine.terms.with_constant(Op::Apply, self.machine.get(OTHER), part);
        if is_load {
            let value = self.machine.load(access);
            let state = self.machine.terms.binary(Op::Apply, held, value);
            self.machine.set(OTHER, state);
        } else {
            self.machine.store(access, held);
        }
    }

    /// Some function of the instruction and of `parts` of the state.
    fn function_of(&mut self, parts: RegisterSet) -> Term {
        // The distance of a prefetch does not matter, and no other opaque instruction has one.
        let mut value = self.machine.terms.constant(self.code.0.into());
        for part in members(parts) {
            value = self.machine.terms.binary(Op::Apply, value, self.machine.get(part));
        }
        value
    }

    /// Some function of the operation, of the values in the fields at `sources` and of `flags`, whatever holds them.
    fn function_of_values(&mut self, sources: &[u32], flags: RegisterSet, has_result: bool) -> Term {
        let names = sources.iter().fold(if has_result { 31 } else { 0 }, |bits, low| bits | 31 << low);
        let mut value = self.machine.terms.constant((self.code.0 & !names).into());
        for &low in sources {
            let operand = self.read(self.code.register(low), self.code.width());
            value = self.machine.terms.binary(Op::Apply, value, operand);
        }
        members(flags)
            .fold(value, |value, flag| self.machine.terms.binary(Op::Apply, value, self.machine.get(flag)))
    }

    fn opaque(&mut self, Opaque { reads, writes, may_write, is_effect, sources }: Opaque) {
        let mut operation = match sources {
            Some(sources) => self.function_of_values(sources, reads & FLAGS, writes & GENERAL != 0),
            None => self.function_of(reads | may_write & 1 << OTHER),
        };
        if is_effect {
            operation = self.machine.effect(operation, reads & 1 << SP != 0);
        }
        for part in members(writes | may_write) {
            let kept = if writes & 1 << part == 0 { self.machine.get(part) } else { Term::ZERO };
            let terms = &mut self.machine.terms;
            let name = if sources.is_some() && part < SP { 0 } else { part as u64 };
            let result = terms.with_constant(Op::Apply, operation, name);
            let result = terms.binary(Op::Apply, result, kept);
            self.machine.set(part, result);
        }
    }
}
