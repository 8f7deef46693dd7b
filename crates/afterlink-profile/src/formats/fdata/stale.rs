//! Tells which functions have changed since `.fdata` was written, and what its records say about their old shape.

use afterlink_analysis::{Function, FunctionId, Program};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fdata, Name, Record};
use crate::model::counts::{Share, accumulate};
use crate::samples::Events;
use crate::samples::edge_matching::{EdgeMatch, Sources, Transfer};
use crate::stale::sketch::{Call, Exit, Node, Sketch, shifts};

/// Hardware garbles a few records. A function is stale if a larger share of them, or of their counts, does not fit.
const MAX_MISFITS: f64 = 0.02;
/// The longest step from an instruction to the next block that is a fall, with the padding between.
const LONGEST_FALL: u64 = 21;
/// The size of the longest conditional branch.
const LONGEST_BRANCH: u64 = 6;

impl Fdata {
    /// The names of all parts of the functions that the records do not fit. `addresses` has that of each name.
    pub(super) fn stale_names(
        &self,
        program: &Program,
        addresses: &[Option<u64>],
        sources: Sources,
    ) -> Vec<u32> {
        let mut names = FxHashMap::<FunctionId, Vec<u32>>::default();
        for (id, (name, address)) in (0..).zip(self.names.iter().zip(addresses)) {
            if let Some(index) =
                address.and_then(|it| program.function_at(it)).filter(|_| !name.records.is_empty())
            {
                names.entry(index).or_default().push(id);
            }
        }
        let is_stale = |(index, ids): &(FunctionId, Vec<u32>)| {
            let Ok(function) = Function::recover(program, &program.functions[*index]) else { return false };
            let (cfg, mut records, mut counts) = (function.cfg(), Share::default(), Share::default());
            for (record, count) in ids.iter().flat_map(|&id| self.names[id as usize].code_records()) {
                let [from, to] = [record.from, record.to].map(|end| end.address(addresses));
                let fits = if self.holds_samples() {
                    from.is_some_and(|at| function.instruction_at(at).is_some())
                } else {
                    EdgeMatch::of(&function, &cfg, &Transfer { from, to, count }, sources).is_some()
                };
                records.add(1, !fits);
                counts.add(count, !fits);
            }
            records.ratio().max(counts.ratio()) > MAX_MISFITS
        };
        let mut stale: Vec<u32> =
            names.into_par_iter().filter(is_stale).flat_map_iter(|(_, ids)| ids).collect();
        stale.sort_unstable();
        stale
    }

    /// Adds the samples of the `stale` names to `events`, at the places that they seem to have now.
    pub(super) fn realign(
        &self,
        stale: &[u32],
        program: &Program,
        addresses: &[Option<u64>],
        events: &mut Events,
    ) {
        let realigned = stale.par_iter().filter_map(|&id| {
            let extent = &program.functions[program.function_at(addresses[id as usize]?)?];
            let function = Function::recover(program, extent).ok()?;
            let starts: FxHashSet<u64> = function.instructions.iter().map(|it| it.address()).collect();
            let records = self.names[id as usize].code_records();
            let mut samples: Vec<_> =
                records.filter_map(|(it, count)| Some((it.from.address(addresses)?, count))).collect();
            samples.sort_unstable();
            let (places, counts): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
            Some(shifts::realign(&places, |address| starts.contains(&address)).into_iter().zip(counts))
        });
        for (address, count) in realigned.flatten_iter().collect::<Vec<_>>() {
            accumulate(events.samples.entry(address).or_default(), count, 1);
        }
    }

    pub(super) fn sketches(&self, stale: &[u32], addresses: &[Option<u64>]) -> Vec<Sketch> {
        let mut entries = vec![0; self.names.len()];
        for (record, count) in self.code_records().filter(|(record, _)| record.to.offset == 0) {
            accumulate(&mut entries[record.to.name as usize], count, 1);
        }
        let sketch = |&id: &u32| {
            let nodes = nodes(&self.names[id as usize], addresses);
            Some(Sketch {
                start: addresses[id as usize]?,
                entries: entries[id as usize],
                nodes,
                has_padding: false,
            })
        };
        stale.par_iter().filter_map(sketch).collect()
    }
}

/// The blocks that ran. One starts where a record leads, and ends at the next place that a record leaves for
/// another block.
fn nodes(name: &Name, addresses: &[Option<u64>]) -> Vec<Node> {
    let is_edge = |it: &Record| it.to.name == it.from.name && it.to.offset > 0;
    let mut records: Vec<_> = name.code_records().filter(|&(_, count)| count > 0).collect();
    records.sort_unstable_by_key(|(record, _)| (record.from.offset, record.to));
    let edges = || records.iter().filter(|(record, _)| is_edge(record));
    let mut starts: Vec<u64> = edges().map(|(record, _)| record.to.offset).chain([0]).collect();
    starts.sort_unstable();
    starts.dedup();

    let mut nodes: Vec<Node> =
        starts.iter().map(|&start| Node { offset: Some(start), ..Node::default() }).collect();
    for &(record, count) in &records {
        let from = record.from.offset;
        let index = starts.partition_point(|&start| start <= from) - 1;
        let (node, offset) = (&mut nodes[index], from - starts[index]);
        // Nothing tells where the block of a later record starts, unless that is the jump after a branch.
        let Some(past_end) =
            node.span.map_or(Some(0), |span| Some(offset - span).filter(|&it| it <= LONGEST_BRANCH))
        else {
            continue;
        };
        if is_edge(&record) {
            node.span.get_or_insert(offset);
            let to = starts.partition_point(|&start| start < record.to.offset);
            let falls = match record.to.offset.checked_sub(from) {
                _ if past_end > 0 => Some(true),
                Some(1..=2) => Some(true),
                Some(step @ 3..=LONGEST_FALL) if to == index + 1 => (step == LONGEST_BRANCH).then_some(true),
                _ => Some(false),
            };
            node.exits.push(Exit { to, count, falls });
        } else if record.to.offset == 0 {
            node.calls.push(Call { offset, callee: record.to.address(addresses), count });
        }
    }
    nodes
}
