//! Control-flow queries, block frequency, flow inference and code layout on any graph.

pub mod components;
pub mod counters;
mod flow;
pub mod frequency;
mod graph;
mod groups;
pub mod infer;
pub mod layout;
pub mod loops;
mod search;
mod union_find;

pub use flow::{Flow, FlowError};
pub use graph::{Cfg, Graph, GraphError};

/// Stands for "no block" or "no edge" in dense tables, where `Option<u32>` would double the size.
const NONE: u32 = u32::MAX;
