//! Finds code that the program treats as data: templates that it copies, ranges that it sums, and blobs that
//! it enters by offset. A patch there would change what the program sees.
//!
//! Addresses of code are followed through registers until the next jump, and `escapes` follows them into callees.
//! That is a heuristic: an address that is only stored looks like any function pointer.

use std::ops::Range;

use afterlink_arch::{Control, Instruction, Mask, Operand, Operation, Register};

use super::PinReason;
use super::escapes::{self, Escape, Holders};
use super::imports::Behaviour;
use super::regions::{self, Region};
use super::scan::{Findings, Scanner};
use crate::values::{Value, Values};

/// A multiple of this, or one less, is more likely a mask or a limit than an address.
const ROUND: u64 = 0x1000;

/// An unknown value in a register, and an address of code that it is measured against.
#[derive(Clone, Copy)]
struct Measured {
    register: Register,
    address: u64,
}

/// The addresses of code that registers hold within one region.
pub(super) struct Tracker<'a> {
    scanner: &'a Scanner<'a>,
    region: &'a Region,
    index: u32,
    values: Values,
    /// Whether a held address has been read through, and the widest pair that has been compared.
    has_read: bool,
    compared: Option<Range<u64>>,
    /// The comparison whose flags are current, the last one that was used as a bound, and the last subtraction.
    comparison: Option<Measured>,
    bound: Option<Measured>,
    distance: Option<Measured>,
}

impl<'a> Tracker<'a> {
    pub fn new(scanner: &'a Scanner<'a>, region: &'a Region, index: u32) -> Self {
        let (values, has_read, compared, comparison, bound, distance) = Default::default();
        Self { scanner, region, index, values, has_read, compared, comparison, bound, distance }
    }

    pub fn is_active(&self) -> bool {
        self.values.known() != 0 || self.comparison.or(self.bound).or(self.distance).is_some()
    }

    pub fn step(&mut self, instruction: &Instruction, control: Control, found: &mut Findings) {
        if let Some(range) = self.tested_range(instruction) {
            found.pinned_ranges.push((range, PinReason::InteriorAddress));
        }
        self.note_escapes(instruction, control, &mut found.escapes);
        let mut pin = |range: Range<u64>| found.pinned_ranges.push((range, PinReason::ReadAsData));
        self.note_arithmetic(instruction, &mut pin);
        if let Some(callee) = instruction.named_callee().filter(|it| self.is_foreign(it)) {
            self.note_arguments(callee, &mut pin);
        }
        self.update(instruction, control);
    }

    /// A function may compute with its own labels, which keep their values, in order to jump to them.
    fn is_foreign(&self, address: &u64) -> bool {
        !self.region.range.contains(address)
    }

    fn held(&self, register: Register) -> Option<u64> {
        self.values.get(register)?.address(true)
    }

    /// The addresses of code in the argument registers.
    fn arguments(&self) -> impl Iterator<Item = (Register, u64)> {
        self.scanner.abi.arguments.iter().filter_map(|&register| Some((register, self.held(register)?)))
    }

    fn operand(&self, instruction: &Instruction, operand: Operand) -> Option<u64> {
        match operand {
            Operand::Register(register, _) => self.held(register),
            Operand::Memory => self.scanner.stored(instruction),
            Operand::Constant(_) => instruction.wide_constant().filter(|&it| self.scanner.may_be_address(it)),
            Operand::Other => None,
        }
    }

    /// Pins what `instruction` reads, or computes an address from.
    fn note_arithmetic(&mut self, instruction: &Instruction, pin: &mut impl FnMut(Range<u64>)) {
        let through = instruction.memory().and_then(|memory| {
            let absolute = Some(memory.displacement as u64)
                .filter(|&it| memory.may_be_address && self.scanner.may_be_address(it));
            [memory.base, memory.index].into_iter().flatten().find_map(|it| self.held(it)).or(absolute)
        });
        let operands = |left, right| (self.operand(instruction, left), self.operand(instruction, right));
        match (instruction.operation(), through) {
            _ if instruction.is_nop() => {}
            (_, Some(address)) if instruction.accessed_memory().is_some() => {
                self.has_read = true;
                pin(address..address + 1);
            }
            (_, Some(address)) if self.is_foreign(&address) => pin(address..address + 1),
            (Operation::Compare(left, right), _) if let (Some(a), Some(b)) = operands(left, right) => {
                self.compared = Some(a.min(b)..a.max(b));
            }
            (
                operation @ (Operation::Add(left, right)
                | Operation::Subtract(left, right)
                | Operation::Difference(_, left, right)),
                _,
            ) => match operands(left, right) {
                (Some(a), Some(b)) if self.is_foreign(&a) || self.is_foreign(&b) => pin(a.min(b)..a.max(b)),
                (Some(a), None) | (None, Some(a))
                    if matches!(operation, Operation::Add(..)) && self.is_foreign(&a) =>
                {
                    pin(a..a + 1);
                }
                _ => {}
            },
            _ => {}
        }
        if self.has_read
            && let Some(range) = self.compared.take()
        {
            pin(range);
        }
    }

    /// Pins what a known function reads, and ranges that are passed by their bounds.
    fn note_arguments(&self, callee: u64, pin: &mut impl FnMut(Range<u64>)) {
        let Scanner { behaviours, abi, regions, .. } = self.scanner;
        if behaviours.get(&callee) == Some(&Behaviour::TakesBounds) {
            return;
        }
        let pointers = behaviours.get(&callee).map_or(0, |it| it.pointer_arguments(abi));
        for (register, address) in self.arguments() {
            // What ends a function and starts none can only be the end of a range.
            let is_end =
                || regions::preceding(regions, address).is_some_and(|it| address >= regions[it].range.end);
            if register.mask() & pointers != 0 {
                pin(address..address + 1);
            } else if let Some(start) = self.arguments().map(|it| it.1).filter(|&start| start < address).max()
                && is_end()
                && self.is_foreign(&address)
            {
                pin(start..address);
            }
        }
    }

