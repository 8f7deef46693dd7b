//! Ties a profile to recovered functions, in both directions.

use std::hash::Hasher;

use afterlink_binary::Function;
use afterlink_binary::function::{Block, BlockId};
use afterlink_binary::x86::{self, Control};
use afterlink_flow::infer::{self, Costs, Observed, Weight};
use afterlink_flow::{Cfg, Flow};
use rustc_hash::{FxHashMap, FxHasher};

use crate::{BlockShape, EdgeCount, FunctionProfile};

impl FunctionProfile {
    /// The shape of `function`, with no counts. Its edges are those of `cfg` in order, then one for each
    /// entry, then one for each block without successors.
    pub fn shape_of(function: &Function, cfg: &Cfg) -> Self {
        let edge = |from, to| EdgeCount { from, to, count: 0 };
        let inner = cfg.edges().map(|id| edge(Some(cfg.source(id)), Some(cfg.target(id))));
        let entries = cfg.entries().iter().map(|&block| edge(None, Some(block)));
        let exits = cfg
            .blocks()
            .filter(|&block| cfg.successors(block).is_empty())
            .map(|block| edge(Some(block), None));
        let blocks = function.blocks.iter().map(|block| BlockShape {
            address: block.address,
            size: block.size,
            instructions: block.instructions.len() as u32,
            hash: content_hash(function, block),
        });
        Self {
            address: function.address(),
            name: function.program.binary.name_at(function.address()),
            blocks: blocks.collect(),
            edges: inner.chain(entries).chain(exits).collect(),
            indirect: Vec::new(),
        }
    }

    /// How many instructions ran in this function.
    pub fn executed_instructions(&self) -> u64 {
        let size = |block: u32| self.blocks.get(block as usize).map_or(0, |block| block.instructions.into());
        let arrivals = self.edges.iter().filter_map(|edge| Some(edge.count.saturating_mul(size(edge.to?))));
        arrivals.fold(0, u64::saturating_add)
    }
}

/// A hash of the block's mnemonics, which survives a rebuild that moves it or renames its registers.
fn content_hash(function: &Function, block: &Block) -> u32 {
    let mut hasher = FxHasher::default();
    for instruction in function.body(block).iter().filter(|instruction| !x86::is_nop(instruction)) {
        match Control::of(instruction) {
            // Jumps and the sense of conditions follow the compiler's layout.
            Control::Jump(_) => {}
            Control::Branch(_) => hasher.write_u16(u16::MAX),
            _ => hasher.write_u16(instruction.mnemonic() as u16),
        }
    }
    u32::from(hasher.finish() as u16)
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
fn find_edge(cfg: &Cfg, from: BlockId, to: BlockId) -> Option<usize> {
    let successors = cfg.successors(from);
    let slot =
        if successors.len() > 2 { successors.binary_search(&to).ok() } else { cfg.successor_index(from, to) };
    slot.map(|slot| cfg.out_edges(from).start as usize + slot)
}

/// The conserved flow that is closest to `measured`.
pub fn conserved(cfg: &Cfg, measured: &Observed) -> Result<Flow, infer::Error> {
    infer::infer(cfg, measured, &Costs::COUNTERS)
}
