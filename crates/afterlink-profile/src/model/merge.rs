//! Adding up profiles of one binary.
//!
//! Symbols reveal entry points that a stripped copy hides, so two profiles of the same code may
//! divide a function differently. Their sum is then taken over *pieces*: the blocks of both, cut at
//! every boundary of either. Each step is a sum, a union or an extreme, so order does not matter.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{BlockShape, EdgeCount, Error, FunctionProfile, IndirectCount, Profile};

/// Gives the instruction count of a piece that neither profile has as a block.
const TYPICAL_INSTRUCTION_SIZE: u32 = 4;

impl Profile {
    /// Adds the counts of `other`, which must be of the same binary. Sums saturate, and the result
    /// is the same in whatever order profiles are merged.
    ///
    /// # Panics
    ///
    /// May panic if an edge names a block that does not exist, which a parsed profile never does.
    pub fn merge(&mut self, other: Profile) -> Result<(), Error> {
        if self.binary != other.binary {
            return Err(Error::DifferentBinaries(self.binary, other.binary));
        }
        self.is_estimate |= other.is_estimate;
        self.functions.extend(other.functions);
        sum_functions(&mut self.functions);
        Ok(())
    }

    /// Multiplies every count by `weight`. Products saturate.
    pub fn scale(&mut self, weight: u64) {
        for function in &mut self.functions {
            let edges = function.edges.iter_mut().map(|edge| &mut edge.count);
            let counts = edges.chain(function.indirect.iter_mut().map(|indirect| &mut indirect.count));
            counts.for_each(|count| *count = count.saturating_mul(weight));
        }
    }
}

/// Sorts by address, and adds up functions that share one.
pub(crate) fn sum_functions(functions: &mut Vec<FunctionProfile>) {
    functions.sort_by_key(|function| function.address);
    functions.dedup_by(|next, sum| {
        let same = next.address == sum.address;
        if same {
            add_function(sum, std::mem::take(next));
        }
        same
    });
}

/// Sorts by site and target, and adds up counts that share both.
pub(crate) fn sum_indirect(counts: &mut Vec<IndirectCount>) {
    counts.sort_unstable_by_key(|indirect| (indirect.site, indirect.target));
    counts.dedup_by(|next, sum| {
        let same = (next.site, next.target) == (sum.site, sum.target);
        if same {
            sum.count = sum.count.saturating_add(next.count);
        }
        same
    });
}

fn add_function(sum: &mut FunctionProfile, other: FunctionProfile) {
    let ends = |edge: &EdgeCount| (edge.from, edge.to);
    if sum.blocks == other.blocks && sum.edges.iter().map(ends).eq(other.edges.iter().map(ends)) {
        for (edge, addend) in sum.edges.iter_mut().zip(&other.edges) {
            edge.count = edge.count.saturating_add(addend.count);
        }
    } else {
        let pieces = Pieces::new(&[&sum.blocks[..], &other.blocks].concat());
        let mut counts = BTreeMap::new();
        for edge in pieces.edges(sum).chain(pieces.edges(&other)) {
            let count: &mut u64 = counts.entry(ends(&edge)).or_default();
            *count = count.saturating_add(edge.count);
        }
        sum.edges = counts.into_iter().map(|((from, to), count)| EdgeCount { from, to, count }).collect();
        sum.blocks = pieces.0;
    }
    sum.name = sum.name.take().into_iter().chain(other.name).min();
    sum.indirect.extend(other.indirect);
    sum_indirect(&mut sum.indirect);
    if sum.references != other.references {
        sum.references.extend(other.references);
        sum.references.sort_unstable();
        sum.references.dedup();
    }
}

/// Disjoint pieces of code by ascending address, then the jump tables' nodes likewise.
struct Pieces(Vec<BlockShape>);

fn place(block: &BlockShape) -> (bool, u64) {
    (block.size == 0, block.address)
}

impl Pieces {
    fn new(blocks: &[BlockShape]) -> Pieces {
        let code = blocks.iter().filter(|block| block.size != 0);
        let mut boundaries: Vec<_> = code.flat_map(|block| [(block.address, 1), (block.end(), -1)]).collect();
        boundaries.sort_unstable();

        let mut pieces: Vec<_> = blocks.iter().filter(|block| block.size == 0).copied().collect();
        let mut open_blocks = 0i64;
        for &[(address, change), (end, _)] in boundaries.array_windows() {
            open_blocks += change;
            if open_blocks > 0 && address < end {
                let size = (end - address) as u32;
                let instructions = size.div_ceil(TYPICAL_INSTRUCTION_SIZE);
                pieces.push(BlockShape { address, size, instructions, hash: 0 });
            }
        }
        pieces.sort_unstable_by_key(place);
        pieces.dedup_by_key(|piece| place(piece));

        let mut pieces = Pieces(pieces);
        for block in blocks {
            let first = pieces.of(block).start;
            let piece = &mut pieces.0[first];
            if piece.size == block.size && (block.hash, block.instructions) > (piece.hash, piece.instructions)
            {
                *piece = *block;
            }
        }
        pieces
    }

    /// The indices of the pieces that make up `block`.
    fn of(&self, block: &BlockShape) -> Range<usize> {
        let first = self.0.partition_point(|piece| place(piece) < place(block));
        let end = self.0.partition_point(|piece| place(piece) < (block.size == 0, block.end()));
        first..end.max(first + 1)
    }

    /// The edges of `function` as edges between pieces, and the fall-throughs inside its blocks.
    fn edges(&self, function: &FunctionProfile) -> impl Iterator<Item = EdgeCount> {
        let spans: Vec<_> = function.blocks.iter().map(|block| self.of(block)).collect();

        // Differences from the piece before, so that overlapping blocks cannot take quadratic time.
        let mut spanning_blocks = vec![0i64; self.0.len()];
        let mut spanning_flow = vec![0i128; self.0.len()];
        for span in &spans {
            spanning_blocks[span.start] += 1;
            spanning_blocks[span.end - 1] -= 1;
        }
        let mut edges = Vec::with_capacity(function.edges.len());
        for edge in &function.edges {
            let from = edge.from.map(|block| spans[block as usize].end as u32 - 1);
            let to = edge.to.map(|block| {
                let span = &spans[block as usize];
                spanning_flow[span.start] += i128::from(edge.count);
                spanning_flow[span.end - 1] -= i128::from(edge.count);
                span.start as u32
            });
            edges.push(EdgeCount { from, to, count: edge.count });
        }

        let (mut blocks, mut flow) = (0, 0);
        for (piece, (more_blocks, more_flow)) in (0..).zip(spanning_blocks.into_iter().zip(spanning_flow)) {
            blocks += more_blocks;
            flow += more_flow;
            if blocks > 0 {
                let count = u64::try_from(flow).unwrap_or(u64::MAX);
                edges.push(EdgeCount { from: Some(piece), to: Some(piece + 1), count });
            }
        }
        edges.into_iter()
    }
}
