//! Finds code that the program treats as data: templates that it copies, ranges that it sums, and blobs that
//! it enters by offset. A patch there would change what the program sees.
//!
//! Addresses of code are followed through registers until the next jump, and `escapes` follows them into callees.
//! That is a heuristic: an address that is only stored looks like any function pointer.

use std::ops::Range;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register, RflagsBits};

use super::Pin;
use super::escapes::{self, Escape, Holders};
use super::regions::{self, Region};
use super::scan::{Findings, Scanner};
use crate::x86::{self, Control, Effect, Mask};

const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
/// The flags that tell less from greater. Function pointers are only tested for equality.
const ORDER_FLAGS: u32 = RflagsBits::CF | RflagsBits::SF;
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
    held: Mask,
    values: [u64; 16],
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
        let (compared, comparison, bound, distance) = Default::default();
        Self {
            scanner,
            region,
            index,
            held: 0,
            values: [0; 16],
            has_read: false,
            compared,
            comparison,
            bound,
            distance,
        }
    }

    pub fn is_active(&self) -> bool {
        self.held != 0 || self.comparison.or(self.bound).or(self.distance).is_some()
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

    /// Whether `address` ends a function, and starts none.
    fn ends_region(&self, address: u64) -> bool {
        let regions = self.scanner.regions;
        regions::preceding(regions, address).is_some_and(|index| address >= regions[index].range.end)
    }

    fn guess(&self, value: u64) -> Option<u64> {
        (self.scanner.binary.fixed_address && self.is_boundary(value)).then_some(value)
    }

    /// The address of code in the word that `instruction` loads.
    fn stored(&self, instruction: &Instruction) -> Option<u64> {
        let Scanner { pointers, notable_words, .. } = self.scanner;
        let site = x86::rip_target(instruction)
            .filter(|&site| instruction.memory_size().size() == 8 && notable_words.contains(site))?;
        let pointer = pointers[pointers.binary_search_by_key(&site, |it| it.site).ok()?];
        if pointer.is_certain { Some(pointer.target) } else { self.guess(pointer.target) }
    }

    fn operand(&self, instruction: &Instruction, index: u32) -> Option<u64> {
        match instruction.op_kind(index) {
            OpKind::Register => self.value(instruction.op_register(index)),
            OpKind::Memory => self.stored(instruction),
            _ => self.guess(x86::wide_immediate(instruction)?),
        }
    }

    pub fn step(&mut self, instruction: &Instruction, control: Control, found: &mut Findings) {
        if let Some(range) = self.tested_range(instruction) {
            found.pinned_ranges.push((range, Pin::InteriorAddress));
        }
        self.note_escapes(instruction, control, &mut found.escapes);
        let mut pin = |range: Range<u64>| found.pinned_ranges.push((range, Pin::ReadAsData));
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
        if let Some(callee) = x86::named_callee(instruction).filter(foreign) {
            let pointers = self.scanner.behaviours.get(&callee).map_or(0, |it| it.pointer_arguments());
            let passed = || ARGUMENTS.into_iter().filter_map(|it| Some((it, self.value(it)?)));
            for (register, address) in passed() {
                if x86::mask(register) & pointers != 0 {
                    pin(address..address + 1);
                } else if let Some(start) = passed().map(|it| it.1).filter(|&start| start < address).max()
                    && self.ends_region(address)
                    && foreign(&address)
                {
                    // What is not a function's address can only be the end of a range.
                    pin(start..address);
                }
            }
        }
        self.update(instruction, control);
    }

    /// The code that a value is tested to lie in: `start <= pc && pc < end`, or `pc - start < size`.
    fn tested_range(&mut self, instruction: &Instruction) -> Option<Range<u64>> {
        let mut tested = None;
        if instruction.rflags_read() & ORDER_FLAGS != 0
            && let Some(second) = self.comparison.take()
            && let Some(first) = self.bound.replace(second).filter(|it| it.register == second.register)
        {
            tested = Some(first.address.min(second.address)..first.address.max(second.address));
        }
        if instruction.rflags_modified() != 0 {
            self.comparison = None;
        }
        let mut distance = None;
        if let mnemonic @ (Mnemonic::Cmp | Mnemonic::Sub) = instruction.mnemonic() {
            let measured = |unknown: u32, address| {
                let register = instruction.op_register(unknown);
                register.is_gpr64().then_some(Measured { register, address })
            };
            match (mnemonic, self.operand(instruction, 0), self.operand(instruction, 1)) {
                (Mnemonic::Cmp, Some(address), None) => self.comparison = measured(1, address),
                (Mnemonic::Cmp, None, Some(address)) => self.comparison = measured(0, address),
                (Mnemonic::Sub, None, Some(address)) => distance = measured(0, address),
                (Mnemonic::Cmp, None, None) => {
                    let start = self.distance.filter(|it| it.register == instruction.op0_register());
                    let size = instruction.try_immediate(1).ok().filter(|&size| size <= i32::MAX as u64);
                    tested = start.map(|it| it.address..it.address + size.unwrap_or(0) + 1);
                }
                _ => {}
            }
        }
        let writes = Effect::on_registers(instruction).writes;
        for measured in [&mut self.bound, &mut self.distance] {
            measured.take_if(|it| x86::mask(it.register) & writes != 0);
        }
        self.distance = distance.or(self.distance).filter(|it| self.scanner.code.contains(it.address));
        let is_round = |value: u64| value.wrapping_add(1) % ROUND <= 1;
        tested.filter(|it| !(self.scanner.binary.fixed_address && is_round(it.start) && is_round(it.end)))
    }

    fn note_escapes(&self, instruction: &Instruction, control: Control, escapes: &mut Vec<Escape>) {
        let region = self.index;
        let callee = match control {
            Control::Call(callee) => Some(callee),
            Control::Jump(callee) => Some(callee).filter(|it| !self.region.range.contains(it)),
            Control::IndirectCall | Control::IndirectJump => self.stored(instruction),
            _ => None,
        };
        if let Some(next) = callee {
            let passed = || ARGUMENTS.into_iter().filter_map(|it| Some((it, self.value(it)?)));
            for (register, address) in passed().filter(|it| self.scanner.code.contains(it.1)) {
                let holders = Holders { registers: x86::mask(register), ..Holders::default() };
                let end = passed().map(|it| it.1).filter(|&end| end > address).min();
                escapes.push(Escape { next, holders, address, end, region });
            }
        } else if matches!(instruction.code(), Code::Mov_rm64_r64 | Code::Mov_rm64_imm32)
            && let Some(slot) = escapes::frame_slot(instruction)
            && let Some(address) = self.operand(instruction, 1).filter(|&it| self.scanner.code.contains(it))
            && !self.region.range.contains(&address)
        {
            let holders = Holders { registers: 0, slots: [slot].into_iter().collect() };
            escapes.push(Escape { next: instruction.next_ip(), holders, address, end: None, region });
        }
    }

    fn update(&mut self, instruction: &Instruction, control: Control) {
        let Scanner { binary, code, .. } = self.scanner;
        let loaded = match x86::loaded_address(instruction, binary.fixed_address) {
            Some((_, address)) if !code.touches(address) && address != binary.image().start => None,
            Some((to, address)) if instruction.mnemonic() == Mnemonic::Lea => Some((to, address)),
            Some((to, value)) => self.guess(value).map(|address| (to, address)),
            None if instruction.code() == Code::Mov_r64_rm64 && instruction.op1_kind() == OpKind::Memory => {
                self.stored(instruction).map(|address| (instruction.op0_register(), address))
            }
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
        if control.is_call() || !control.continues() {
            (self.comparison, self.bound, self.distance) = (None, None, None);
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
