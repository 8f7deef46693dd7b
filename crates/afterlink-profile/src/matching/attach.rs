//! Ties the counts of a profile to the graphs of recovered functions.

use std::collections::BTreeSet;

use afterlink_analysis::function::BlockId;
use afterlink_analysis::{Function, Program};
use afterlink_flow::infer::{self, Costs, Observed, Weight};
use afterlink_flow::{Cfg, Flow};
use rustc_hash::FxHashMap;

use crate::model::merge::sum_functions;
use crate::{EdgeCount, FunctionProfile, Profile};

/// The most functions that one record is divided into. Each part repeats all its blocks.
const MAX_PARTS: usize = 64;

/// What a profile says about a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counts {
    /// The counts as recorded. A block's count is known if all that lead into it are.
    pub measured: Observed,
    /// The nearest counts that add up.
    pub inferred: Flow,
    /// How often the function was called or jumped to, by the inferred counts.
    pub calls: u64,
}

impl Counts {
    /// The counts that `records` give `function`.
    pub fn new(function: &Function, cfg: &Cfg, records: &[&FunctionProfile]) -> Result<Self, infer::Error> {
        if records.is_empty() {
            return Ok(Self { measured: Observed::unknown(cfg), inferred: Flow::zero(cfg), calls: 0 });
        }
        let mut measured = measured(function, cfg, records);
        let inferred = conserved(cfg, &measured)?;
        sum_arrivals(cfg, &mut measured);
        let called = function.entries.iter().zip(&inferred.entries).filter(|(entry, _)| entry.is_called);
        let calls = called.map(|(_, &count)| count).fold(0, u64::saturating_add);
        Ok(Self { measured, inferred, calls })
    }
}

/// Gives a count to each block that has none, if all ways into it were measured.
fn sum_arrivals(cfg: &Cfg, measured: &mut Observed) {
    let mut sums = vec![Some(0u64); cfg.block_count()];
    let over_edges = cfg.edges().map(|edge| cfg.target(edge)).zip(&measured.edges);
    for (block, weight) in over_edges.chain(cfg.entries().iter().copied().zip(&measured.entries)) {
        let sum = &mut sums[block as usize];
        *sum = sum.zip(weight.count()).map(|(sum, count)| sum.saturating_add(count));
    }
    for (weight, sum) in measured.blocks.iter_mut().zip(sums) {
        *weight = weight.count().or(sum).map_or(Weight::Unknown, Weight::Known);
    }
}

/// The records of `profile` for each function of `program`, by its index.
pub fn by_function<'p>(profile: &'p Profile, program: &Program) -> Vec<Vec<&'p FunctionProfile>> {
    let mut records = vec![Vec::new(); program.functions.len()];
    for record in &profile.functions {
        program.function_at(record.address).into_iter().for_each(|index| records[index].push(record));
    }
    records
}

/// What `profiles` say about the edges and entries of `function`. Records are matched by address, so it
/// does not matter how they divide the code. One that fits no edge is ignored.
pub fn measured(function: &Function, cfg: &Cfg, profiles: &[&FunctionProfile]) -> Observed {
    let mut observed = Observed {
        blocks: vec![Weight::Unknown; cfg.block_count()],
        edges: vec![Weight::Unknown; cfg.edge_count()],
        entries: vec![Weight::Unknown; cfg.entries().len()],
    };
    let without_code: FxHashMap<u64, BlockId> = (0..)
        .zip(&function.blocks)
        .filter(|(_, block)| !block.is_code())
        .map(|(id, block)| (block.address, id))
        .collect();
    for profile in profiles {
        // The blocks where a recorded block begins and ends.
        let locate = |index: u32| {
            let shape = profile.blocks.get(index as usize)?;
            match function.blocks.get(index as usize) {
                Some(block) if (block.address, block.size) == (shape.address, shape.size) => {
                    Some((index, index))
                }
                _ if shape.size == 0 => without_code.get(&shape.address).map(|&block| (block, block)),
                _ => {
                    let last = shape.address.checked_add(u64::from(shape.size) - 1)?;
                    Some((function.block_containing(shape.address)?, function.block_containing(last)?))
                }
            }
        };
        for record in &profile.edges {
            let Some((to, _)) = record.to.and_then(locate) else { continue };
            let weight = match record.from {
                None => cfg.entries().binary_search(&to).ok().map(|entry| &mut observed.entries[entry]),
                Some(from) => locate(from)
                    .and_then(|(_, from)| find_edge(cfg, from, to))
                    .map(|edge| &mut observed.edges[edge]),
            };
            if let Some(weight) = weight {
                let earlier = if let Weight::Known(count) = *weight { count } else { 0 };
                *weight = Weight::Known(earlier.saturating_add(record.count));
            }
        }
    }
    observed
}

