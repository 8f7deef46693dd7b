//! Finds code that the program treats as data: templates that it copies, ranges that it sums, and blobs that
//! it enters by offset. A patch there would change what the program sees.
//!
//! Addresses of code are followed through registers until the next jump or call. That is a heuristic: an
//! address that is only stored or passed on looks like any function pointer.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::Pin;
use super::imports::Behaviour;
use super::regions::{self, Region};
use super::scan::Scanner;
use crate::x86::{self, Control, Effect, Mask};

/// The addresses of code that registers hold within one region.
pub(super) struct Tracker<'a> {
    scanner: &'a Scanner<'a>,
    region: &'a Region,
    held: Mask,
    values: [u64; 16],
    /// Whether a held address has been read through, and the widest pair that has been compared.
    has_read: bool,
    compared: Option<Range<u64>>,
}

impl<'a> Tracker<'a> {
    pub fn new(scanner: &'a Scanner<'a>, region: &'a Region) -> Self {
        Self { scanner, region, held: 0, values: [0; 16], has_read: false, compared: None }
    }

    pub fn is_active(&self) -> bool {
        self.held != 0
    }

    fn value(&self, register: Register) -> Option<u64> {
        (self.held & x86::mask(register) != 0).then(|| self.values[register.full_register().number()])
    }

    /// In a fixed-address file many plain numbers look like addresses. Few of them hit a boundary.
    fn is_boundary(&self, address: u64) -> bool {
        let Scanner { regions, binary, .. } = self.scanner;
        let region = regions::preceding(regions, address).map(|index| &regions[index].range);
        address == binary.image().start || region.is_some_and(|it| address == it.start || address == it.end)
    }

    fn guess(&self, value: u64) -> Option<u64> {
        (self.scanner.binary.fixed_address && self.is_boundary(value)).then_some(value)
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<u64> {
        match instruction.op_kind(index) {
            OpKind::Register => self.value(instruction.op_register(index)),
            OpKind::Memory => None,
            _ => self.guess(x86::wide_immediate(instruction)?),
        }
    }

    pub fn step(&mut self, instruction: &Instruction, control: Control, pinned: &mut Vec<(Range<u64>, Pin)>) {
        let mut pin = |range: Range<u64>| pinned.push((range, Pin::ReadAsData));
        let through =
            self.value(instruction.memory_base()).or(self.value(instruction.memory_index())).or_else(|| {
                let absolute = x86::rip_target(instruction).is_none() && instruction.memory_displ_size() >= 4;
                self.guess(instruction.memory_displacement64()).filter(|_| absolute)
            });
        // A function may compute with its own labels, which keep their values, in order to jump to them.
        let foreign = |address: &u64| !self.region.range.contains(address);
        match (instruction.mnemonic(), through) {
            (Mnemonic::Nop, _) => {}
            (Mnemonic::Lea, _) => {
                through.filter(foreign).into_iter().for_each(|address| pin(address..address + 1))
            }
            (_, Some(address)) => {
                self.has_read = true;
                pin(address..address + 1);
            }
            (mnemonic @ (Mnemonic::Add | Mnemonic::Sub | Mnemonic::Cmp), None) => {
                match (self.operand(instruction, 0), self.operand(instruction, 1)) {
                    (Some(a), Some(b)) if mnemonic == Mnemonic::Cmp => {
                        self.compared = Some(a.min(b)..a.max(b))
                    }
                    (Some(a), Some(b)) if foreign(&a) || foreign(&b) => pin(a.min(b)..a.max(b)),
                    (Some(a), None) | (None, Some(a)) if mnemonic == Mnemonic::Add && foreign(&a) => {
                        pin(a..a + 1)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        if self.has_read {
            self.compared.take().into_iter().for_each(&mut pin);
        }
        let callee = x86::named_callee(instruction);
        if callee
            .is_some_and(|callee| self.scanner.behaviours.get(&callee) == Some(&Behaviour::ReadsArguments))
        {
            [Register::RDI, Register::RSI]
                .into_iter()
                .filter_map(|it| self.value(it))
                .for_each(|it| pin(it..it + 1));
        }
        self.update(instruction, control);
    }

    fn update(&mut self, instruction: &Instruction, control: Control) {
        let Scanner { binary, code, .. } = self.scanner;
        let loaded = match x86::loaded_address(instruction, binary.fixed_address) {
            Some((_, address)) if !code.touches(address) && address != binary.image().start => None,
            Some((to, address)) if instruction.mnemonic() == Mnemonic::Lea => Some((to, address)),
            Some((to, value)) => self.guess(value).map(|address| (to, address)),
            None => x86::register_move(instruction).and_then(|(to, from)| Some((to, self.value(from)?))),
        };
        // A pointer that is stepped still points into the same code.
        let steps = matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Inc)
            && (instruction.op_count() == 1 || instruction.op1_kind() == OpKind::Immediate8to64);
        if !steps {
            self.held &= !Effect::on_registers(instruction).writes;
        }
        if control.is_call() {
            self.held &= x86::CALLEE_SAVED;
        } else if !control.continues() {
            self.held = 0;
        }
        if self.held == 0 {
            (self.has_read, self.compared) = (false, None);
        }
        if let Some((register, address)) = loaded {
            self.held |= x86::mask(register);
            self.values[register.number()] = address;
        }
    }
}
