//! The state of an interpreted thread, in which any value may be unknown, and access to operands.

use std::sync::LazyLock;

use iced_x86::{
    ConditionCode, Instruction, InstructionInfoFactory, MemorySize, OpAccess, OpKind, Register, RflagsBits,
};

use crate::trace::memory::{Known, Memory, WIDEST, bits};

/// An integer, if it is known.
pub type Value = Option<u64>;

pub const RSP: usize = 4;
/// Two registers that the processor lacks: one holds zero, and one the run-time address of the present run.
pub const ZERO: u8 = 16;
pub const RUN_START: u8 = 17;
/// A power of two, so that a remainder stands in for a bounds check.
const REGISTERS: usize = 32;

/// The status flags, as [`RflagsBits`]. The auxiliary carry decides no branch, and is left out.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub set: u32,
    pub known: u32,
}

impl Flags {
    pub const ALL: u32 = RflagsBits::CF | RflagsBits::PF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;

    /// The flags in the hardware's register.
    pub fn of_register(rflags: u64) -> Self {
        let bit = |index: u32| rflags >> index & 1 != 0;
        Self::new(bit(0), bit(2), bit(6), bit(7), bit(11))
    }

    #[inline]
    pub fn new(carry: bool, parity: bool, zero: bool, sign: bool, overflow: bool) -> Self {
        let set = (u32::from(carry) * RflagsBits::CF)
            | (u32::from(parity) * RflagsBits::PF)
            | (u32::from(zero) * RflagsBits::ZF)
            | (u32::from(sign) * RflagsBits::SF)
            | (u32::from(overflow) * RflagsBits::OF);
        Self { set, known: Self::ALL }
    }

    /// The flags after arithmetic that gave `result`, which has no bits beyond its `size` bytes.
    #[inline]
    pub fn of_result(result: u64, size: usize, carry: bool, overflow: bool) -> Self {
        let parity = (result as u8).count_ones().is_multiple_of(2);
        Self::new(carry, parity, result == 0, result >> (8 * size - 1) != 0, overflow)
    }

    #[inline]
    pub fn get(self, flag: u32) -> Option<bool> {
        (self.known & flag != 0).then_some(self.set & flag != 0)
    }

    #[inline]
    pub fn put(&mut self, flag: u32, value: Option<bool>) {
        self.set = self.set & !flag | if value == Some(true) { flag } else { 0 };
        self.known = self.known & !flag | if value.is_some() { flag } else { 0 };
    }

    /// Looks the answer up, since the processor could not predict a choice among the conditions.
    #[inline]
    pub fn satisfy(self, condition: ConditionCode) -> Option<bool> {
        /// For each condition, a bit for each state of the flags.
        static TRUTHS: LazyLock<Vec<u64>> = LazyLock::new(|| {
            let holds = |condition, set| Flags { set, known: Flags::ALL }.test(condition) == Some(true);
            let truths = |condition| (0..64).map(|set| u64::from(holds(condition, set)) << set).sum();
            ConditionCode::values().map(truths).collect()
        });
        if self.known == Self::ALL {
            return Some(TRUTHS[condition as usize] >> self.set & 1 != 0);
        }
        self.test(condition)
    }

    fn test(self, condition: ConditionCode) -> Option<bool> {
        use RflagsBits as Bit;
        let less = || Some(self.get(Bit::SF)? != self.get(Bit::OF)?);
        Some(match condition {
            ConditionCode::o => self.get(Bit::OF)?,
            ConditionCode::no => !self.get(Bit::OF)?,
            ConditionCode::b => self.get(Bit::CF)?,
            ConditionCode::ae => !self.get(Bit::CF)?,
            ConditionCode::e => self.get(Bit::ZF)?,
            ConditionCode::ne => !self.get(Bit::ZF)?,
            ConditionCode::be => self.get(Bit::CF)? | self.get(Bit::ZF)?,
            ConditionCode::a => !(self.get(Bit::CF)? | self.get(Bit::ZF)?),
            ConditionCode::s => self.get(Bit::SF)?,
            ConditionCode::ns => !self.get(Bit::SF)?,
            ConditionCode::p => self.get(Bit::PF)?,
            ConditionCode::np => !self.get(Bit::PF)?,
            ConditionCode::l => less()?,
            ConditionCode::ge => !less()?,
            ConditionCode::le => less()? | self.get(Bit::ZF)?,
            ConditionCode::g => !(less()? | self.get(Bit::ZF)?),
            _ => return None,
        })
    }
}

