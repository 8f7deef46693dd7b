//! The 32 bits of an instruction: its fields, its group in the manual's top-level table, and its control flow.

use super::{C, Field, N, Register, V, Z};
use crate::{Bits, Condition, Control, Mask};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    /// Integer work with a constant operand.
    Immediate,
    /// Integer work on registers.
    Register,
    /// Branches, exceptions and system instructions.
    Branch,
    Memory,
    /// Floating point and Advanced SIMD.
    Vector,
    /// SVE and SME.
    Scalable,
    Reserved,
}

/// The conditions on the flags by their encodings, with the flags that each reads.
pub(super) const CONDITIONS: [(Condition, Mask); 14] = {
    use Condition::*;
    [
        (Equal, Z),
        (NotEqual, Z),
        (AboveOrEqual, C),
        (Below, C),
        (Negative, N),
        (NotNegative, N),
        (Overflow, V),
        (NoOverflow, V),
        (Above, C | Z),
        (BelowOrEqual, C | Z),
        (GreaterOrEqual, N | V),
        (Less, N | V),
        (Greater, N | V | Z),
        (LessOrEqual, N | V | Z),
    ]
};

impl Word {
    pub const NOP: Self = Self(0xd503_201f);
    pub const BTI_J: Self = Self(0xd503_249f);
    pub const RET: Self = Self(0xd65f_03c0);

    #[inline]
    pub fn new(bytes: [u8; 4]) -> Self {
        Self(u32::from_le_bytes(bytes))
    }

    /// The whole words in `bytes`.
    pub fn all_in(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Self> {
        bytes.as_chunks().0.iter().map(|&word| Self::new(word))
    }

    #[inline]
    pub fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    /// The bits from `high` down to `low`.
    #[inline]
    pub fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & ((2 << (high - low)) - 1)
    }

    #[inline]
    pub fn signed(self, high: u32, low: u32) -> i64 {
        i64::from((self.0 << (31 - high)) as i32 >> (31 - high + low))
    }

    #[inline]
    pub fn bit(self, number: u32) -> bool {
        self.0 >> number & 1 != 0
    }

    /// The register in the field that starts at bit `low`, where 31 is the stack pointer.
    #[inline]
    pub fn or_sp(self, low: u32) -> Register {
        Register(self.bits(low + 4, low) as u8)
    }

    /// The same where 31 is the constant zero.
    #[inline]
    pub fn or_zero(self, low: u32) -> Option<Register> {
        Some(self.or_sp(low)).filter(|register| register.0 != 31)
    }

    /// The set of [`Self::or_zero`].
    #[inline]
    pub fn set(self, low: u32) -> Mask {
        self.or_zero(low).map_or(0, Register::mask)
    }

    /// The bytes in the operands of an integer instruction.
    pub fn width(self) -> u8 {
        if self.bit(31) { 8 } else { 4 }
    }

    #[inline]
    pub(super) fn group(self) -> Group {
        match self.bits(28, 25) {
            0b1000 | 0b1001 => Group::Immediate,
            0b0101 | 0b1101 => Group::Register,
            0b1010 | 0b1011 => Group::Branch,
            0b0100 | 0b0110 | 0b1100 | 0b1110 => Group::Memory,
            0b0111 | 0b1111 => Group::Vector,
            0b0010 => Group::Scalable,
            0b0000 if self.bit(31) => Group::Scalable,
            _ => Group::Reserved,
        }
    }

    #[inline]
    pub fn is_adr(self) -> bool {
        self.is(0x9f00_0000, 0x1000_0000)
    }

    #[inline]
    pub fn is_adrp(self) -> bool {
        self.is(0x9f00_0000, 0x9000_0000)
    }

    /// Whether it loads from a distance.
    #[inline]
    pub fn is_literal_load(self) -> bool {
        self.is(0x3b00_0000, 0x1800_0000)
    }

    /// Whether it is `add xd, xn, #constant`, with no shift.
    #[inline]
    pub fn is_offset(self) -> bool {
        self.is(0xffc0_0000, 0x9100_0000)
    }