/// Only a junction has more than two successors, and they are sorted.
pub(crate) fn find_edge(cfg: &Cfg, from: BlockId, to: BlockId) -> Option<usize> {
    let successors = cfg.successors(from);
    let slot =
        if successors.len() > 2 { successors.binary_search(&to).ok() } else { cfg.successor_index(from, to) };
    slot.map(|slot| cfg.out_edges(from).start as usize + slot)
}

/// The conserved flow that is closest to `measured`.
pub fn conserved(cfg: &Cfg, measured: &Observed) -> Result<Flow, infer::Error> {
    infer::infer(cfg, measured, &Costs::COUNTERS)
}

/// The function of `program` that `counts` are of, with its graph and their nearest flow.
pub(crate) fn recovered<'a>(
    counts: &FunctionProfile,
    program: &'a Program<'a>,
) -> Option<(Function<'a>, Cfg, Flow)> {
    let function =
        Function::recover(program, &program.functions[program.function_at(counts.address)?]).ok()?;
    let cfg = function.cfg();
    let flow = conserved(&cfg, &measured(&function, &cfg, &[counts])).ok()?;
    Some((function, cfg, flow))
}

/// Divides the records that span several functions of `program`. Without symbols, a function that one other
/// only jumps to looks like a part of that one.
pub(crate) fn regroup(mut records: Vec<FunctionProfile>, program: &Program) -> Vec<FunctionProfile> {
    let owner = |address| program.function_at(address).map(|index| program.functions[index].address);
    let mut parts = Vec::new();
    for record in &mut records {
        let runs = record.blocks.chunk_by(|a, b| a.end() == b.address).filter(|run| run[0].is_code());
        let ends = runs.flat_map(|run| [run.first(), run.iter().rfind(|block| block.is_code())]).flatten();
        if ends.clone().all(|block| owner(block.address) == owner(record.address)) {
            continue;
        }
        let own = owner(record.address);
        let owners: Vec<_> =
            record.blocks.iter().map(|it| if it.is_code() { owner(it.address) } else { own }).collect();
        let ran = owners.iter().zip(record.block_counts()).filter(|&(_, count)| count > 0);
        for address in
            ran.filter_map(|(&owner, _)| owner).collect::<BTreeSet<_>>().into_iter().take(MAX_PARTS)
        {
            let inside = |end: Option<u32>| end.filter(|&block| owners[block as usize] == Some(address));
            let edges =
                record.edges.iter().map(|it| EdgeCount { from: inside(it.from), to: inside(it.to), ..*it });
            parts.push(FunctionProfile {
                address,
                name: program.binary.name_at(address),
                edges: edges.filter(|edge| edge.from.or(edge.to).is_some()).collect(),
                indirect: record
                    .indirect
                    .iter()
                    .filter(|it| owner(it.site) == Some(address))
                    .copied()
                    .collect(),
                ..record.clone()
            });
        }
        record.edges.clear();
    }
    records.retain(|record| !record.edges.is_empty());
    records.extend(parts);
    sum_functions(&mut records);
    records
}
