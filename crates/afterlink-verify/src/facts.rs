//! What the original's instructions within one piece tell about its registers and flags.
//!
//! Few pieces need this, so the walk only notes the addresses of instructions, and they are evaluated on demand.

use iced_x86::{
    Code, ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use crate::decode::{Reader, Shape, is_wide};

const REGISTERS: usize = 16;
const LOW_BYTE: u64 = 0xff;

/// The contents of a register.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Value {
    /// Which bits are known.
    known: u64,
    /// Those bits. The others are zero.
    bits: u64,
    /// Values with the same source agree in the bits that neither knows.
    source: usize,
}

impl Value {
    fn constant(bits: u64) -> Self {
        Self { known: u64::MAX, bits, source: 0 }
    }

    /// The bits of `mask`, extended with zeros.
    fn masked(self, mask: u64) -> Self {
        let known = self.known | !mask;
        Self { known, bits: self.bits & mask, source: if known == u64::MAX { 0 } else { self.source } }
    }

    fn as_constant(self) -> Option<u64> {
        (self.known == u64::MAX).then_some(self.bits)
    }
}

/// The flags that conditions read.
#[derive(Clone, Copy)]
struct Status {
    carry: bool,
    zero: bool,
    sign: bool,
    overflow: bool,
    parity: bool,
}

impl Status {
    /// The flags of `left - right`, both within `mask`.
    fn of_difference(left: u64, right: u64, mask: u64) -> Self {
        let (result, top) = (left.wrapping_sub(right) & mask, mask ^ (mask >> 1));
        Self {
            carry: left < right,
            zero: result == 0,
            sign: result & top != 0,
            overflow: (left ^ right) & (left ^ result) & top != 0,
            parity: (result & LOW_BYTE).count_ones().is_multiple_of(2),
        }
    }

    fn satisfies(self, condition: ConditionCode) -> Option<bool> {
        use ConditionCode as C;
        let less = self.sign != self.overflow;
        let (holds, when) = match condition {
            C::o | C::no => (self.overflow, C::o),
            C::b | C::ae => (self.carry, C::b),
            C::e | C::ne => (self.zero, C::e),
            C::be | C::a => (self.carry || self.zero, C::be),
            C::s | C::ns => (self.sign, C::s),
            C::p | C::np => (self.parity, C::p),
            C::l | C::ge => (less, C::l),
            C::le | C::g => (less || self.zero, C::le),
            C::None => return None,
        };
        Some(holds == (condition == when))
    }
}

/// The original's registers and flags.
#[derive(Default)]
pub struct Facts {
    /// The instructions that ran since the rest was brought up to date.
    noted: Vec<u64>,
    /// How many sources there are. Zero if nothing is evaluated yet.
    sources: usize,
    registers: [Value; REGISTERS],
    status: Option<Status>,
}

impl Facts {
    pub fn forget(&mut self) {
        self.noted.clear();
        self.sources = 0;
    }

    /// Notes that the original ran the instruction at `address`.
    #[inline]
    pub fn note(&mut self, address: u64) {
        self.noted.push(address);
    }

    /// Evaluates what was noted. The queries below speak of the state after that.
    pub fn update(&mut self, code: &mut Reader, factory: &mut InstructionInfoFactory) -> &Self {
        if self.sources == 0 {
            self.overwrite_all();
        }
        let mut noted = std::mem::take(&mut self.noted);
        noted.drain(..).for_each(|address| self.evaluate(&code.at(address), factory));
        self.noted = noted;
        self
    }

    /// Whether `branch` is taken, if it is a `jcc` on known flags.
    pub fn decide(&self, branch: &Instruction) -> Option<bool> {
        self.status.filter(|_| branch.is_jcc_short_or_near())?.satisfies(branch.condition_code())
    }

    /// The value of a general register or an immediate, at the width of the instruction.
    pub fn operand(&self, instruction: &Instruction, index: u32) -> Option<Value> {
        let value = match instruction.op_kind(index) {
            OpKind::Register => self.registers[slot(instruction.op_register(index))?],
            _ => Value::constant(instruction.try_immediate(index).ok()?),
        };
        Some(value.masked(width_mask(instruction)?))
    }

    /// Whether `instruction` is a move that puts in a register what it holds already.
    pub fn is_redundant(&self, instruction: &Instruction) -> bool {
        self.assignment(instruction)
            .is_some_and(|(slot, value)| self.registers[slot].masked(u64::MAX) == value)
    }

    /// The register that `instruction` overwrites with a constant or another register, and its new value.
    fn assignment(&self, instruction: &Instruction) -> Option<(usize, Value)> {
        let slot = slot(assigned_register(instruction)?)?;
        let is_move = instruction.mnemonic() == Mnemonic::Mov;
        Some((slot, if is_move { self.operand(instruction, 1)? } else { Value::constant(0) }))
    }

    fn evaluate(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        if instruction.is_call_like() || instruction.mnemonic() == Mnemonic::Int3 {
            return self.overwrite_all();
        }
        if instruction.rflags_modified() != 0 {
            self.status = self.comparison(instruction);
        }
        if let Some((slot, value)) = self.assignment(instruction) {
            self.registers[slot] = value;
        } else if matches!(instruction.code(), Code::Mov_r8_imm8 | Code::Mov_rm8_imm8)
            && let Some(slot) = slot(instruction.op0_register())
        {
            let Value { known, bits, .. } = self.registers[slot];
            let bits = bits & !LOW_BYTE | u64::from(instruction.immediate8());
            self.registers[slot] = Value { known: known | LOW_BYTE, bits, ..self.unknown() };
        } else {
            for used in factory.info(instruction).used_registers() {
                if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                    && let Some(slot) = slot(used.register().full_register())
                {
                    self.registers[slot] = self.unknown();
                }
            }
        }
    }

    /// The flags after a `test` or `cmp` of constants.
    fn comparison(&self, instruction: &Instruction) -> Option<Status> {
        let constant = |index| self.operand(instruction, index)?.as_constant();
        let (left, right) = match instruction.mnemonic() {
            Mnemonic::Cmp => (constant(0)?, constant(1)?),
            Mnemonic::Test => (constant(0)? & constant(1)?, 0),
            _ => return None,
        };
        Some(Status::of_difference(left, right, width_mask(instruction)?))
    }

    fn unknown(&mut self) -> Value {
        self.sources += 1;
        Value { source: self.sources, ..Value::default() }
    }

    fn overwrite_all(&mut self) {
        self.registers = std::array::from_fn(|_| self.unknown());
        self.status = None;
    }
}

/// The 32-bit or 64-bit register of `mov r, imm`, `mov r, r2` or `xor r, r`.
pub fn assigned_register(instruction: &Instruction) -> Option<Register> {
    let (target, source) = (instruction.op0_register(), instruction.op1_register());
    let assigns = match instruction.mnemonic() {
        Mnemonic::Mov => source.is_gpr() || instruction.try_immediate(1).is_ok(),
        Mnemonic::Xor => source == target,
        _ => false,
    };
    (assigns && is_wide(target)).then_some(target)
}

/// The number of the general register whose low bits `register` names.
fn slot(register: Register) -> Option<usize> {
    let is_high = (Register::AH..=Register::BH).contains(&register);
    (register.is_gpr() && !is_high).then(|| register.full_register().number())
}

/// The bits of the first operand.
fn width_mask(instruction: &Instruction) -> Option<u64> {
    let bytes = match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size(),
        _ => instruction.memory_size().size(),
    };
    (1..=8).contains(&bytes).then(|| u64::MAX >> (64 - 8 * bytes))
}
