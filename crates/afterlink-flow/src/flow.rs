//! Execution counts that add up.

use crate::Cfg;
use crate::components::Components;
use crate::search::Reached;

/// Conserved execution counts for one [`Cfg`].
///
/// A block's count is the sum of what enters it, over edges and from outside. It is also the sum over
/// its outgoing edges, except where execution ends: in a block with no successors, or in a loop that no
/// edge leaves. Every block that ran is reached from an entry over edges that ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    /// The count of each block.
    pub blocks: Vec<u64>,
    /// The count of each edge.
    pub edges: Vec<u64>,
    /// Arrivals from outside, parallel to [`Cfg::entries`].
    pub entries: Vec<u64>,
}

/// Why counts do not fit a graph.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// A table has the wrong length.
    #[error("the graph has {expected} {items} but {actual} values were given; give one for each")]
    Length {
        /// What the table describes.
        items: &'static str,
        /// How many of those the graph has.
        expected: usize,
        /// The table's length.
        actual: usize,
    },
    /// A block's count differs from what enters or leaves it.
    #[error("block {0} does not pass on what enters it; run the counts through flow inference")]
    Unbalanced(u32),
    /// A block ran, but no path that ran leads to it.
    #[error("block {0} has a count but no flow reaches it; run the counts through flow inference")]
    Isolated(u32),
}

impl FlowError {
    pub(crate) fn check_length(items: &'static str, expected: usize, actual: usize) -> Result<(), Self> {
        if expected == actual { Ok(()) } else { Err(Self::Length { items, expected, actual }) }
    }

    pub(crate) fn check_shape<T>(cfg: &Cfg, blocks: &[T], edges: &[T], entries: &[T]) -> Result<(), Self> {
        Self::check_length("blocks", cfg.block_count(), blocks.len())?;
        Self::check_length("edges", cfg.edge_count(), edges.len())?;
        Self::check_length("entries", cfg.entries().len(), entries.len())
    }
}

impl Flow {
    /// The flow of a function that never ran.
    pub fn zero(cfg: &Cfg) -> Flow {
        Flow {
            blocks: vec![0; cfg.block_count()],
            edges: vec![0; cfg.edge_count()],
            entries: vec![0; cfg.entries().len()],
        }
    }

    /// How often execution ends in the block: its count less that of its outgoing edges.
    pub fn stops(&self, cfg: &Cfg, block: u32) -> u64 {
        u128::from(self.blocks[block as usize]).saturating_sub(self.outflow(cfg, block)) as u64
    }

    /// Checks everything that the type promises, in linear time.
    ///
    /// # Errors
    /// The first table or block that is at fault.
    pub fn check(&self, cfg: &Cfg) -> Result<(), FlowError> {
        FlowError::check_shape(cfg, &self.blocks, &self.edges, &self.entries)?;
        let mut components = None;
        let mut may_stop = |block| {
            cfg.successors(block).is_empty() || {
                let components = components.get_or_insert_with(|| Components::new(cfg));
                components.is_terminal(components.of(block))
            }
        };
        for (block, inflow) in cfg.blocks().zip(self.inflows(cfg)) {
            let (count, outflow) = (u128::from(self.blocks[block as usize]), self.outflow(cfg, block));
            if inflow != count || outflow > count || (outflow < count && !may_stop(block)) {
                return Err(FlowError::Unbalanced(block));
            }
        }
        let reached = self.reached(cfg);
        let isolated = cfg.blocks().find(|&block| self.blocks[block as usize] > 0 && !reached.has(block));
        isolated.map_or(Ok(()), |block| Err(FlowError::Isolated(block)))
    }

    pub(crate) fn outflow(&self, cfg: &Cfg, block: u32) -> u128 {
        self.edges[cfg.out_span(block)].iter().map(|&count| u128::from(count)).sum()
    }

    /// What enters each block, over edges and from outside.
    pub(crate) fn inflows(&self, cfg: &Cfg) -> Vec<u128> {
        let mut sums = vec![0; cfg.block_count()];
        let over_edges = cfg.edges().map(|edge| cfg.target(edge)).zip(&self.edges);
        let from_outside = cfg.entries().iter().copied().zip(&self.entries);
        over_edges.chain(from_outside).for_each(|(block, &count)| sums[block as usize] += u128::from(count));
        sums
    }

    /// Which blocks are reached from an entry that ran, over edges that ran.
    pub(crate) fn reached(&self, cfg: &Cfg) -> Reached {
        let starts = cfg.entries().iter().zip(&self.entries).filter(|&(_, &count)| count > 0);
        Reached::new(cfg, starts.map(|(&block, _)| block), |edge| self.edges[edge as usize] > 0)
    }
}
