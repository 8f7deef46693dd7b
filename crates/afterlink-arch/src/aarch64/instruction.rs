//! Describes one instruction in the terms that all processors share.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::access::Access;
use super::word::{Group, Word};
use super::{FP, Field, LR, SP, effects, encode, idioms, operation};
use crate::{
    AddressPart, Condition, Control, Decoded, Effect, Exclusive, Fingerprint, Idiom, Mask, Memory, Operand,
    Operation, Register,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Instruction {
    pub(super) address: u64,
    pub(super) word: Word,
    pub(super) note: Note,
}

/// What the decoder has learnt from the neighbours of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Note {
    None,
    /// It completes the address at this distance, or jumps through the slot there.
    Names(i32),
    /// With these two it computes the target of a switch.
    Dispatch([Word; 2]),
    /// It is the second of those three, and takes the address that entries count from.
    Anchor,
    /// It is only this many bytes.
    Stray(u8),
}

impl Note {
    pub fn names(address: u64, target: u64) -> Self {
        i32::try_from(target.wrapping_sub(address) as i64).map_or(Self::None, Self::Names)
    }
}

impl Instruction {
    pub(super) fn plain(address: u64, word: Word) -> Self {
        Self { address, word, note: Note::None }
    }

    pub(super) fn stray(address: u64, size: u8) -> Self {
        Self { address, word: Word(0x00ff_0000), note: Note::Stray(size) }
    }

    #[inline]
    fn named(&self) -> Option<u64> {
        let Note::Names(distance) = self.note else { return None };
        Some(self.address.wrapping_add_signed(distance.into()))
    }

    /// Its assembly, with addresses in place of distances.
    fn text(&self) -> String {
        let bytes = self.word.0.to_le_bytes();
        let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&bytes)) else {
            return format!(".inst {:#010x}", self.word.0);
        };
        let text = decoded.to_string();
        match (self.word.target(self.address), text.split_once('$')) {
            (Some(target), Some((start, _))) => format!("{start}{target:#x}"),
            _ => text,
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.text())
    }
}

impl Decoded for Instruction {
    #[inline]
    fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    fn size(&self) -> usize {
        if let Note::Stray(size) = self.note { size.into() } else { 4 }
    }

    fn copy_size(&self) -> usize {
        4 * encode::copy_length(self)
    }

    #[inline]
    fn control(&self) -> Control {
        self.word.control(self.address)
    }

    fn branch_target(&self) -> Option<u64> {
        self.word.target(self.address).filter(|_| self.word.group() == Group::Branch)
    }

    fn condition(&self) -> Option<Condition> {
        self.word.condition()
    }

    fn operation(&self) -> Operation {
        match self.note {
            Note::Names(_) if self.word.is_offset() => Operation::LoadAddress(self.word.or_sp(0)),
            Note::Dispatch(_) | Note::Anchor => Operation::Other,
            _ => operation::of(self.word),
        }
    }

    fn memory(&self) -> Option<Memory> {
        let Some(address) = self.relative_address() else { return operation::memory(self.word) };
        let (word, displacement) = (self.word, address as i64);
        let (size, is_accessed) = match operation::memory(word) {
            Some(memory) => (memory.size, memory.is_accessed),
            None if word.is_literal_load() && word.bit(26) => (4 << word.bits(31, 30), true),
            None if word.is_literal_load() => (4 << word.bits(30, 30), word.bits(31, 30) != 3),
            None => (0, false),
        };
        Some(Memory { base: None, index: None, displacement, may_be_address: false, size, is_accessed })
    }

    #[inline]
    fn relative_address(&self) -> Option<u64> {
        match self.note {
            Note::Names(_) if self.word.group() != Group::Branch => self.named(),
            Note::None if self.word.is_adr() || self.word.is_literal_load() => self.word.target(self.address),
            _ => None,
        }
    }

    fn encoded_address(&self) -> Option<u64> {
        self.word.target(self.address).filter(|_| self.word.group() != Group::Branch)
    }

    #[inline]
    fn address_part(&self) -> Option<AddressPart> {
        let (word, to) = (self.word, self.word.or_sp(0));
        if word.is_adrp() {
            return Some(AddressPart::Page(word.or_zero(0)?, word.target(self.address)?));
        }
        let offset = Field::InPage(0).read(word) as u64;
        word.is_offset().then(|| AddressPart::Offset { to, from: word.or_sp(5), offset })
    }

    fn constant(&self) -> Option<u64> {
        use Operation::{Add, Combine, Compare, Move, Subtract, Test};
        match self.operation() {
            Move(_, second)
            | Add(_, second)
            | Subtract(_, second)
            | Compare(_, second)
            | Test(_, second)
            | Combine(_, second)
                if let Operand::Constant(value) = second =>
            {
                Some(value)
            }
            _ => None,
        }
    }

    /// Only `movz` can be all of an address, and seldom is.
    #[inline]
    fn wide_constant(&self) -> Option<u64> {
        if self.word.is(0x7f80_0000, 0x5280_0000) { self.constant() } else { None }
    }

    fn effect(&self) -> Effect {
        effects::on_registers(self.word)
    }

