//! From YAML to a profile of a binary.

use afterlink_analysis::Program;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Function, Yaml, plain_name, tallies};
use crate::formats::fdata::COUNTED_IMBALANCE;
use crate::formats::symbols;
use crate::stale::sketch::{Call, Carried, Exit, Node, Sketch};
use crate::{Fitted, Profile};

/// A block's hash ends in its offset, or in the remainder of that by this.
const OFFSETS: u64 = 1 << 16;

impl Yaml {
    pub(crate) fn fit(&self, program: &Program) -> Fitted {
        let names: Vec<_> =
            self.functions.keys().map(|name| symbols::escape(plain_name(name).as_bytes())).collect();
        let found = symbols::resolve(program.binary, &Vec::from_iter(names.iter().map(Vec::as_slice)));
        let addresses: FxHashMap<&str, u64> = self
            .functions
            .keys()
            .zip(&found)
            .filter_map(|(name, address)| Some((&**name, (*address)?)))
            .collect();
        let is_depth_first = self.header.as_ref().is_some_and(|header| header.is_depth_first);
        let sketches = self.functions.par_iter().filter_map(|(name, function)| {
            let nodes = nodes(function, &addresses, is_depth_first);
            Some(Sketch {
                start: *addresses.get(&**name)?,
                entries: function.calls,
                nodes,
                has_padding: true,
            })
        });
        let mut carried = Carried::new(sketches.collect(), program);
        for (name, _, count) in
            self.functions.iter().filter(|it| !addresses.contains_key(&**it.0)).flat_map(tallies)
        {
            if !symbols::is_made_up(name.as_bytes()) {
                carried.matched.add(count, false);
            }
        }

        let matched = carried.matched.ratio();
        if self.holds_samples() {
            return Fitted { profile: carried.events.into_profile(program), matched };
        }
        let is_estimate = carried.corrected.ratio() > COUNTED_IMBALANCE;
        let mut profile = Profile { is_estimate, ..Profile::empty(program.binary) };
        carried.add_to(&mut profile, program);
        Fitted { profile, matched }
    }
}

/// The blocks that ran, the entry among them.
fn nodes(function: &Function, addresses: &FxHashMap<&str, u64>, is_depth_first: bool) -> Vec<Node> {
    if function.blocks.is_empty() {
        return Vec::new();
    }
    let mut numbers: Vec<u64> = function.blocks.keys().copied().chain([0]).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let has_offsets = function.blocks.values().any(|block| block.hash != 0);
    let (mut nodes, mut last_offset) = (Vec::<Node>::new(), 0);
    for (index, &number) in numbers.iter().enumerate() {
        let position = usize::try_from(number).ok().filter(|_| !is_depth_first || number == 0);
        let Some(block) = function.blocks.get(&number) else {
            nodes.push(Node { offset: Some(0), position, ..Node::default() });
            continue;
        };
        let mut offset = block.hash % OFFSETS;
        if !is_depth_first {
            offset = last_offset + offset.wrapping_sub(last_offset) % OFFSETS;
            if let Some(previous) =
                nodes.last_mut().filter(|_| has_offsets && numbers[index - 1] + 1 == number)
            {
                previous.size = Some(offset - last_offset);
            }
            last_offset = offset;
        }
        let calls = block.calls.iter().map(|(call, counts)| Call {
            offset: call.offset,
            callee: call
                .callee
                .as_deref()
                .and_then(|name| addresses.get(name))
                .copied()
                .filter(|_| call.entry == 0),
            count: counts.count,
        });
        let exits = block.successors.iter().enumerate().filter_map(|(side, &(to, counts))| {
            let falls = match block.successors.len() {
                1 => position.map(|_| to == number + 1),
                2 => Some(side == 1),
                _ => Some(false),
            };
            (counts.count > 0).then_some(Exit {
                to: numbers.binary_search(&to).ok()?,
                count: counts.count,
                falls,
            })
        });
        nodes.push(Node {
            offset: has_offsets.then_some(offset),
            position,
            instructions: Some(block.instructions),
            fanout: Some(block.successors.len()).filter(|&count| count > 0),
            calls: calls.collect(),
            exits: exits.collect(),
            samples: block.samples,
            ..Node::default()
        });
    }
    nodes
}
