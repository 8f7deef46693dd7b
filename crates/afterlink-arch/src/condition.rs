//! What a conditional jump tests.

use crate::Register;

/// A condition on the flags, named for what it means after a comparison, or a test of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Condition {
    Overflow,
    NoOverflow,
    Below,
    AboveOrEqual,
    Equal,
    NotEqual,
    BelowOrEqual,
    Above,
    Negative,
    NotNegative,
    ParityEven,
    ParityOdd,
    Less,
    GreaterOrEqual,
    LessOrEqual,
    Greater,
    /// These bits of the register are all zero. The flags play no part.
    Clear(Register, Bits),
    /// Not all of them are.
    Set(Register, Bits),
}

/// The bits of a register that a branch tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    /// This many low bytes.
    Low(u8),
    /// The bit with this number.
    One(u8),
}

impl Bits {
    /// The word in which just they are set.
    pub fn mask(self) -> u64 {
        match self {
            Self::Low(bytes) => u64::MAX >> (64 - 8 * bytes),
            Self::One(number) => 1 << number,
        }
    }
}

impl Condition {
    /// Those on the flags, by their numbers. Each even one is followed by its negation.
    pub(crate) const ALL: [Self; 16] = {
        use Condition::*;
        [
            Overflow,
            NoOverflow,
            Below,
            AboveOrEqual,
            Equal,
            NotEqual,
            BelowOrEqual,
            Above,
            Negative,
            NotNegative,
            ParityEven,
            ParityOdd,
            Less,
            GreaterOrEqual,
            LessOrEqual,
            Greater,
        ]
    };

    /// The number that profiles store for it in their fingerprints. Bit 0 negates it.
    pub fn number(self) -> u8 {
        let on_flags = match self {
            Self::Clear(..) => Self::Equal,
            Self::Set(..) => Self::NotEqual,
            other => other,
        };
        Self::ALL.iter().position(|&it| it == on_flags).unwrap_or_default() as u8
    }

    /// The condition that holds exactly when this one does not.
    pub fn negated(self) -> Self {
        match self {
            Self::Clear(register, bits) => Self::Set(register, bits),
            Self::Set(register, bits) => Self::Clear(register, bits),
            _ => Self::ALL[usize::from(self.number() ^ 1)],
        }
    }

    /// The register that it reads in place of the flags.
    pub fn register(self) -> Option<Register> {
        if let Self::Clear(register, _) | Self::Set(register, _) = self { Some(register) } else { None }
    }

    /// Whether it holds after comparing `left` with `right`, of which the low `bytes` bytes count. A test of a
    /// register takes `left` for its value.
    pub fn holds(self, left: u64, right: u64, bytes: u8) -> bool {
        // With the operands at the top of a word, its carry and its sign are theirs.
        let unused = 64 - 8 * u32::from(bytes);
        let (left, right) = (left << unused, right << unused);
        let (difference, overflow) = (left as i64).overflowing_sub(right as i64);
        match self {
            Self::Clear(_, bits) => left >> unused & bits.mask() == 0,
            Self::Overflow => overflow,
            Self::Below => left < right,
            Self::Equal => left == right,
            Self::BelowOrEqual => left <= right,
            Self::Negative => difference < 0,
            Self::ParityEven => ((difference >> unused) as u8).count_ones().is_multiple_of(2),
            Self::Less => (left as i64) < right as i64,
            Self::LessOrEqual => left as i64 <= right as i64,
            negation => !negation.negated().holds(left >> unused, right >> unused, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Condition::*;

    #[test]
    fn conditions_agree_with_arithmetic_on_all_bytes() {
        for (a, b) in (0..=u8::MAX).flat_map(|a| (0..=u8::MAX).map(move |b| (a, b))) {
            let expected = [
                (Above, a > b),
                (AboveOrEqual, a >= b),
                (NotEqual, a != b),
                (Greater, a as i8 > b as i8),
                (GreaterOrEqual, a as i8 >= b as i8),
                (NoOverflow, (a as i8).checked_sub(b as i8).is_some()),
                (NotNegative, a.wrapping_sub(b) < 0x80),
                (ParityOdd, a.wrapping_sub(b).count_ones() % 2 == 1),
            ];
            for (condition, holds) in expected {
                assert_eq!(
                    condition.holds(u64::from(a) | 0xab00, b.into(), 1),
                    holds,
                    "{condition:?} {a} {b}"
                );
                assert_ne!(condition.negated().holds(a.into(), b.into(), 1), holds);
            }
        }
    }
}
