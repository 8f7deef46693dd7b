//! The interface to a client's graph, and the compact copy that the algorithms read.

use std::ops::Range;

use crate::groups::Groups;

/// A control-flow graph whose blocks are numbered from 0.
///
/// It may have several entries, jumps to an entry, parallel edges, unreachable blocks and no exit.
pub trait Graph {
    /// The number of blocks.
    fn block_count(&self) -> usize;
    /// The blocks at which control can arrive from outside, the main one first.
    fn entries(&self) -> impl Iterator<Item = u32>;
    /// The targets of the block's edges, in order. A target may appear more than once.
    fn successors(&self, block: u32) -> impl Iterator<Item = u32>;
}

/// A [`Graph`] names a block that it does not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the graph names block {block} but has {block_count} blocks; number them from 0 without gaps")]
pub struct GraphError {
    /// The entry or successor that is out of range.
    pub block: u32,
    /// The number of blocks in the graph.
    pub block_count: usize,
}

/// A graph in compact form, with numbered edges.
///
/// Edge ids number the successors of block 0, then those of block 1, and so on, in list order.
/// As with a slice, a block or edge id that is out of range makes a method panic.
///
/// ```
/// use afterlink_flow::Cfg;
///
/// let cfg = Cfg::from_lists(&[0], &[vec![1, 2], vec![2], vec![0]]);
/// assert_eq!(cfg.in_edges(2), [1, 2]);
/// assert_eq!(cfg.successor_index(0, 2), Some(1));
/// assert!(cfg.is_critical(1));
/// assert_eq!(cfg.back_edges(), [3]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cfg {
    entries: Vec<u32>,
    first_edges: Vec<u32>,
    sources: Vec<u32>,
    targets: Vec<u32>,
    in_edges: Groups,
}

impl Cfg {
    /// Copies a graph.
    ///
    /// # Panics
    /// If the graph names a block that it does not have. [`Cfg::try_new`] returns that as an error.
    pub fn new(graph: &impl Graph) -> Cfg {
        Self::try_new(graph).unwrap_or_else(|error| panic!("{error}"))
    }

    /// Copies a graph that may be malformed.
    ///
    /// # Errors
    /// If an entry or a successor is not below the block count.
    pub fn try_new(graph: &impl Graph) -> Result<Cfg, GraphError> {
        let block_count = graph.block_count();
        let mut first_edges = Vec::with_capacity(block_count + 1);
        let mut sources = Vec::with_capacity(2 * block_count);
        let mut targets = Vec::with_capacity(2 * block_count);
        first_edges.push(0);
        for block in 0..block_count as u32 {
            graph.successors(block).for_each(|target| {
                sources.push(block);
                targets.push(target);
            });
            first_edges.push(targets.len() as u32);
        }
        let entries: Vec<u32> = graph.entries().collect();
        if let Some(&block) = entries.iter().chain(&targets).find(|&&block| block as usize >= block_count) {
            return Err(GraphError { block, block_count });
        }
        let in_edges = Groups::new(block_count, targets.iter().copied().zip(0..));
        Ok(Cfg { entries, first_edges, sources, targets, in_edges })
    }

    /// Builds a graph from one successor list for each block.
    ///
    /// # Panics
    /// As [`Cfg::new`] does.
    pub fn from_lists(entries: &[u32], successors: &[impl AsRef<[u32]>]) -> Cfg {
        Self::new(&Lists { entries, successors })
    }

    /// The number of blocks.
    #[inline]
    pub fn block_count(&self) -> usize {
        self.first_edges.len() - 1
    }

    /// The number of edges.
    #[inline]
    pub fn edge_count(&self) -> usize {
        self.targets.len()
    }

    /// All block ids.
    #[inline]
    pub fn blocks(&self) -> Range<u32> {
        0..self.block_count() as u32
    }

    /// All edge ids.
    #[inline]
    pub fn edges(&self) -> Range<u32> {
        0..self.edge_count() as u32
    }

    /// The blocks at which control can arrive from outside.
    #[inline]
    pub fn entries(&self) -> &[u32] {
        &self.entries
    }

    /// The targets of the block's edges.
    #[inline]
    pub fn successors(&self, block: u32) -> &[u32] {
        &self.targets[self.out_span(block)]
    }

    /// The sources of the edges into the block, one for each edge.
    pub fn predecessors(&self, block: u32) -> impl Iterator<Item = u32> {
        self.in_edges(block).iter().map(|&edge| self.source(edge))
    }

    /// The edges that leave the block.
    #[inline]
    pub fn out_edges(&self, block: u32) -> Range<u32> {
        self.first_edges[block as usize]..self.first_edges[block as usize + 1]
    }

    /// [`Cfg::out_edges`] as a range for slicing a table of edges.
    #[inline]
    pub(crate) fn out_span(&self, block: u32) -> Range<usize> {
        let edges = self.out_edges(block);
        edges.start as usize..edges.end as usize
    }

    /// The edges that lead to the block, in rising order.
    #[inline]
    pub fn in_edges(&self, block: u32) -> &[u32] {
        self.in_edges.get(block)
    }

    /// The block that the edge leaves.
    #[inline]
    pub fn source(&self, edge: u32) -> u32 {
        self.sources[edge as usize]
    }

    /// The block that the edge leads to.
    #[inline]
    pub fn target(&self, edge: u32) -> u32 {
        self.targets[edge as usize]
    }

    /// The first position of `to` among the successors of `from`.
    pub fn successor_index(&self, from: u32, to: u32) -> Option<usize> {
        self.successors(from).iter().position(|&successor| successor == to)
    }

    /// The first edge from `from` to `to`, in logarithmic time.
    pub fn find_edge(&self, from: u32, to: u32) -> Option<u32> {
        let edges = self.in_edges(to);
        let position = edges.partition_point(|&edge| self.source(edge) < from);
        edges.get(position).copied().filter(|&edge| self.source(edge) == from)
    }

    /// Whether the edge's source has another edge out and its target has another edge in.
    ///
    /// Parallel edges count separately. Arrival at an entry from outside is not an edge.
    pub fn is_critical(&self, edge: u32) -> bool {
        self.out_edges(self.source(edge)).len() > 1 && self.in_edges(self.target(edge)).len() > 1
    }

    /// Like [`Cfg::is_critical`], but the target must have a predecessor other than the source.
    pub fn is_critical_allowing_parallel(&self, edge: u32) -> bool {
        let siblings = self.in_edges(self.target(edge));
        self.is_critical(edge) && self.source(siblings[0]) != self.source(siblings[siblings.len() - 1])
    }
}

struct Lists<'a, L> {
    entries: &'a [u32],
    successors: &'a [L],
}

impl<L: AsRef<[u32]>> Graph for Lists<'_, L> {
    fn block_count(&self) -> usize {
        self.successors.len()
    }

    fn entries(&self) -> impl Iterator<Item = u32> {
        self.entries.iter().copied()
    }

    fn successors(&self, block: u32) -> impl Iterator<Item = u32> {
        self.successors[block as usize].as_ref().iter().copied()
    }
}