/// A vector register, or a vector in memory.
#[derive(Clone, Copy)]
pub struct Vector {
    pub bytes: [u8; WIDEST],
    pub known: Known,
}

impl Vector {
    pub const UNKNOWN: Self = Self { bytes: [0; WIDEST], known: 0 };
    pub const ZERO: Self = Self { bytes: [0; WIDEST], known: Known::MAX };
}

pub struct Machine {
    pub registers: [u64; REGISTERS],
    /// How many of each general register's low bytes are known.
    pub known_bytes: [u8; REGISTERS],
    pub flags: Flags,
    pub vectors: [Vector; 32],
    pub masks: [Value; 8],
    /// The base of the `fs` segment.
    pub thread_pointer: Value,
    /// What to add to the addresses in the present instruction.
    pub bias: u64,
    pub memory: Memory,
    effects: InstructionInfoFactory,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            registers: [0; _],
            known_bytes: [0; _],
            flags: Flags::default(),
            vectors: [Vector::UNKNOWN; _],
            masks: [None; _],
            thread_pointer: None,
            bias: 0,
            memory: Memory::new(),
            effects: InstructionInfoFactory::new(),
        }
    }

    /// Starts afresh from what a sample holds, which is no vector or mask register.
    pub fn start(&mut self, registers: [u64; 16], rflags: u64) {
        self.registers[..16].copy_from_slice(&registers);
        (self.known_bytes, self.flags) = ([8; _], Flags::of_register(rflags));
        self.vectors.iter_mut().for_each(|vector| vector.known = 0);
        self.masks = [None; _];
    }

    /// The low `size` bytes of a general register.
    #[inline]
    pub fn general(&self, number: usize, size: usize) -> Value {
        (usize::from(self.known_bytes[number % REGISTERS]) >= size)
            .then(|| self.registers[number % REGISTERS] & bits(size))
    }

    /// Writes the low `size` bytes of a general register, as instructions do.
    #[inline]
    pub fn set_general(&mut self, number: usize, size: usize, value: Value) {
        let (register, known) =
            (&mut self.registers[number % REGISTERS], &mut self.known_bytes[number % REGISTERS]);
        match value {
            None => *known = 0,
            Some(value) if size >= 4 => (*register, *known) = (value & bits(size), 8),
            Some(value) => {
                (*register, *known) =
                    (*register & !bits(size) | value & bits(size), (*known).max(size as u8));
            }
        }
    }

    /// A general or mask register.
    #[inline]
    pub fn register(&self, register: Register) -> Value {
        match Place::of(register) {
            Place::General { number, size } => self.general(number.into(), size.into()),
            Place::HighByte { number } => Some(self.general(number.into(), 2)? >> 8),
            Place::Other if register.is_k() => self.masks[register.number()],
            Place::Other => None,
        }
    }

    #[inline]
    pub fn set_register(&mut self, register: Register, value: Value) {
        match Place::of(register) {
            Place::General { number, size } => self.set_general(number.into(), size.into(), value),
            Place::HighByte { number } => {
                let word = value.zip(self.general(number.into(), 1)).map(|(high, low)| high << 8 | low);
                self.set_general(number.into(), 2, word);
            }
            Place::Other if register.is_k() => self.masks[register.number()] = value,
            Place::Other if register.is_vector_register() => self.vectors[register.number()].known = 0,
            Place::Other => {}
        }
    }

    /// The offset that the memory operand names, without the base of its segment.
    #[inline]
    pub fn offset(&self, instruction: &Instruction) -> Value {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let mut offset = instruction.memory_displacement64().wrapping_add(match base {
            Register::None => 0,
            Register::RIP => self.bias,
            _ => self.register(base)?,
        });
        if index != Register::None {
            offset = offset
                .wrapping_add(self.register(index)?.wrapping_mul(instruction.memory_index_scale().into()));
        }
        Some(if base.is_gpr32() || index.is_gpr32() { offset & bits(4) } else { offset })
    }

    /// The address of the memory operand.
    #[inline]
    pub fn address(&self, instruction: &Instruction) -> Value {
        match instruction.segment_prefix() {
            Register::FS => Some(self.offset(instruction)?.wrapping_add(self.thread_pointer?)),
            Register::GS => None,
            _ => self.offset(instruction),
        }
    }

    /// An integer operand. An immediate is sign-extended to 64 bits if the instruction extends it at all.
    #[inline]
    pub fn get(&mut self, instruction: &Instruction, operand: u32) -> Value {
        match instruction.op_kind(operand) {
            OpKind::Register => self.register(instruction.op_register(operand)),
            OpKind::Memory => {
                self.memory.load(self.address(instruction)?, integer_size(instruction.memory_size()))
            }
            _ => instruction.try_immediate(operand).ok(),
        }
    }

    /// Writes an integer operand. A store to an unknown address is dropped: few are read back in one trace.
    #[inline]
    pub fn set(&mut self, instruction: &Instruction, operand: u32, value: Value) {
        if instruction.op_kind(operand) == OpKind::Register {
            self.set_register(instruction.op_register(operand), value);
        } else if let Some(address) = self.address(instruction) {
            self.memory.store(address, integer_size(instruction.memory_size()), value);
        }
    }

    #[inline]
    pub fn push(&mut self, value: Value) {
        self.registers[RSP] = self.registers[RSP].wrapping_sub(8);
        if let Some(top) = self.general(RSP, 8) {
            self.memory.store(top, 8, value);
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Value {
        let top = self.general(RSP, 8)?;
        self.registers[RSP] = top.wrapping_add(8);
        self.memory.load(top, 8)
    }

    /// Stands in for an instruction that cannot be computed: all that it may write becomes unknown.
    #[cold]
    pub fn forget(&mut self, instruction: &Instruction) {
        let writes = |access| {
            !matches!(access, OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
        };
        let info = self.effects.info(instruction);
        let written = info.used_registers().iter().filter(|used| writes(used.access()));
        let registers: smallvec::SmallVec<[Register; 4]> = written.map(|used| used.register()).collect();
        if instruction.op0_kind() == OpKind::Memory
            && writes(info.op0_access())
            && let Some(address) = self.address(instruction)
        {
            self.memory.write(address, &[0; WIDEST][..instruction.memory_size().size().min(WIDEST)], 0);
        }
        registers.into_iter().for_each(|register| self.set_register(register, None));
        self.flags.known &= !instruction.rflags_modified();
    }
}

/// The size of a register or memory operand in bytes, as an integer.
#[inline]
pub fn size_of_operand(instruction: &Instruction, operand: u32) -> usize {
    if instruction.op_kind(operand) != OpKind::Register {
        return integer_size(instruction.memory_size());
    }
    match Place::of(instruction.op_register(operand)) {
        Place::General { size, .. } => size.into(),
        Place::HighByte { .. } => 1,
        Place::Other => 8,
    }
}

#[inline]
fn integer_size(size: MemorySize) -> usize {
    size.size().clamp(1, 8)
}

/// Where a register is kept.
#[derive(Clone, Copy)]
enum Place {
    General { number: u8, size: u8 },
    HighByte { number: u8 },
    Other,
}

impl Place {
    #[inline]
    fn of(register: Register) -> Self {
        const PLACES: [Place; 256] = {
            let mut places = [Place::Other; 256];
            let mut number = 0;
            while number < 16 {
                let index = number as usize;
                // The four high bytes are numbered between `bl` and `spl`.
                let low_byte = if number < 4 { index } else { index + 4 };
                places[Register::AL as usize + low_byte] = Place::General { number, size: 1 };
                places[Register::AX as usize + index] = Place::General { number, size: 2 };
                places[Register::EAX as usize + index] = Place::General { number, size: 4 };
                places[Register::RAX as usize + index] = Place::General { number, size: 8 };
                if number < 4 {
                    places[Register::AH as usize + index] = Place::HighByte { number };
                }
                number += 1;
            }
            places
        };
        PLACES[register as usize]
    }
}