    fn effect_on_values(&self) -> Effect {
        self.effect()
    }

    fn overwrites(&self, register: Register) -> bool {
        self.effect().always_writes & register.mask() != 0
    }

    fn effect_on_flags(&self) -> Effect {
        effects::on_flags(self.word)
    }

    /// Those of SVE.
    fn implicit_pointers(&self) -> Mask {
        if self.word.is(0x9e00_0000, 0x8400_0000) { self.word.set(5) } else { 0 }
    }

    fn is_plain(&self) -> bool {
        self.control() == Control::Next && !self.word.is_system_call()
    }

    fn enters_kernel(&self) -> bool {
        self.word.is_system_call()
    }

    #[inline]
    fn is_system_call(&self) -> bool {
        self.word.is_system_call()
    }

    #[inline]
    fn is_nop(&self) -> bool {
        self.word == Word::NOP
    }

    #[inline]
    fn is_landing_marker(&self) -> bool {
        matches!(self.word.hint(), Some(32 | 34 | 36 | 38))
    }

    /// These are `paciasp` and `pacibsp`.
    fn doubles_as_landing_marker(&self) -> bool {
        matches!(self.word.hint(), Some(25 | 27))
    }

    fn exclusive(&self) -> Option<Exclusive> {
        let word = self.word;
        let is_exclusive = word.is(0x3f80_0000, 0x0800_0000) && (word.bit(31) || !word.bit(21));
        is_exclusive.then(|| if word.bit(22) { Exclusive::Load } else { Exclusive::Store })
    }

    fn is_filler(&self) -> bool {
        // lld fills with bytes that read as no instruction.
        [Word::NOP, Word(0), Word(0xd4d4_d4d4)].contains(&self.word)
    }

    /// A literal load far from its literal needs a general register of its own for the address.
    fn is_movable(&self) -> bool {
        let needs_register = self.word.is_adr() || self.word.is_literal_load();
        self.control() != Control::Invalid && !(needs_register && self.effect().writes == 0)
    }

    /// The test borrows the link register, which the call is about to overwrite.
    fn has_testable_target(&self) -> bool {
        self.word.is(0xffff_fc1f, 0xd63f_0000) && self.word.or_zero(5).is_some_and(|it| it != LR)
    }

    #[inline]
    fn idiom(&self, region: &[u8], offset: usize) -> Option<Idiom> {
        if self.word.is_system_call() { idioms::of_system_call(&region[..offset]) } else { None }
    }

    fn fingerprint(&self) -> Fingerprint {
        const SMALL_CONSTANT: u64 = 1 << 16;
        let (word, operation) = (self.word, self.operation());
        // The bits that are left without registers, constants and distances.
        let kept = match word.group() {
            _ if word.is_adr() || word.is_adrp() => 0x9f00_0000,
            Group::Branch if Field::of(word).is_some() => 0xfc00_0000,
            Group::Immediate => 0xff80_0000,
            Group::Memory => 0xfec0_0000,
            _ => 0xffe0_0000,
        };
        let small = |value: Option<u64>| value.filter(|&it| it < SMALL_CONSTANT).unwrap_or(0) as u32;
        let member = self.memory().filter(|it| it.base.is_some_and(|base| base != SP && base != FP));
        Fingerprint {
            opcode: xxh3_64(&(word.0 & kept).to_le_bytes()) as u16,
            constants: small(self.constant()) << 16 | small(member.map(|it| it.displacement as u64)),
            is_move: word.is_adrp()
                || Access::of(word).is_some_and(|it| it.base == SP)
                || matches!(operation, Operation::Move(..) | Operation::LoadAddress(_)),
        }
    }

    fn mnemonic(&self) -> String {
        self.text().split(' ').next().unwrap_or_default().to_owned()
    }

    fn with_source(&self, replaced: Register, source: Operand) -> Option<crate::Instruction> {
        use Operation::{Add, Compare, Move, Subtract};
        let (word, operation) = (self.word, self.operation());
        let (Move(first, second) | Add(first, second) | Subtract(first, second) | Compare(first, second)) =
            operation
        else {
            return None;
        };
        let Operand::Register(register, used @ 4..) = second else { return None };
        let low = if first == Operand::Memory { 0 } else { 16 };
        if register != replaced || word.group() == Group::Immediate || self.note != Note::None {
            return None;
        }
        let with_number = |number: u8| word.0 & !(31 << low) | u32::from(number) << low;
        let changed = match source {
            Operand::Register(register, bytes) if used <= bytes && register != SP => with_number(register.0),
            Operand::Constant(0) => with_number(31),
            // `movz`.
            Operand::Constant(value @ ..=0xffff) if low != 0 && matches!(operation, Move(..)) => {
                word.0 & 0x8000_001f | 0x5280_0000 | (value as u32) << 5
            }
            _ => return None,
        };
        Some(Self::plain(self.address, Word(changed)).into())
    }

    /// Only a linker's stub is certain to jump to what it has just loaded.
    #[inline]
    fn branch_slot(&self) -> Option<u64> {
        self.named().filter(|_| self.word.group() == Group::Branch)
    }
}
