//! BOLT's YAML: counts of blocks, edges and calls, by the names of functions and the numbers of their blocks.
//!
//! ```text
//! - name: 'step/1'
//!   fid: 7                       what calls name it by
//!   exec: 900
//!   nblocks: 3
//!   blocks:
//!     - bid: 0
//!       insns: 5
//!       hash: 0x91C47E2B33D00000     the last 16 bits are the block's offset
//!       calls: [ { off: 0x8, fid: 9, cnt: 900 } ]
//!       succ: [ { bid: 2, cnt: 860, mis: 4 }, { bid: 1, cnt: 40 } ]
//! ```
//!
//! The rest of each hash depends on LLVM's tables of instructions. It is kept, and not looked at.

mod describe;
mod fit;
mod read;
mod write;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::Error;
use crate::model::counts::accumulate;

pub(crate) const FIRST_LINE: &[u8] = b"---";

/// The sum of any number of YAML profiles of one build.
#[derive(Clone, Debug, Default)]
pub struct Yaml {
    /// `None` until a file has been added.
    header: Option<Header>,
    /// By name, as it is written.
    functions: BTreeMap<Arc<str>, Function>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Header {
    binary_name: String,
    build_id: String,
    events: String,
    hash_function: String,
    holds_samples: bool,
    /// Whether blocks are numbered in the order of a search, and not by address.
    is_depth_first: bool,
}

#[derive(Clone, Debug, Default)]
struct Function {
    hash: u64,
    calls: u64,
    /// The calls that came from other files.
    external_calls: u64,
    block_count: u64,
    /// Those that ran, by number.
    blocks: BTreeMap<u64, Block>,
}

#[derive(Clone, Debug, Default)]
struct Block {
    instructions: u64,
    hash: u64,
    entries: u64,
    samples: u64,
    calls: Vec<(Call, Counts)>,
    /// The numbers of the successors. A branch has the side that it jumps to first.
    successors: Vec<(u64, Counts)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Call {
    /// From the start of the block.
    offset: u64,
    /// `None` for one that has no profile.
    callee: Option<Arc<str>>,
    /// Which entry of the callee; 0 is the main one.
    entry: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    count: u64,
    mispredictions: u64,
}

impl Yaml {
    /// Adds the counts of `other`, which must be of the same build.
    pub fn merge(&mut self, other: Yaml) -> Result<(), Error> {
        self.add(other, 1)
    }

    /// Whether it counts samples, not branches.
    pub fn holds_samples(&self) -> bool {
        self.header.as_ref().is_some_and(|header| header.holds_samples)
    }

    /// The function in which each count lies, what tells it from others there, and the count.
    pub(crate) fn tallies(&self) -> impl Iterator<Item = (&str, (u64, Option<u64>), u64)> {
        self.functions.iter().flat_map(tallies)
    }

    fn add(&mut self, other: Yaml, weight: u64) -> Result<(), Error> {
        if let Some((ours, theirs)) = self.header.as_ref().zip(other.header.as_ref()) {
            if ours.holds_samples != theirs.holds_samples {
                return Err(Error::DifferentFormats("YAML with branches", "YAML with samples"));
            }
            if ours.is_depth_first != theirs.is_depth_first {
                return Err(Error::DifferentFormats("YAML with `dfs-order`", "YAML without"));
            }
        }
        self.header = self.header.take().into_iter().chain(other.header).min();
        other.functions.into_iter().try_for_each(|(name, function)| self.add_function(name, function, weight))
    }

    fn add_function(&mut self, name: Arc<str>, function: Function, weight: u64) -> Result<(), Error> {
        let Function { hash, block_count, .. } = function;
        let sum = match self.functions.entry(name) {
            Entry::Vacant(entry) => entry.insert(Function { hash, block_count, ..Function::default() }),
            Entry::Occupied(entry) if (entry.get().hash, entry.get().block_count) != (hash, block_count) => {
                return Err(Error::DifferentBuilds(entry.key().to_string()));
            }
            Entry::Occupied(entry) => entry.into_mut(),
        };
        accumulate(&mut sum.calls, function.calls, weight);
        accumulate(&mut sum.external_calls, function.external_calls, weight);
        for (number, block) in function.blocks {
            let Block { instructions, hash, .. } = block;
            let sum = sum.blocks.entry(number).or_insert(Block { instructions, hash, ..Block::default() });
            accumulate(&mut sum.entries, block.entries, weight);
            accumulate(&mut sum.samples, block.samples, weight);
            add_counts(&mut sum.calls, block.calls, weight);
            sum.calls.sort_by(|a, b| a.0.cmp(&b.0));
            add_counts(&mut sum.successors, block.successors, weight);
            if sum.successors.len() > 2 {
                sum.successors.sort_by_key(|&(number, _)| number);
            }
        }
        Ok(())
    }
}

fn tallies<'a>(
    (name, function): (&'a Arc<str>, &'a Function),
) -> impl Iterator<Item = (&'a str, (u64, Option<u64>), u64)> {
    function.blocks.iter().flat_map(move |(&number, block)| {
        let edges = block.successors.iter().map(move |&(to, counts)| ((number, Some(to)), counts.count));
        edges.chain([((number, None), block.samples)]).map(|(key, count)| (plain_name(name), key, count))
    })
}

/// Adds `weight` times `counts` to `sums`, and keeps the order of both.
fn add_counts<K: Eq + Hash>(sums: &mut Vec<(K, Counts)>, counts: Vec<(K, Counts)>, weight: u64) {
    let mut all: IndexMap<K, Counts, FxBuildHasher> = sums.drain(..).collect();
    for (key, counts) in counts {
        let sum = all.entry(key).or_default();
        accumulate(&mut sum.count, counts.count, weight);
        accumulate(&mut sum.mispredictions, counts.mispredictions, weight);
    }
    sums.extend(all);
}

/// A name without the `(*N)` that tells how many it has.
fn plain_name(name: &str) -> &str {
    match name.strip_suffix(')').and_then(|rest| rest.rsplit_once("(*")) {
        Some((plain, number)) if number.bytes().all(|it| it.is_ascii_digit()) => plain,
        _ => name,
    }
}
