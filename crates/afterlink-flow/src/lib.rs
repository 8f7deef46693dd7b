//! Control-flow queries, block frequency, flow inference and code layout on any graph.
//!
//! Implement [`Graph`] for your function type and copy it into a [`Cfg`]. Blocks and edges are plain `u32`
//! indices. A graph may have several entries, jumps to an entry, parallel edges, irreducible loops and
//! no exit. Nothing recurses on its depth, and equal inputs give equal results.
//!
//! | To find | Use |
//! |---|---|
//! | Back edges, critical edges, successor indices | [`Cfg`] |
//! | Structure | [`components`], [`dominators`], [`loops`] |
//! | Whether one place can lead to another | [`reach`] |
//! | Block frequencies from branch probabilities | [`frequency`] |
//! | Where to count, and the counts of everything else | [`counters`] |
//! | Consistent counts from noisy or partial ones | [`infer`], [`upkeep`] |
//! | Block order and function order | [`layout`] |
//!
//! ```
//! use afterlink_flow::{Cfg, Graph, frequency::block_frequencies, loops::LoopForest};
//!
//! struct Function(Vec<Vec<u32>>);
//!
//! impl Graph for Function {
//!     fn block_count(&self) -> usize {
//!         self.0.len()
//!     }
//!     fn entries(&self) -> impl Iterator<Item = u32> {
//!         std::iter::once(0)
//!     }
//!     fn successors(&self, block: u32) -> impl Iterator<Item = u32> {
//!         self.0[block as usize].iter().copied()
//!     }
//! }
//!
//! // Block 1 repeats three times out of four.
//! let cfg = Cfg::new(&Function(vec![vec![1], vec![1, 2], vec![]]));
//! assert!(LoopForest::new(&cfg).is_header(1));
//! assert_eq!(block_frequencies(&cfg, &[1.0, 3.0, 1.0]), [1.0, 4.0, 1.0]);
//! ```

pub mod components;
pub mod counters;
pub mod dominators;
mod flow;
pub mod frequency;
mod graph;
mod groups;
pub mod infer;
pub mod layout;
pub mod loops;
pub mod reach;
mod search;
mod union_find;
pub mod upkeep;

pub use flow::{Flow, FlowError};
pub use graph::{Cfg, Graph, GraphError};

/// Stands for "no block" or "no edge" in dense tables, where `Option<u32>` would double the size.
const NONE: u32 = u32::MAX;
