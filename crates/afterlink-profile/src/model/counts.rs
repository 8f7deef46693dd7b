//! Arithmetic on counts that does not depend on their order.

use std::ops::AddAssign;

/// The largest count that BOLT reads. Sums in its formats stop here.
pub(crate) const MAX_COUNT: u64 = i64::MAX as u64;

/// Adds `weight` times `count` to `sum`.
#[inline]
pub(crate) fn accumulate(sum: &mut u64, count: u64, weight: u64) {
    *sum = sum.saturating_add(count.saturating_mul(weight)).min(MAX_COUNT);
}

/// A part of a total. Whole numbers keep it independent of the order of addition.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    part: u128,
    total: u128,
}

impl Share {
    pub fn add(&mut self, count: u64, is_part: bool) {
        self.total += u128::from(count);
        self.part += u128::from(if is_part { count } else { 0 });
    }

    /// The ratio if `count` more were added, of which the given `share` is part.
    pub fn joined(self, count: u64, share: f64) -> f64 {
        (self.part as f64 + count as f64 * share) / (self.total + u128::from(count)).max(1) as f64
    }

    /// A share of nothing is 0.
    pub fn ratio(self) -> f64 {
        self.part as f64 / self.total.max(1) as f64
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.part += other.part;
        self.total += other.total;
    }
}
