//! Turns the 32 bits of an instruction into its [`Form`], by the tables of the Arm Architecture Reference Manual.
//!
//! A word that is unallocated within a known class gets the form of that class, or an opaque one. It faults in a copy as
//! it does in the original.

use super::form::{Form, Opaque, Source, Target, Test, flags_of};
use super::memory;
use super::registers::{C, FLAGS, LINK, OTHER, Operand, SP, SYSTEM_ARGUMENTS, set_of};
use crate::processor::RegisterSet;
use crate::symbolic::{Field, Op};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    /// `count` bits from `low` up.
    #[inline]
    pub fn field(self, low: u32, count: u32) -> u32 {
        self.0 << (32 - low - count) >> (32 - count)
    }

    #[inline]
    pub fn signed_field(self, low: u32, count: u32) -> i64 {
        ((self.0 << (32 - low - count)) as i32 >> (32 - count)).into()
    }

    #[inline]
    pub fn has(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    /// The register in a field where 31 reads as zero.
    pub fn register(self, low: u32) -> Operand {
        self.register_or_sp(low).filter(|&it| it != SP)
    }

    pub fn register_or_sp(self, low: u32) -> Operand {
        Some(self.field(low, 5) as usize)
    }

    /// The set of the registers in the fields that start at `lows`.
    pub fn registers(self, lows: &[u32]) -> RegisterSet {
        lows.iter().fold(0, |set, &low| set | set_of(self.register(low)))
    }

    pub fn width(self) -> u8 {
        32 << self.field(31, 1)
    }

    /// The register at bit 16, extended as the bits from 13 up say.
    pub fn extended(self, shift: u32) -> Source {
        let field = Field::low(8 << self.field(13, 2));
        Source::Register { register: self.register(16), field, is_signed: self.has(15), shift: shift as u8 }
    }

    /// The number of a hint.
    pub fn hint(self) -> Option<u32> {
        (self.0 & !0xfe0 == 0xd503_201f).then(|| self.field(5, 7))
    }

    pub fn form(self) -> Form {
        match self.field(25, 4) {
            8 | 9 => self.with_immediate(),
            10 | 11 => self.control(),
            5 | 13 => self.with_registers(),
            4 | 6 | 12 | 14 => memory::form(self),
            7 | 15 => self.floating(),
            2 => self.scalable(),
            0 if self.has(31) => self.scalable(),
            0 if self.0 >> 16 == 0 => Form::Trap,
            _ => Form::Invalid,
        }
    }

    /// An integer operation that sets the register at bit 0 by the registers at `sources`.
    fn computes(self, sources: &'static [u32]) -> Form {
        self.combines(sources, 0, self.registers(&[0]))
    }

    /// One that also reads these `flags`, and `writes` that register, the flags or both.
    fn combines(self, sources: &'static [u32], flags: RegisterSet, writes: RegisterSet) -> Form {
        let reads = self.registers(sources) | flags;
        Form::Opaque(Opaque { reads, writes, sources: Some(sources), ..Opaque::default() })
    }

    /// One for which any field may name the stack pointer.
    fn computes_pointer(self, can_set_sp: bool, more: RegisterSet) -> Form {
        let to = if can_set_sp { self.register_or_sp(0) } else { self.register(0) };
        pure(set_of(self.register_or_sp(5)) | set_of(self.register_or_sp(16)), set_of(to) | more)
    }

    /// Unless it sets the flags, an operation that `allows_sp` can set the stack pointer.
    fn binary(self, op: Op, first: Operand, second: Source, sets_flags: bool, allows_sp: bool) -> Form {
        let to = if allows_sp && !sets_flags { self.register_or_sp(0) } else { self.register(0) };
        let inverts =
            matches!(second, Source::Register { .. }) && self.field(24, 5) == 0b01010 && self.has(21);
        Form::Binary { op, to, first, second, inverts, sets_flags, bits: self.width() }
    }

    fn sum(self, first: Operand, second: Source, allows_sp: bool) -> Form {
        self.binary(if self.has(30) { Op::Subtract } else { Op::Add }, first, second, self.has(29), allows_sp)
    }

    fn logic(self, second: Source, allows_sp: bool) -> Form {
        let opcode = self.field(29, 2);
        let op = [Op::And, Op::Or, Op::Xor, Op::And][opcode as usize];
        self.binary(op, self.register(5), second, opcode == 3, allows_sp)
    }

    fn moves(self, source: Source) -> Form {
        self.binary(Op::Or, None, source, false, false)
    }

    fn with_immediate(self) -> Form {
        let (bits, to) = (self.width(), self.register(0));
        let (value, shift) = (u64::from(self.field(5, 16)), 16 * self.field(21, 2) as u8);
        match (self.field(23, 3), self.field(29, 2)) {
            (0 | 1, low) => {
                let (distance, is_page) = (self.signed_field(5, 19) * 4 + i64::from(low), self.has(31));
                Form::Address { to, distance: if is_page { distance << 12 } else { distance }, is_page }
            }
            (2, _) => {
                let constant = u64::from(self.field(10, 12)) << (12 * self.field(22, 1));
                self.sum(self.register_or_sp(5), Source::Constant(constant), true)
            }
            (3, _) if self.has(22) => self.computes(&[5]),
            (3, _) => self.computes_pointer(true, 0),
            (4, _) if let Some(mask) = self.bit_mask() => self.logic(Source::Constant(mask), true),
            (5, 0) if shift < bits => self.moves(Source::Constant(!(value << shift))),
            (5, 2) if shift < bits => self.moves(Source::Constant(value << shift)),
            (5, 3) if shift < bits => Form::Insert { to, value, field: Field { shift, bits: 16 }, bits },
            (6, opcode @ (0 | 2)) if let Some(source) = self.bit_field(opcode == 0) => self.moves(source),
            (7, 3) => Form::Invalid,
            (7, _) => self.computes(&[5, 16]),
            _ => self.computes(&[0, 5]),
        }
    }

    /// The manual's `DecodeBitMasks`.
    fn bit_mask(self) -> Option<u64> {
        let (rotation, last) = (self.field(16, 6), self.field(10, 6));
        let size = if self.has(22) { 64 } else { 32u32.checked_shr((last << 26).leading_ones())? };
        if size < 2 || last & (size - 1) == size - 1 {
            return None;
        }
        let is_set = |bit: &u32| (bit + rotation) % size <= last % size;
        Some((0..64).filter(is_set).fold(0, |mask, bit| mask | 1 << bit))
    }

    /// What `sbfm` or `ubfm` takes from its source. Shifts and extensions are written so.
    fn bit_field(self, is_signed: bool) -> Option<Source> {
        let (rotation, last, bits) = (self.field(16, 6) as u8, self.field(10, 6) as u8, self.width());
        if rotation >= bits || last >= bits {
            return None;
        }
        let (field, shift) = match last.checked_sub(rotation) {
            Some(more) => (Field { shift: rotation, bits: more + 1 }, 0),
            None => (Field::low(last + 1), bits - rotation),
        };
        Some(Source::Register { register: self.register(5), field, is_signed, shift })
    }

    /// The register at bit 16 with its shift, unless that is a rotation.
    fn shifted(self) -> Option<Source> {
        let (register, count, bits) = (self.register(16), self.field(10, 6) as u8, self.width());
        let rest = Field { shift: count, bits: bits.checked_sub(count).filter(|&it| it > 0)? };
        match self.field(22, 2) {
            0 => Some(Source::Register { register, field: Field::low(bits), is_signed: false, shift: count }),
            kind @ (1 | 2) => {
                Some(Source::Register { register, field: rest, is_signed: kind == 2, shift: 0 })
            }
            _ => None,
        }
    }

    fn with_registers(self) -> Form {
        let (to, operands, opcode) = (self.registers(&[0]), self.registers(&[5, 16]), self.field(10, 6));
        let flags = if self.has(29) { FLAGS } else { 0 };
        match (self.has(28), self.field(21, 4)) {
            (false, 0..8) if let Some(second) = self.shifted() => self.logic(second, false),
            (false, 0..8) => self.combines(&[5, 16], 0, to | if self.has(30) { flags } else { 0 }),
            (false, 9) if self.field(10, 3) <= 4 => {
                self.sum(self.register_or_sp(5), self.extended(self.field(10, 3)), true)
            }
            (false, 8 | 10 | 12) if let Some(second) = self.shifted() => {
                self.sum(self.register(5), second, false)
            }
            (true, 0) if opcode == 0 => pure(operands | 1 << C, to | flags),
            (true, 0) if self.has(29) => {
                Form::Opaque(Opaque { reads: self.registers(&[5]), may_write: FLAGS, ..Opaque::default() })
            }
            (true, 0) => self.computes_pointer(true, 0),
            (true, 2) if self.has(11) => self.combines(&[5], flags_of(self.field(12, 4)), FLAGS),
            (true, 2) => self.combines(&[5, 16], flags_of(self.field(12, 4)), FLAGS),
            (true, 4) => Form::Select {
                to: self.register(0),
                condition: self.field(12, 4),
                first: self.register(5),
                second: self.register(16),
                inverts: self.has(30),
                increments: self.has(10),
                bits: self.width(),
            },
            // With bit 15 these sign with the address of the instruction.
            (true, 6) if self.has(30) && self.has(16) && self.has(15) => Form::Invalid,
            (true, 6) if self.has(30) && self.has(16) => pure(to | set_of(self.register_or_sp(5)), to),
            (true, 6) if self.has(30) => self.computes(&[5]),
            (true, 6) if matches!(opcode, 0 | 4 | 5 | 12) => self.computes_pointer(opcode == 4, flags),
            (true, 8..) => self.computes(&[5, 10, 16]),
            _ => self.computes(&[5, 16]),
        }
    }

    fn control(self) -> Form {
        let (register, if_zero) = (self.register(0), !self.has(24));
        let near = |test| Form::Branch { test, distance: 4 * self.signed_field(5, 19) };
        match self.field(25, 7) {
            0x0a | 0x0b | 0x4a | 0x4b => {
                Form::Jump { target: Target::Distance(4 * self.signed_field(0, 26)), links: self.has(31) }
            }
            0x1a | 0x5a => near(Test::Bits { register, field: Field::low(self.width()), if_zero }),
            0x1b | 0x5b => {
                let field = Field { shift: (32 * self.field(31, 1) + self.field(19, 5)) as u8, bits: 1 };
                Form::Branch {
                    test: Test::Bits { register, field, if_zero },
                    distance: 4 * self.signed_field(5, 14),
                }
            }
            0x2a if !self.has(24) => near(Test::Flags(self.field(0, 4))),
            0x6a if self.field(22, 3) == 4 => self.system(),
            0x6a => match (self.field(21, 4), self.field(0, 5)) {
                (0, 1) => effect(SYSTEM_ARGUMENTS | 1 << SP, 1, 1 << OTHER),
                (1 | 2, 0) => Form::Trap,
                _ => Form::Invalid,
            },
            0x6b if self.field(12, 9) == 0x1f0 => self.indirect(),
            _ => Form::Invalid,
        }
    }

    fn indirect(self) -> Form {
        let signed = |modifier| Target::Signed(self.registers(&[5]) | modifier);
        let target = match (self.field(21, 4), self.field(10, 2), self.field(0, 5)) {
            (0..=2, 0, 0) => Target::Register(self.register(5)),
            (0 | 1, 2.., 31) => signed(0),
            (2, 2.., 31) if self.field(5, 5) == 31 => Target::Signed(1 << LINK | 1 << SP),
            (8 | 9, 2.., _) => signed(set_of(self.register_or_sp(0))),
            _ => return Form::Invalid,
        };
        if self.has(22) { Form::Return(target) } else { Form::Jump { target, links: self.has(21) } }
    }

    fn system(self) -> Form {
        let register = self.registers(&[0]);
        // A processor without the feature takes these for a `nop`.
        let may_change = |changed: RegisterSet, key: RegisterSet| {
            Form::Opaque(Opaque { reads: changed | key, may_write: changed, ..Opaque::default() })
        };
        match (self.hint(), self.has(21), self.field(5, 16)) {
            (Some(0 | 32 | 34 | 36 | 38), ..) => Form::Idle,
            (Some(7 | 24 | 26 | 28 | 30), ..) => may_change(1 << LINK, 0),
            (Some(25 | 27 | 29 | 31), ..) => may_change(1 << LINK, 1 << SP),
            (Some(8 | 10 | 12 | 14), ..) => may_change(1 << 17, 1 << 16),
            (Some(39), ..) => Form::Invalid,
            (Some(40), ..) => may_change(1 << 16, 0),
            (_, false, 0x0200..=0x0202) => may_change(FLAGS, 0),
            (_, false, 0xda10) => pure(register, FLAGS),
            (_, true, 0xda10) => pure(FLAGS, register),
            // Random numbers.
            (_, true, 0xd920 | 0xd921) => effect(0, register | FLAGS, 0),
            (_, true, _) => effect(1 << OTHER, register, 0),
            (_, false, _) => effect(register, 0, 1 << OTHER),
        }
    }

    fn floating(self) -> Form {
        let (from, to, tested) = (self.registers(&[5]), self.registers(&[0]), flags_of(self.field(12, 4)));
        let is_scalar = self.field(24, 5) == 0b11110 && !self.has(30);
        let (reads, writes) = match (self.has(21), self.field(10, 6)) {
            (false, _) | (true, 0) if is_scalar => match self.field(16, 5) {
                0b11110 if self.field(21, 3) == 3 => (0, to | FLAGS),
                opcode if matches!(opcode & 7, 2 | 3 | 7) => (from, 0),
                _ => (0, to),
            },
            (true, opcode) if is_scalar && opcode & 15 == 8 => (0, FLAGS),
            (true, opcode) if is_scalar && opcode & 3 == 1 => (tested, FLAGS),
            (true, opcode) if is_scalar && opcode & 3 == 3 => (tested, 0),
            // `dup` and `ins`, then `smov` and `umov`.
            (_, 3 | 7) if self.0 >> 21 & !0x200 == 0x070 => (from, 0),
            (_, 11 | 15) if self.0 >> 21 & !0x200 == 0x070 => (0, to),
            _ => (0, 0),
        };
        pure(reads | 1 << OTHER, writes | 1 << OTHER)
    }

    /// SVE and SME. Any field may name a general register, and SME selects by `w8` to `w15`.
    fn scalable(self) -> Form {
        let sources = set_of(self.register_or_sp(5)) | set_of(self.register_or_sp(16)) | 0xff00;
        let sizes_frame = self.0 >> 23 == 8 && self.has(21) && self.field(12, 4) == 5;
        let to = set_of(if sizes_frame { self.register_or_sp(0) } else { self.register(0) });
        let (reads_flags, sets_flags) = match (self.0 >> 24, self.has(21), self.field(13, 3)) {
            // `cterm`, `while`, and comparisons.
            (0x25, true, 1) if self.has(23) && self.field(10, 3) == 0 => (1 << C, 0),
            (0x25, true, 0) | (0x24, ..) => (0, FLAGS),
            _ if self.0 & 0xffff_c21f == 0x2550_c000 => (0, FLAGS),
            _ => (0, 0),
        };
        effect(
            sources | self.registers(&[0]) | reads_flags,
            sets_flags,
            to | FLAGS & !sets_flags | 1 << OTHER,
        )
    }
}

pub fn pure(reads: RegisterSet, writes: RegisterSet) -> Form {
    Form::Opaque(Opaque { reads, writes, ..Opaque::default() })
}

pub fn effect(reads: RegisterSet, writes: RegisterSet, may_write: RegisterSet) -> Form {
    Form::Opaque(Opaque { reads, writes, may_write, is_effect: true, sources: None })
}
