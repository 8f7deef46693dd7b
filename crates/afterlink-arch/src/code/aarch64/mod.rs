//! The fields of AArch64 that hold a distance, or part of an address.

use std::ops::RangeInclusive;

/// What `adrp` counts in, whatever the size of the kernel's pages.
pub(crate) const PAGE: u64 = 4096;

/// Some bits of an AArch64 instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// That of `b` and `bl`, which reaches 128 MiB.
    Far,
    /// That of `b.cond`, `cbz` and literal loads, which reaches 1 MiB.
    Near,
    /// That of `tbz`, which reaches 32 KiB.
    Test,
    /// That of `adr`, which reaches 1 MiB.
    Byte,
    /// That of `adrp`, which reaches 4 GiB.
    Page,
    /// The place within a page, without this many low bits.
    InPage(u8),
}

impl Field {
    /// How many bits it has, and how many low bits of a distance it leaves out.
    #[inline]
    pub(crate) fn size_and_scale(self) -> (u32, u32) {
        match self {
            Self::Far => (26, 2),
            Self::Near => (19, 2),
            Self::Test => (14, 2),
            Self::Byte => (21, 0),
            Self::Page => (21, PAGE.ilog2()),
            Self::InPage(scale) => (12, scale.into()),
        }
    }

    /// A word with the low bits of `value` in this field.
    fn place(self, value: u32) -> u32 {
        let value = value & ((1 << self.size_and_scale().0) - 1);
        match self {
            Self::Far => value,
            Self::Near | Self::Test => value << 5,
            Self::Byte | Self::Page => (value & 3) << 29 | value >> 2 << 5,
            Self::InPage(_) => value << 10,
        }
    }

    pub(crate) fn mask(self) -> u32 {
        self.place(u32::MAX)
    }

    pub(crate) fn distance(self, from: u64, to: u64) -> i64 {
        (match self {
            Self::Page => (to - to % PAGE).wrapping_sub(from - from % PAGE),
            Self::InPage(_) => to % PAGE,
            _ => to.wrapping_sub(from),
        }) as i64
    }

    pub(crate) fn reach(self) -> RangeInclusive<i64> {
        let (size, scale) = self.size_and_scale();
        let half = 1 << (size + scale - 1);
        if let Self::InPage(_) = self { i64::MIN..=i64::MAX } else { -half..=half - 1 }
    }

    /// Completes the instruction at the start of `bytes`, unless `distance` has bits that the field leaves out.
    pub(crate) fn write(self, distance: i64, bytes: &mut [u8]) -> Option<()> {
        let (scale, word) = (self.size_and_scale().1, bytes.first_chunk_mut()?);
        let completed = u32::from_le_bytes(*word) & !self.mask() | self.place((distance >> scale) as u32);
        (distance.trailing_zeros() >= scale).then(|| *word = completed.to_le_bytes())
    }
}
