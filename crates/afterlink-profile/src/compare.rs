//! Where a profile's weight lies, and how far two profiles agree on that.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::matching::fingerprint::mix;
use crate::{Error, Recording};

/// A function as a profile knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// Its address, unless the profile names only symbols.
    pub address: Option<u64>,
    /// Its symbol, still mangled.
    pub name: Option<String>,
}

/// What a profile holds, in brief.
#[derive(Clone, Debug)]
pub struct Overview {
    /// The name of its format.
    pub format: &'static str,
    /// The identity of its binary, if the format has one.
    pub binary: Option<u128>,
    /// What the weights count: `instructions`, `branches`, `samples` or `events`.
    pub unit: &'static str,
    /// How many edges, branches, ranges and sampled addresses have a count.
    pub records: u64,
    /// The sum of all weights.
    pub total: u64,
    /// The weight of each function, heaviest first. Pre-aggregated text knows no functions.
    pub functions: Vec<(Label, u64)>,
}

/// How two profiles differ.
#[derive(Clone, Debug)]
pub struct Difference {
    /// The sum over all records of the smaller of their two shares: 1 for profiles that differ only in
    /// scale, and 0 for those with nothing in common.
    pub overlap: f64,
    /// The functions that differ, most first.
    pub functions: Vec<Disagreement>,
}

/// What one function takes from an overlap.
#[derive(Clone, Debug)]
pub struct Disagreement {
    /// The function.
    pub label: Label,
    /// Its share of each profile.
    pub shares: [f64; 2],
    /// How much overlap it costs. That is above 0 even for equal shares, if they lie on other edges.
    pub distance: f64,
}

/// The weight of each record, under a hash of what it counts, by function.
type Weights = FxHashMap<Label, Vec<(u64, u64)>>;

impl Recording {
    /// Sums it up by function.
    pub fn overview(&self) -> Overview {
        let weights = self.weights();
        let records = weights.values().flatten().filter(|&&(_, weight)| weight > 0).count() as u64;
        let sum = |records: &[(u64, u64)]| records.iter().map(|it| it.1).fold(0, u64::saturating_add);
        let mut functions: Vec<_> =
            weights.into_iter().map(|(label, records)| (label, sum(&records))).collect();
        let total = functions.iter().map(|it| it.1).fold(0, u64::saturating_add);
        functions.retain(|(label, _)| *label != Label::default());
        functions.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        let binary = if let Self::Shaped(profile) = self { Some(profile.binary) } else { None };
        Overview { format: self.format(), binary, unit: self.unit(), records, total, functions }
    }

    /// Compares it with `other`, which must count the same thing in the same binary.
    pub fn difference(&self, other: &Self) -> Result<Difference, Error> {
        match (self, other) {
            (Self::Shaped(a), Self::Shaped(b)) if a.binary != b.binary => {
                return Err(Error::DifferentBinaries(a.binary, b.binary));
            }
            _ if self.format() != other.format() => {
                return Err(Error::DifferentFormats(self.format(), other.format()));
            }
            _ if self.unit() != other.unit() => {
                return Err(Error::DifferentFormats(self.unit(), other.unit()));
            }
            _ => {}
        }
        let mut totals = [0u128; 2];
        let mut joined = FxHashMap::<Label, (Option<String>, Vec<(u64, usize, u64)>)>::default();
        for (side, recording) in [self, other].into_iter().enumerate() {
            for (Label { address, name }, records) in recording.weights() {
                // One side may have been made from a stripped copy.
                let key = Label { address, name: name.clone().filter(|_| address.is_none()) };
                let (known_name, both) = joined.entry(key).or_default();
                *known_name = known_name.take().or(name);
                totals[side] += records.iter().map(|it| u128::from(it.1)).sum::<u128>();
                both.extend(records.into_iter().map(|(record, weight)| (record, side, weight)));
            }
        }
        let mut joined: Vec<_> = joined.into_iter().collect();
        joined.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let (mut overlap, mut functions) = (0.0, Vec::new());
        for (label, (name, mut both)) in joined {
            both.sort_unstable();
            let mut function =
                Disagreement { label: Label { name, ..label }, shares: [0.0; 2], distance: 0.0 };
            for record in both.chunk_by(|a, b| a.0 == b.0) {
                let [first, second] = [0, 1].map(|side| {
                    let weight: u128 =
                        record.iter().filter(|it| it.1 == side).map(|it| u128::from(it.2)).sum();
                    weight as f64 / totals[side].max(1) as f64
                });
                overlap += first.min(second);
                function.shares = [function.shares[0] + first, function.shares[1] + second];
                function.distance += (first - second).abs() / 2.0;
            }
            functions.push(function);
        }
        let is_same = totals[0] > 0 && functions.iter().all(|function| function.distance < f64::EPSILON);
        functions.retain(|function| function.distance >= f64::EPSILON && function.label != Label::default());
        functions.sort_by(|a, b| b.distance.total_cmp(&a.distance));
        Ok(Difference { overlap: if is_same { 1.0 } else { overlap.min(1.0) }, functions })
    }

    fn unit(&self) -> &'static str {
        match self {
            Self::Shaped(_) => "instructions",
            Self::Fdata(fdata) if fdata.holds_samples() => "samples",
            Self::Yaml(yaml) if yaml.holds_samples() => "samples",
            Self::Fdata(_) | Self::Yaml(_) => "branches",
            Self::Aggregated(_) => "events",
        }
    }

    fn weights(&self) -> Weights {
        match self {
            // An edge weighs as much as the instructions of the block that it leads to.
            Self::Shaped(profile) => (profile.functions.iter())
                .map(|function| {
                    let block = |index: u32| &function.blocks[index as usize];
                    let edges = function.edges.iter().filter_map(|edge| {
                        let (from, to) = (edge.from.map_or(0, |from| block(from).end()), block(edge.to?));
                        Some((mix(mix(from) ^ to.address), edge.count.saturating_mul(to.instructions.into())))
                    });
                    (Label { address: Some(function.address), name: function.name.clone() }, edges.collect())
                })
                .collect(),
            Self::Fdata(fdata) => by_name(fdata.tallies().map(|(name, (from, target, to), count)| {
                (name, mix(mix(from ^ xxh3_64(target)) ^ to), count)
            })),
            Self::Yaml(yaml) => by_name(yaml.tallies().map(|(name, (from, to), count)| {
                (name.as_bytes(), mix(mix(from) ^ to.unwrap_or(u64::MAX)), count)
            })),
            Self::Aggregated(aggregated) => {
                let records = aggregated.tallies().map(|(record, count)| (record.fingerprint(), count));
                Weights::from_iter([(Label::default(), records.collect())])
            }
        }
    }
}

/// Sorts records, each a name, a hash and a weight, by name.
fn by_name<'a>(records: impl Iterator<Item = (&'a [u8], u64, u64)>) -> Weights {
    let mut by_name = FxHashMap::<&[u8], Vec<_>>::default();
    for (name, record, weight) in records {
        by_name.entry(name).or_default().push((record, weight));
    }
    let label = |name| Label { address: None, name: Some(String::from_utf8_lossy(name).into_owned()) };
    by_name.into_iter().map(|(name, records)| (label(name), records)).collect()
}
