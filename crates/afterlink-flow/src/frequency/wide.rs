//! Non-negative floating-point numbers with a huge exponent range.
//!
//! A few hundred nested loops take frequencies past `f64::MAX`, and the chance of leaving them below
//! `f64::MIN_POSITIVE`. Their product, the frequency of the code after the loops, must still be right.

use std::ops::{Add, AddAssign, Div, Mul};

const STEP: f64 = f64::from_bits((1023 + 512) << 52);
const UPPER: f64 = f64::from_bits((1023 + 256) << 52);
const LOWER: f64 = 1.0 / UPPER;

/// `fraction × STEP^scale`, with the fraction 0 or between `LOWER` and `UPPER`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wide {
    fraction: f64,
    scale: i32,
}

impl Wide {
    pub(super) const ZERO: Wide = Wide { fraction: 0.0, scale: 0 };
    pub(super) const ONE: Wide = Wide { fraction: 1.0, scale: 0 };

    /// NaN and negative values become 0, and infinity the largest `f64`.
    #[inline]
    pub(super) fn new(value: f64) -> Wide {
        if value > 0.0 { Self::normalized(value.min(f64::MAX), 0) } else { Self::ZERO }
    }

    #[inline]
    fn normalized(fraction: f64, scale: i32) -> Wide {
        if (LOWER..UPPER).contains(&fraction) {
            Wide { fraction, scale }
        } else {
            Self::rescaled(fraction, scale)
        }
    }

    fn rescaled(mut fraction: f64, mut scale: i32) -> Wide {
        if fraction == 0.0 {
            return Self::ZERO;
        }
        while fraction >= UPPER && fraction.is_finite() {
            (fraction, scale) = (fraction / STEP, scale + 1);
        }
        while fraction < LOWER {
            (fraction, scale) = (fraction * STEP, scale - 1);
        }
        Wide { fraction, scale }
    }

    #[inline]
    pub(super) fn is_zero(self) -> bool {
        self.fraction == 0.0
    }

    /// The nearest finite `f64`.
    #[inline]
    pub(super) fn to_f64(self) -> f64 {
        let factor = if self.scale > 0 { STEP } else { 1.0 / STEP };
        (0..self.scale.abs().min(3)).fold(self.fraction, |value, _| value * factor).min(f64::MAX)
    }

    fn add_across_scales(self, other: Wide) -> Wide {
        let (large, small) = if self.scale > other.scale { (self, other) } else { (other, self) };
        match large.scale - small.scale {
            _ if large.is_zero() => small,
            1 => Self::normalized(large.fraction + small.fraction / STEP, large.scale),
            _ => large,
        }
    }
}

impl Add for Wide {
    type Output = Wide;

    #[inline]
    fn add(self, other: Wide) -> Wide {
        if self.scale != other.scale {
            return self.add_across_scales(other);
        }
        Self::normalized(self.fraction + other.fraction, self.scale)
    }
}

impl AddAssign for Wide {
    #[inline]
    fn add_assign(&mut self, other: Wide) {
        *self = *self + other;
    }
}

impl Mul for Wide {
    type Output = Wide;

    #[inline]
    fn mul(self, other: Wide) -> Wide {
        Self::normalized(self.fraction * other.fraction, self.scale + other.scale)
    }
}

impl Div for Wide {
    type Output = Wide;

    #[inline]
    fn div(self, other: Wide) -> Wide {
        Self::normalized(self.fraction / other.fraction, self.scale - other.scale)
    }
}

impl std::iter::Sum for Wide {
    #[inline]
    fn sum<I: Iterator<Item = Wide>>(values: I) -> Wide {
        values.reduce(Add::add).unwrap_or(Self::ZERO)
    }
}
