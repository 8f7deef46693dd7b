//! Turns sampled evidence into counts.
//!
//! Pieces of paths, from branch records or traces, show edges directly and only need joining up. Plain
//! samples show where time went, and the counts are those that explain them best. Either way the result is
//! kept only if it is likely to beat the layout that the compiler chose.

pub(crate) mod edge_matching;
mod evidence;
mod expected;
mod fit;
mod map_back;
mod paths;
mod raw_counts;
mod sample_quality;

use std::hash::Hash;

use afterlink_analysis::{Function, Program};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::evidence::{Evidence, Located};
pub use self::map_back::is_output;
pub(crate) use self::map_back::map_back;
pub use self::raw_counts::RawCounts;
use self::sample_quality::SampleQuality;
use crate::{FunctionProfile, Profile, estimate};

/// Address-level evidence, in the link-time addresses of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Events {
    /// Transfers from one instruction to another, usually taken branches. `None` is outside the file.
    pub branches: FxHashMap<(Option<u64>, Option<u64>), u64>,
    /// Straight-line runs, from the first instruction to the last. Each step between the two counts.
    pub ranges: FxHashMap<(u64, u64), u64>,
    /// Plain program counters.
    pub samples: FxHashMap<u64, u64>,
}

impl Events {
    /// Whether there is no evidence at all.
    pub fn is_empty(&self) -> bool {
        self.branches.is_empty() && self.ranges.is_empty() && self.samples.is_empty()
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: Self) {
        fn add<K: Eq + Hash>(sums: &mut FxHashMap<K, u64>, counts: FxHashMap<K, u64>) {
            for (key, count) in counts {
                let sum = sums.entry(key).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        add(&mut self.branches, other.branches);
        add(&mut self.ranges, other.ranges);
        add(&mut self.samples, other.samples);
    }

    /// Estimates how often each edge of `program` ran. Only the ratios of the counts mean anything.
    ///
    /// The profile is empty if the evidence is too weak to improve on the compiler's layout.
    pub fn into_profile(self, program: &Program) -> Profile {
        let source = self.best_source();
        let located = evidence::locate(self, program);
        let by_function = located.par_chunk_by(|left, right| left.function == right.function);
        let inferred = by_function.filter_map(|events| infer(program, events, source));
        let (mut functions, qualities): (Vec<_>, Vec<_>) = inferred.unzip();
        if !qualities.into_iter().sum::<SampleQuality>().pays(source) {
            functions.clear();
        }
        Profile { is_estimate: true, functions, ..Profile::empty(program.binary) }
    }

    /// Paths come with a sample each, and say far more, unless nearly all of them are missing.
    fn best_source(&self) -> Source {
        let paths: f64 = self.branches.values().chain(self.ranges.values()).map(|&count| count as f64).sum();
        let samples: f64 = self.samples.values().map(|&count| count as f64).sum();
        if paths > samples { Source::Paths } else { Source::Samples }
    }
}

/// The kind of evidence that counts are made from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Paths,
    Samples,
}

/// The profile of the function that `events` lie in.
fn infer(program: &Program, events: &[Located], source: Source) -> Option<(FunctionProfile, SampleQuality)> {
    let function = Function::recover(program, &program.functions[events.first()?.function]).ok()?;
    let cfg = function.cfg();
    let evidence = Evidence::gather(&function, &cfg, events);
    let prior = estimate::branch_probabilities(&function, &cfg);
    let (flow, observations) = match source {
        Source::Paths => (paths::join(&function, &cfg, &prior, &evidence)?, &evidence.edges),
        Source::Samples => (fit::explain(&function, &cfg, &prior, &evidence.samples)?, &evidence.samples),
    };
    let quality = SampleQuality::of(&function, &cfg, &flow, observations);

    let mut profile = FunctionProfile::shape_of(&function, &cfg);
    let exits = cfg.blocks().filter(|&block| cfg.successors(block).is_empty());
    let counts = flow.edges.iter().chain(&flow.entries).chain(exits.map(|it| &flow.blocks[it as usize]));
    profile.edges.iter_mut().zip(counts).for_each(|(edge, &count)| edge.count = count);
    if source == Source::Paths {
        profile.indirect = evidence.indirect;
    }
    Some((profile, quality))
}
