//! Loads and stores.

use super::SP;
use super::word::{Group, Word};
use crate::{Effect, Mask, Register};

/// What a load or store does, but for a literal load.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub base: Register,
    pub index: Option<Register>,
    pub offset: i64,
    /// Zero if it varies, or nothing is moved.
    pub size: u16,
    pub updates_base: bool,
    /// The general registers that it stores or compares, and those that it sets.
    pub sources: Mask,
    pub results: Mask,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Moves this many bytes of one general register, or of each of two.
    Integer(u8),
    Prefetch,
    /// Not known in detail, so the registers in `results` may keep their values.
    Unusual,
    Other,
}

impl Access {
    pub fn of(word: Word) -> Option<Self> {
        if word.group() != Group::Memory || word.is_literal_load() {
            return None;
        }
        let plain = Self {
            base: word.or_sp(5),
            index: None,
            offset: 0,
            size: 0,
            updates_base: false,
            sources: 0,
            results: 0,
            kind: Kind::Other,
        };
        Some(match (word.bits(29, 28), word.bit(26)) {
            (0b11, _) => plain.single(word),
            (0b10, _) => plain.pair(word),
            // Structures of vectors. A register may give the step.
            (0b00, true) if word.bit(23) => Self { updates_base: true, sources: word.set(16), ..plain },
            (0b00, true) => plain,
            (0b00, false) if !word.bit(24) => plain.ordered(word),
            _ => plain.unusual(word),
        })
    }

    fn single(mut self, word: Word) -> Self {
        let (size, opcode) = (word.bits(31, 30), word.bits(23, 22));
        let scale = if word.bit(26) && opcode >= 2 { 4 } else { size };
        self.size = 1 << scale;
        match (word.bit(24), word.bit(21), word.bits(11, 10)) {
            (true, ..) => self.offset = i64::from(word.bits(21, 10)) << scale,
            (false, false, mode) => {
                self.updates_base = mode & 1 != 0;
                self.offset = if mode == 0b01 { 0 } else { word.signed(20, 12) };
            }
            (false, true, 0b10) => self.index = word.or_zero(16),
            // Atomic operations. `ld64b` and its like move eight registers.
            (false, true, 0b00) if !word.bit(15) || [0b000, 0b100].contains(&word.bits(14, 12)) => {
                let operand = if word.bits(15, 12) == 0b1100 { 0 } else { word.set(16) };
                return Self { sources: operand, results: word.set(0), ..self };
            }
            (false, true, 0b00) => {
                let all = (0xff << word.bits(4, 0) | word.set(16) | word.set(16) << 1) & (SP.mask() - 1);
                return Self { sources: all, results: all, kind: Kind::Unusual, ..self };
            }
            _ => return self.unusual(word),
        }
        match (word.bit(26), opcode) {
            (true, _) => self,
            (_, 0b00) => Self { sources: word.set(0), kind: Kind::Integer(1 << size), ..self },
            (_, 0b01) => Self { results: word.set(0), kind: Kind::Integer(1 << size), ..self },
            _ if size == 3 => Self { kind: Kind::Prefetch, ..self },
            _ => Self { results: word.set(0), ..self },
        }
    }

    fn pair(mut self, word: Word) -> Self {
        let (opcode, mode, both) = (word.bits(31, 30), word.bits(24, 23), word.set(0) | word.set(10));
        let is_tagged = (opcode, word.bit(26), word.bit(22)) == (0b01, false, false);
        let scale = if word.bit(26) { 2 + opcode } else { 2 + opcode / 2 };
        self.size = 2 << scale;
        self.updates_base = mode & 1 != 0;
        self.offset = if mode == 0b01 { 0 } else { word.signed(21, 15) << if is_tagged { 4 } else { scale } };
        let kind = if opcode & 1 == 0 { Kind::Integer(1 << scale) } else { Kind::Other };
        match (word.bit(26), word.bit(22)) {
            (true, _) => self,
            (false, true) => Self { results: both, kind, ..self },
            (false, false) => Self { sources: both, kind, ..self },
        }
    }

    /// Exclusive and ordered accesses, and compare and swap.
    fn ordered(mut self, word: Word) -> Self {
        self.size = 1 << word.bits(31, 30);
        let (status, mut values) = (word.set(16), word.set(0));
        match (word.bit(23), word.bit(21)) {
            (true, true) => return Self { sources: status | values, results: status, ..self },
            (false, true) if !word.bit(31) => return self.unusual(word),
            (false, true) => values |= word.set(10),
            _ => {}
        }
        match (word.bit(22), word.bit(23)) {
            (true, _) => Self { results: values, ..self },
            (false, true) => Self { sources: values, ..self },
            (false, false) => Self { sources: values, results: status, ..self },
        }
    }

    /// Any register that a field could name may be read or written, and so may the second of a pair.
    fn unusual(self, word: Word) -> Self {
        let first = word.set(0) | word.set(16);
        let named = (first | first << 1) & !SP.mask();
        Self { sources: named, results: named, updates_base: true, kind: Kind::Unusual, ..self }
    }

    pub fn effect(self) -> Effect {
        let address = self.base.mask() | self.index.map_or(0, Register::mask);
        let writes = self.results | if self.updates_base { self.base.mask() } else { 0 };
        let always_writes = if self.kind == Kind::Unusual { 0 } else { writes };
        Effect { reads: address | self.sources, writes, always_writes }
    }
}