    /// The code that a value is tested to lie in: `start <= pc && pc < end`, or `pc - start < size`.
    fn tested_range(&mut self, instruction: &Instruction) -> Option<Range<u64>> {
        let (flags, mut tested, mut distance) = (instruction.effect_on_flags(), None, None);
        // Function pointers are only tested for equality.
        if flags.reads & self.scanner.abi.order_flags != 0
            && let Some(second) = self.comparison.take()
            && let Some(first) = self.bound.replace(second).filter(|it| it.register == second.register)
        {
            tested = Some(first.address.min(second.address)..first.address.max(second.address));
        }
        if flags.writes != 0 {
            self.comparison = None;
        }
        let measured =
            |unknown: Operand, address| Some(Measured { register: unknown.whole_register()?, address });
        let operands = |left, right| (self.operand(instruction, left), self.operand(instruction, right));
        match instruction.operation() {
            Operation::Compare(left, right) => match operands(left, right) {
                (Some(address), None) => self.comparison = measured(right, address),
                (None, Some(address)) => self.comparison = measured(left, address),
                (None, None)
                    if let Some(start) =
                        self.distance.filter(|it| Some(it.register) == left.whole_register()) =>
                {
                    let size = self.values.number(right).filter(|&size| size <= i32::MAX as u64);
                    tested = Some(start.address..start.address + size.unwrap_or(0) + 1);
                }
                _ => {}
            },
            Operation::Subtract(to @ left, right) | Operation::Difference(to, left, right)
                if let (None, Some(address)) = operands(left, right) =>
            {
                distance = measured(to, address);
            }
            _ => {}
        }
        for measured in [&mut self.bound, &mut self.distance] {
            measured.take_if(|it| it.register.mask() & instruction.effect().writes != 0);
        }
        self.distance = distance.or(self.distance).filter(|it| self.scanner.code.contains(it.address));
        let is_round = |value: u64| value.wrapping_add(1) % ROUND <= 1;
        tested.filter(|it| !(self.scanner.binary.fixed_address && is_round(it.start) && is_round(it.end)))
    }

    fn note_escapes(&self, instruction: &Instruction, control: Control, escapes: &mut Vec<Escape>) {
        let (region, code) = (self.index, self.scanner.code);
        let callee = match control {
            Control::Call(callee) => Some(callee),
            Control::Jump(callee) => Some(callee).filter(|it| self.is_foreign(it)),
            Control::IndirectCall | Control::IndirectJump => self.scanner.stored(instruction),
            _ => None,
        };
        if let Some(next) = callee {
            for (register, address) in self.arguments().filter(|it| code.contains(it.1)) {
                let holders = Holders { registers: register.mask(), ..Holders::default() };
                let end = self.arguments().map(|it| it.1).filter(|&end| end > address).min();
                escapes.push(Escape { next, holders, address, end, region });
            }
        } else if let Operation::Move(Operand::Memory, source) = instruction.operation()
            && instruction.memory().is_some_and(|memory| memory.size == 8)
            && let Some(slot) = escapes::frame_slot(instruction, self.scanner.abi)
            && let Some(address) =
                self.operand(instruction, source).filter(|it| code.contains(*it) && self.is_foreign(it))
        {
            let holders = Holders { registers: 0, slots: [slot].into_iter().collect() };
            escapes.push(Escape { next: instruction.end(), holders, address, end: None, region });
        }
    }

    fn update(&mut self, instruction: &Instruction, control: Control) {
        let scanner = self.scanner;
        let matters = |value| match value {
            Value::Address(address) => {
                scanner.code.touches(address) || address == scanner.binary.image().start
            }
            number => number.address(true).is_some_and(|it| scanner.may_be_address(it)),
        };
        match instruction.operation() {
            // A pointer that is stepped still points into the same code.
            Operation::Add(_, Operand::Constant(_)) if instruction.wide_constant().is_none() => {}
            Operation::Move(Operand::Register(to, 8), Operand::Memory)
                if let Some(address) = scanner.stored(instruction) =>
            {
                self.values.set(to, Value::Address(address));
            }
            _ => self.values.step(instruction, matters),
        }
        if control.is_call() || !control.continues() {
            self.values.forget(if control.is_call() { !scanner.abi.callee_saved } else { Mask::MAX });
            (self.comparison, self.bound, self.distance) = (None, None, None);
        }
        if self.values.known() == 0 {
            (self.has_read, self.compared) = (false, None);
        }
    }
}

impl Scanner<'_> {
    /// In a fixed-address file many plain numbers look like addresses. Few of them hit a boundary.
    fn may_be_address(&self, number: u64) -> bool {
        let is_boundary = || {
            let region = regions::preceding(self.regions, number).map(|index| &self.regions[index].range);
            region.is_some_and(|it| number == it.start || number == it.end)
        };
        self.binary.fixed_address && (number == self.binary.image().start || is_boundary())
    }

    /// The address of code in the word that `instruction` loads.
    fn stored(&self, instruction: &Instruction) -> Option<u64> {
        let is_word = instruction.accessed_memory().is_some_and(|memory| memory.size == 8);
        let site =
            instruction.relative_address().filter(|&site| is_word && self.notable_words.contains(site))?;
        let pointer = self.pointers[self.pointers.binary_search_by_key(&site, |it| it.site).ok()?];
        (pointer.is_certain || self.may_be_address(pointer.target)).then_some(pointer.target)
    }
}
