//! Finds and reads the field by which an instruction counts from its own address.

use super::{Field, Word};

impl Field {
    /// The field by which `word` counts from its own address.
    #[inline]
    pub(super) fn of(word: Word) -> Option<Self> {
        Some(match word.bits(30, 24) {
            0x14..=0x17 => Self::Far,
            0x34 | 0x35 => Self::Near,
            0x36 | 0x37 => Self::Test,
            0x54 if !word.bit(31) => Self::Near,
            _ if word.is_adrp() => Self::Page,
            _ if word.is_adr() => Self::Byte,
            _ if word.is_literal_load() => Self::Near,
            _ => return None,
        })
    }

    #[inline]
    pub(super) fn read(self, word: Word) -> i64 {
        let (size, scale) = self.size_and_scale();
        let value = match self {
            Self::Far => word.signed(size - 1, 0),
            Self::Near | Self::Test => word.signed(size + 4, 5),
            Self::Byte | Self::Page => word.signed(23, 5) << 2 | i64::from(word.bits(30, 29)),
            Self::InPage(_) => word.bits(21, 10).into(),
        };
        value << scale
    }
}
