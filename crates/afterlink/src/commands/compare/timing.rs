//! The speed-up, and an interval for it that may be looked at after every pair.
//!
//! A pair's ratio lies above the true median with probability 1/2. For identical files that is so whatever
//! the noise, because a coin decides which of the pair's two times is the numerator. Suppose a value is
//! the median, and `k` of `n` ratios lie on one side of it. A gambler who had bet on a biased coin, with
//! the stake spread evenly over all biases, would have multiplied it by
//!
//! ```text
//! 2^n / ((n + 1) * binomial(n, k))
//! ```
//!
//! The game is fair, so the chance that this *ever* reaches 20 is at most 1/20 (Ville's inequality). The
//! interval holds the values for which it is below 20. Only ranks count, so outliers carry no weight.

use std::f64::consts::LN_2;
use std::time::Duration;

/// How sure it is that every interval of one comparison holds the true speed-up.
pub const CONFIDENCE: f64 = 0.95;
/// With fewer pairs than this, even one side winning them all could be luck.
pub const FEWEST_PAIRS: usize = 8;

/// The original's time divided by the optimized side's: above 1 is faster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Speedup {
    /// The median over the pairs.
    pub median: f64,
    /// The lower end of its interval.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

impl Speedup {
    /// How far the interval reaches from its middle, as a share.
    pub fn precision(&self) -> f64 {
        (self.high / self.low).sqrt() - 1.0
    }
}

/// One kind of time, on both sides.
pub type Timing = Measured<Duration>;

/// One quantity, on both sides.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measured<T> {
    /// The median for the original.
    pub original: T,
    /// What the median ratio of the pairs makes of that. The optimized side's own median could lie the other way, if the
    /// machine's speed has changed meanwhile.
    pub optimized: T,
    /// `None` with fewer than [`FEWEST_PAIRS`].
    pub speedup: Option<Speedup>,
}

/// One quantity in the pairs so far. Less of it is better.
#[derive(Default)]
pub(super) struct Series {
    original: Sorted,
    /// As logarithms, so that swapping the sides gives exactly the inverse.
    ratios: Sorted,
}

impl Series {
    pub fn add(&mut self, original: f64, optimized: f64) {
        self.original.insert(original);
        self.ratios.insert((original / optimized).ln());
    }

    pub fn add_times(&mut self, original: Duration, optimized: Duration) {
        // CPU time comes in whole microseconds, and may be none.
        let [original, optimized] = [original, optimized].map(|time| time.as_secs_f64().max(1e-6));
        self.add(original, optimized);
    }

    /// The quantity in the `unit` that the caller knows it by. `None` if there is no pair.
    pub fn measured<T>(&self, unit: impl Fn(f64) -> T) -> Option<Measured<T>> {
        let ratios = Some(&self.ratios.0).filter(|ratios| !ratios.is_empty())?;
        let (original, median) = (self.original.median(), self.ratios.median().exp());
        let speedup = outliers_allowed(ratios.len()).map(|outside| Speedup {
            median,
            low: ratios[outside].exp(),
            high: ratios[ratios.len() - 1 - outside].exp(),
        });
        Some(Measured { original: unit(original), optimized: unit(original / median), speedup })
    }

    pub fn timing(&self) -> Option<Timing> {
        self.measured(Duration::from_secs_f64)
    }
}

/// How many of `n` ratios may lie beyond each end of the interval. `None` if there is no interval yet.
fn outliers_allowed(n: usize) -> Option<usize> {
    let enough = -(1.0 - CONFIDENCE).ln();
    let mut winnings = n as f64 * LN_2 - (n as f64 + 1.0).ln();
    let mut refuted = 0;
    while winnings >= enough {
        winnings -= ((n - refuted) as f64 / (refuted + 1) as f64).ln();
        refuted += 1;
    }
    refuted.checked_sub(1)
}

#[derive(Default)]
struct Sorted(Vec<f64>);

impl Sorted {
    fn insert(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other < value), value);
    }

    fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_takes_the_fewest_pairs() {
        assert_eq!([0, FEWEST_PAIRS - 1, FEWEST_PAIRS].map(outliers_allowed), [None, None, Some(0)]);
    }

    /// The optimized side loses 8 pairs of 9, and yet its own median is the shorter.
    #[test]
    fn the_times_never_contradict_the_speedup() {
        let mut series = Series::default();
        for (original, optimized) in [[(1.0, 1.1); 4].as_slice(), &[(3.0, 1.2)], &[(3.0, 3.1); 4]].concat() {
            series.add(original, optimized);
        }
        let Measured { original, optimized, speedup } = series.measured(|seconds| seconds).unwrap();
        assert!(speedup.unwrap().median < 1.0 && original < optimized);
    }

    /// Follows all sequences of coin tosses at once, and drops each when its interval first misses.
    #[test]
    fn the_exact_chance_of_ever_missing_is_within_the_bound() {
        let mut chance_by_heads = vec![1.0];
        for n in 1..=3000 {
            let before = |heads: usize| chance_by_heads.get(heads).copied().unwrap_or(0.0);
            let refuted = outliers_allowed(n).map_or(0, |outside| outside + 1);
            let holds = |heads: usize| heads.min(n - heads) >= refuted;
            let after = |heads: usize| f64::midpoint(before(heads), before(heads.wrapping_sub(1)));
            chance_by_heads = (0..=n).map(|heads| if holds(heads) { after(heads) } else { 0.0 }).collect();
        }
        let never_missed: f64 = chance_by_heads.iter().sum();
        assert!((CONFIDENCE..0.97).contains(&never_missed), "{never_missed}");
    }
}
