//! Reads and writes the operands of one instruction.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::symbolic::{Access, Field, Machine, Op, Segment, Term, Terms};
use crate::x86_64::registers::{field, number};

pub struct Operands<'m, 'a> {
    pub instruction: &'m Instruction,
    pub machine: &'m mut Machine<'a>,
}

/// The bits in a register or memory operand. An immediate has those of the first operand, or 64 if it is that.
pub fn width(instruction: &Instruction, index: u32) -> u8 {
    match instruction.op_kind(index) {
        OpKind::Register => 8 * instruction.op_register(index).size().min(8) as u8,
        OpKind::Memory => 8 * instruction.memory_size().size().min(8) as u8,
        _ if index == 0 => 64,
        _ => width(instruction, 0),
    }
}

impl<'m, 'a> Operands<'m, 'a> {
    pub fn new(instruction: &'m Instruction, machine: &'m mut Machine<'a>) -> Self {
        Self { instruction, machine }
    }

    pub fn terms(&mut self) -> &mut Terms {
        &mut self.machine.terms
    }

    pub fn width(&self, index: u32) -> u8 {
        width(self.instruction, index)
    }

    /// The value of a general register, extended with zeros. Any other gives zero.
    pub fn register(&mut self, register: Register) -> Term {
        let Some(number) = number(register) else { return Term::ZERO };
        self.machine.terms.extract(self.machine.get(number), field(register))
    }

    /// A write of 32 bits clears the rest of a register, and a narrower one keeps it.
    pub fn set_register(&mut self, register: Register, value: Term) {
        let Some(number) = number(register) else { return };
        let rest = if register.size() >= 4 { Term::ZERO } else { self.machine.get(number) };
        let value = self.terms().insert(rest, value, field(register));
        self.machine.set(number, value);
    }

    /// The address of the memory operand, within its segment.
    pub fn address(&mut self) -> Term {
        let instruction = self.instruction;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let address = if instruction.is_ip_rel_memory_operand() {
            self.machine.address(instruction.memory_displacement64())
        } else {
            // Only the low halves count in a sum that is cut short, so it is built alike whatever the high ones are.
            let is_short = instruction.mnemonic() == Mnemonic::Lea && self.width(0) <= 32;
            let [base, index] = [base, index].map(|register| {
                let value = self.register(register);
                if is_short { self.terms().low(value, 32) } else { value }
            });
            let scaled =
                self.terms().with_constant(Op::Multiply, index, instruction.memory_index_scale().into());
            let sum = self.terms().binary(Op::Add, base, scaled);
            self.terms().offset(sum, instruction.memory_displacement64())
        };
        let is_narrow = base.is_gpr32() || index.is_gpr32() || base == Register::EIP;
        if is_narrow { self.terms().low(address, 32) } else { address }
    }

    /// The memory operand, or the first eight bytes of a wider one.
    pub fn access(&mut self) -> Access {
        let segment = match self.instruction.segment_prefix() {
            Register::FS => Segment::Thread,
            Register::GS => Segment::Shard,
            _ => Segment::Flat,
        };
        let size = self.instruction.memory_size().size().min(8) as u8;
        let is_indexed = self.instruction.memory_index() != Register::None;
        Access { segment, address: self.address(), size, is_indexed }
    }

    /// The value of an operand, extended with zeros.
    pub fn read(&mut self, index: u32) -> Term {
        match self.instruction.op_kind(index) {
            OpKind::Register => self.register(self.instruction.op_register(index)),
            OpKind::Memory => {
                let access = self.access();
                self.machine.load(access)
            }
            OpKind::NearBranch64 => self.machine.address(self.instruction.near_branch64()),
            _ => {
                let value = self.instruction.try_immediate(index).unwrap_or(0);
                self.machine.terms.constant(value & Field::low(self.width(index)).ones())
            }
        }
    }

    pub fn write(&mut self, index: u32, value: Term) {
        if self.instruction.op_kind(index) == OpKind::Register {
            self.set_register(self.instruction.op_register(index), value);
        } else {
            let access = self.access();
            self.machine.store(access, value);
        }
    }
}
