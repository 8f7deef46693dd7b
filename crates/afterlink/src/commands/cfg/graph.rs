//! All that is known about one function's control flow.

use std::borrow::Cow;

use afterlink_flow::dominators::Dominators;
use afterlink_flow::frequency::{block_frequencies, edge_probabilities};
use afterlink_flow::loops::LoopForest;
use afterlink_flow::{Cfg, Flow};
use afterlink_profile::attach::Counts;

use super::Answer;
use crate::Pin;

/// One function. Its tables are indexed by the block and edge ids of `cfg`.
#[derive(Debug)]
#[non_exhaustive]
pub struct FunctionGraph<'a> {
    /// Its symbol, still mangled, or its address if it has none.
    pub name: &'a str,
    /// The address of its main entry, in an ELF file.
    pub address: Option<u64>,
    /// Why afterlink would not move it, if a scan of the file shows a reason.
    pub pin: Option<Pin>,
    /// Its graph.
    pub cfg: &'a Cfg,
    /// Its blocks.
    pub blocks: Vec<Block<'a>>,
    /// How often each block runs for each call: by the profile if the function ran, or else by estimate.
    pub frequencies: Vec<f64>,
    /// How likely each edge is, given that its source runs.
    pub probabilities: Vec<f64>,
    /// Whether each edge is one of [`Cfg::back_edges`].
    pub is_back: Vec<bool>,
    /// Its loops, irreducible ones included.
    pub loops: LoopForest,
    /// Its dominator tree.
    pub dominators: Dominators,
    /// Its counts, if there is a profile.
    pub counts: Option<Counts>,
    /// The answer to [`Options::reach`](super::Options::reach).
    pub reach: Option<Answer>,
}

/// A node of the graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block<'a> {
    /// Its label in IR. For machine code this is its address, `junction.N` or `outside.ADDRESS`.
    pub name: Cow<'a, str>,
    /// What it is.
    pub kind: Kind,
}

/// What a node stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A block of LLVM IR.
    Ir,
    /// A block of machine code.
    Code {
        /// Where it starts.
        address: u64,
        /// Its size in bytes.
        size: u32,
        /// The number of its instructions.
        instructions: u32,
    },
    /// No code: the node between indirect jumps and their targets.
    Junction {
        /// The address of the jump table, if there is just one.
        table: Option<u64>,
    },
    /// No code of this function: the target of a direct jump that leaves it, such as a tail call.
    Outside {
        /// Where the jump goes.
        address: u64,
        /// The symbol there, still mangled.
        symbol: Option<String>,
    },
}

impl<'a> FunctionGraph<'a> {
    pub(super) fn new(name: &'a str, cfg: &'a Cfg, blocks: Vec<Block<'a>>, weights: &[f64]) -> Self {
        let mut is_back = vec![false; cfg.edge_count()];
        cfg.back_edges().into_iter().for_each(|edge| is_back[edge as usize] = true);
        Self {
            name,
            address: None,
            pin: None,
            cfg,
            blocks,
            frequencies: block_frequencies(cfg, weights),
            probabilities: edge_probabilities(cfg, weights),
            is_back,
            loops: LoopForest::new(cfg),
            dominators: Dominators::new(cfg),
            counts: None,
            reach: None,
        }
    }

    /// Lets `counts` overrule the estimates wherever something ran.
    pub(super) fn attach(&mut self, counts: Counts) {
        let Flow { blocks, edges, entries } = &counts.inferred;
        if entries.iter().any(|&count| count > 0) {
            // A profile that was reset during the only call has no call, but may have landing pads.
            let calls = counts.calls.max(1) as f64;
            self.frequencies = blocks.iter().map(|&count| count as f64 / calls).collect();
        }
        let observed = edge_probabilities(self.cfg, &edges.iter().map(|&it| it as f64).collect::<Vec<_>>());
        for edge in self.cfg.edges().filter(|&edge| blocks[self.cfg.source(edge) as usize] > 0) {
            self.probabilities[edge as usize] = observed[edge as usize];
        }
        self.counts = Some(counts);
    }

    /// The name of a block.
    pub fn name_of(&self, block: u32) -> &str {
        &self.blocks[block as usize].name
    }
}