    /// Whether it is a load or store at a register plus a scaled, unsigned constant.
    #[inline]
    pub fn is_offset_access(self) -> bool {
        self.is(0x3b00_0000, 0x3900_0000)
    }

    pub fn is_system_call(self) -> bool {
        self.is(0xffe0_001f, 0xd400_0001)
    }

    /// The number of a hint, which a processor that does not know it takes for a `nop`.
    pub fn hint(self) -> Option<u32> {
        self.is(0xffff_f01f, Self::NOP.0).then(|| self.bits(11, 5))
    }

    /// What a direct branch, `adr`, `adrp` or a literal load at `address` names.
    #[inline]
    pub fn target(self, address: u64) -> Option<u64> {
        let field = Field::of(self)?;
        let from = if field == Field::Page { address & !(super::PAGE - 1) } else { address };
        Some(from.wrapping_add_signed(field.read(self)))
    }

    pub fn condition(self) -> Option<Condition> {
        let test = |bits| {
            let register = self.or_zero(0)?;
            Some(if self.bit(24) { Condition::Set(register, bits) } else { Condition::Clear(register, bits) })
        };
        match self.bits(30, 25) {
            0b011010 => test(Bits::Low(self.width())),
            0b011011 => test(Bits::One((self.bits(31, 31) << 5 | self.bits(23, 19)) as u8)),
            _ if self.bits(31, 24) == 0x54 => CONDITIONS.get(self.bits(3, 0) as usize).map(|it| it.0),
            _ => None,
        }
    }

    /// Words that are unallocated within their group pass for instructions. A copy of one faults as it does.
    #[inline]
    pub fn control(self, address: u64) -> Control {
        match self.group() {
            Group::Branch => self.branch_control(address),
            Group::Reserved if self.bits(31, 16) == 0 => Control::Trap,
            Group::Reserved => Control::Invalid,
            // `autiasppc` and `paciasppc`, and their like, sign with the address of an instruction.
            Group::Immediate if self.is(0x7f80_0000, 0x7380_0000) => Control::Invalid,
            Group::Register if self.is(0xffff_8000, 0xdac1_8000) => Control::Invalid,
            _ => Control::Next,
        }
    }

    fn branch_control(self, address: u64) -> Control {
        const PACM: u32 = 39;
        match (Field::of(self), self.target(address)) {
            (Some(Field::Far), Some(target)) if self.bit(31) => return Control::Call(target),
            (Some(Field::Far), Some(target)) => return Control::Jump(target),
            (_, Some(target)) if self.condition().is_some() => return Control::Branch(target),
            (_, Some(_)) => return Control::Unusual,
            _ => {}
        }
        let is_plain = self.is(0xfc1f, 0);
        let is_signed = self.is(0xf800, 0x0800) && (self.bit(24) || self.bits(4, 0) == 31);
        match self.bits(31, 16) {
            0xd61f | 0xd71f if is_plain || is_signed => Control::IndirectJump,
            0xd63f | 0xd73f if is_plain || is_signed => Control::IndirectCall,
            0xd65f if is_plain || self.is(0xfbff, 0x0bff) => Control::Return,
            // `brk` and `hlt`.
            0xd420..=0xd45f if self.bits(4, 0) == 0 => Control::Trap,
            0xd500..=0xd53f if self.hint() != Some(PACM) => Control::Next,
            _ if self.is_system_call() => Control::Next,
            _ => Control::Invalid,
        }
    }

    /// The constant of `and`, `orr` or `eor`: a rotated run of ones, repeated.
    pub fn logical_constant(self) -> Option<u64> {
        let size = 1 << (self.bits(22, 22) << 6 | !self.bits(15, 10) & 0x3f).checked_ilog2()?;
        let (ones, rotation) = (self.bits(15, 10) % size + 1, self.bits(21, 16) % size);
        if ones == size {
            return None;
        }
        let mut pattern = 0u64;
        for start in (0..64).step_by(size as usize) {
            pattern |= ((1 << ones) - 1) << start;
        }
        Some(pattern.rotate_right(rotation) & Bits::Low(self.width()).mask())
    }
}
