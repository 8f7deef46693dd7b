//! Which cache lines and pages the executed code lies in.

use afterlink_rewrite::Pass;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Copies;
use crate::activity::{Activity, Run};

/// The bytes in a cache line.
pub const LINE: u64 = 64;
/// The bytes in what a report counts as one page. It is a unit of measure, whatever the machine maps.
pub const FOOTPRINT_PAGE: u64 = 4096;

/// An aligned piece of memory in which code ran.
#[derive(Clone, Copy)]
pub(crate) struct Granule {
    pub address: u64,
    /// How many bytes were executed in it.
    pub weight: f64,
    /// The rank of the function that did most of that.
    pub rank: u32,
}

/// The cache lines in which code ran, by rising address.
pub(crate) struct Footprint(Vec<Granule>);

impl Footprint {
    pub fn before(activity: &Activity) -> Self {
        Self::new(original_runs(activity, |_| true))
    }

    /// The copies, the functions that stay, and the jumps at old entries.
    pub fn after(activity: &Activity, copies: &Copies) -> Self {
        let copied = copies.all_remarks.iter().flat_map(|remarks| {
            let rank = activity.rank_at(remarks.address).unwrap_or_default();
            remarks.pieces.iter().map(move |piece| {
                (
                    Run { address: copies.map[piece.in_map].start.0, size: piece.size, count: piece.count },
                    rank,
                )
            })
        });
        let staying = original_runs(activity, |address| copies.of(address).is_none());
        Self::new(copied.chain(staying).chain(entry_jumps(activity, copies)))
    }

    fn new(runs: impl Iterator<Item = (Run, u32)>) -> Self {
        let mut parts = Vec::<Granule>::new();
        for (Run { address, size, count }, rank) in runs.filter(|(run, _)| run.count > 0) {
            let end = address + u64::from(size);
            for line in (address / LINE * LINE..end).step_by(LINE as usize) {
                let weight = (end.min(line + LINE) - address.max(line)) as f64 * count as f64;
                match parts.last_mut() {
                    Some(last) if (last.address, last.rank) == (line, rank) => last.weight += weight,
                    _ => parts.push(Granule { address: line, weight, rank }),
                }
            }
        }
        parts.par_sort_by_key(|part| (part.address, part.rank));
        Self(Self(parts).granules(LINE))
    }

    /// The granules of this `size`, a multiple of a line's, by rising address.
    pub fn granules(&self, size: u64) -> Vec<Granule> {
        let weight = |parts: &[Granule]| parts.iter().map(|part| part.weight).sum::<f64>();
        let merge = |parts: &[Granule]| {
            let by_function = parts.chunk_by(|a, b| a.rank == b.rank);
            let heaviest = by_function.max_by(|a, b| weight(a).total_cmp(&weight(b))).unwrap_or(parts);
            Granule { address: parts[0].address / size * size, weight: weight(parts), rank: heaviest[0].rank }
        };
        self.0.chunk_by(|a, b| a.address / size == b.address / size).map(merge).collect()
    }

    pub fn working_set(&self, size: u64) -> WorkingSet {
        let mut sums: Vec<f64> = self.granules(size).iter().map(|granule| granule.weight).collect();
        sums.sort_unstable_by(|a, b| b.total_cmp(a));
        (1..sums.len()).for_each(|index| sums[index] += sums[index - 1]);
        let total = sums.last().copied().unwrap_or(1.0);
        WorkingSet(sums.into_iter().map(|sum| sum / total).collect())
    }
}

/// The blocks of the functions whose addresses are `wanted`.
fn original_runs(activity: &Activity, wanted: impl Fn(u64) -> bool) -> impl Iterator<Item = (Run, u32)> {
    let functions = activity.functions.iter().zip(0..).filter(move |(function, _)| wanted(function.address));
    functions.flat_map(|(function, rank)| function.runs.iter().map(move |&run| (run, rank)))
}

/// A call through a pointer still passes its callee's old entry, unless it is promoted or the pointer changed.
fn entry_jumps(activity: &Activity, copies: &Copies) -> impl Iterator<Item = (Run, u32)> {
    let mut calls = FxHashMap::<u64, u64>::default();
    for &(callee, count) in activity.functions.iter().flat_map(|function| &function.indirect_calls) {
        calls.entry(callee).and_modify(|sum| *sum = sum.saturating_add(count)).or_insert(count);
    }
    for &(callee, count) in copies.all_remarks.iter().flat_map(|remarks| &remarks.promoted) {
        calls.entry(callee).and_modify(|sum| *sum = sum.saturating_sub(count));
    }
    calls.into_iter().filter_map(|(address, count)| {
        copies.of(address).filter(|remarks| remarks.changes[Pass::RedirectPointers] == 0)?;
        Some((
            Run { address, size: activity.program.abi.patch_size as u32, count },
            activity.rank_at(address)?,
        ))
    })
}

/// For each number of granules from 1 up, the share of executed bytes that the hottest so many hold.
pub(crate) struct WorkingSet(Vec<f64>);

impl WorkingSet {
    /// The fewest granules that hold `share` of the executed bytes.
    pub fn needed(&self, share: f64) -> u64 {
        (self.0.partition_point(|&held| held < share) + 1).min(self.0.len()) as u64
    }

    /// Numbers of granules with their shares, evenly spaced on a logarithmic axis.
    pub fn curve(&self) -> Vec<(usize, f64)> {
        let all = self.0.len();
        let next = |&granules: &usize| (granules < all).then(|| (granules + 1 + granules / 16).min(all));
        std::iter::successors((all > 0).then_some(1), next).map(|it| (it, self.0[it - 1])).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{FOOTPRINT_PAGE, Footprint, LINE, Run};

    #[test]
    fn a_run_weighs_on_each_line_by_its_bytes_there() {
        let runs = [(4090, 16, 100, 0), (4106, 2, 1, 1), (9000, 4, 2, 2), (20000, 64, 0, 3)];
        let footprint = Footprint::new(
            runs.into_iter().map(|(address, size, count, rank)| (Run { address, size, count }, rank)),
        );
        let lines: Vec<_> =
            footprint.granules(LINE).iter().map(|it| (it.address, it.weight, it.rank)).collect();
        assert_eq!(lines, [(4032, 600.0, 0), (FOOTPRINT_PAGE, 1002.0, 0), (8960, 8.0, 2)]);
        let pages = footprint.working_set(FOOTPRINT_PAGE);
        assert_eq!([0.5, 0.99, 1.0].map(|share| pages.needed(share)), [1, 2, 3]);
        assert_eq!(pages.curve().last(), Some(&(3, 1.0)));
    }
}
