//! A function as a Markov chain: the counts to expect from given chances at each branch.

use std::collections::BinaryHeap;

use afterlink_flow::dominators::Dominators;
use afterlink_flow::frequency::{block_frequencies_from, edge_probabilities};
use afterlink_flow::{Cfg, Flow};

/// Expected counts, which are conserved.
pub struct Expected {
    pub blocks: Vec<f64>,
    pub edges: Vec<f64>,
    pub entries: Vec<f64>,
}

impl Expected {
    /// The counts if each block's edges are chosen in proportion to `weights`.
    pub fn new(cfg: &Cfg, weights: &[f64], entries: Vec<f64>) -> Self {
        let blocks = block_frequencies_from(cfg, weights, &entries);
        let mut edges = edge_probabilities(cfg, weights);
        cfg.edges().for_each(|edge| edges[edge as usize] *= blocks[cfg.source(edge) as usize]);
        Self { blocks, edges, entries }
    }

    pub fn scale(&mut self, factor: f64) {
        let counts = self.blocks.iter_mut().chain(&mut self.edges).chain(&mut self.entries);
        counts.for_each(|count| *count *= factor);
    }

    /// Whole counts, which balance but for rounding. What is expected at all stays above zero.
    pub fn round_up(&self) -> Flow {
        let whole = |counts: &[f64]| counts.iter().map(|count| count.ceil() as u64).collect();
        Flow { blocks: whole(&self.blocks), edges: whole(&self.edges), entries: whole(&self.entries) }
    }

    /// The counts without the edges and side entries below `floor`. Each block that `has_run` keeps its
    /// likeliest way in, and every block keeps a way out.
    pub fn without_rare(&self, cfg: &Cfg, floor: f64, has_run: impl Fn(u32) -> bool) -> Self {
        let mut kept_edges: Vec<bool> = self.edges.iter().map(|&count| count >= floor).collect();
        let mut entries = self.entries.clone();
        entries[1..].iter_mut().filter(|count| **count < floor).for_each(|count| *count = 0.0);
        self.keep_ways_in(cfg, &mut kept_edges, &entries, has_run);
        let has_way_out = self.keep_ways_out(cfg, &mut kept_edges);
        let weights = cfg.edges().zip(&self.edges).map(|(edge, &count)| {
            if kept_edges[edge as usize] || !has_way_out[cfg.source(edge) as usize] { count } else { 0.0 }
        });
        let mut pruned = Self::new(cfg, &weights.collect::<Vec<_>>(), entries);
        // A loop that has lost exits would otherwise make the function seem hotter.
        pruned.scale(self.blocks.iter().sum::<f64>() / pruned.blocks.iter().sum::<f64>());
        pruned
    }

    fn keep_ways_in(&self, cfg: &Cfg, kept: &mut [bool], entries: &[f64], has_run: impl Fn(u32) -> bool) {
        let roots = cfg.entries().iter().zip(entries).filter(|&(_, &count)| count > 0.0);
        let onward = |block| cfg.out_edges(block).map(|edge| (edge, cfg.target(edge)));
        let mut ways_in = self.widest_paths(cfg, roots.map(|(&block, _)| block), onward);
        for mut block in cfg.blocks().filter(|&block| has_run(block)) {
            while let Some(edge) = ways_in[block as usize].take() {
                (kept[edge as usize], block) = (true, cfg.source(edge));
            }
        }
    }

    /// Returns which blocks lead to an exit at all.
    fn keep_ways_out(&self, cfg: &Cfg, kept: &mut [bool]) -> Vec<bool> {
        let exits = cfg.blocks().filter(|&block| cfg.successors(block).is_empty());
        let back = |block| cfg.in_edges(block).iter().map(|&edge| (edge, cfg.source(edge)));
        let ways_out = self.widest_paths(cfg, exits, back);
        ways_out.iter().flatten().for_each(|&edge| kept[edge as usize] = true);
        ways_out.iter().map(Option::is_some).collect()
    }

    /// Grows a tree from `roots`, always by the busiest edge. Returns the edge that reached each block.
    fn widest_paths<Steps: Iterator<Item = (u32, u32)>>(
        &self,
        cfg: &Cfg,
        roots: impl Iterator<Item = u32>,
        steps: impl Fn(u32) -> Steps,
    ) -> Vec<Option<u32>> {
        let (mut tree, mut is_reached) = (vec![None; cfg.block_count()], vec![false; cfg.block_count()]);
        let mut frontier: BinaryHeap<_> = roots.map(|root| (u64::MAX, None, root)).collect();
        while let Some((_, edge, block)) = frontier.pop() {
            if !std::mem::replace(&mut is_reached[block as usize], true) {
                tree[block as usize] = edge;
                // Positive numbers are ordered like their bits.
                frontier.extend(
                    steps(block).map(|(it, next)| (self.edges[it as usize].to_bits(), Some(it), next)),
                );
            }
        }
        tree
    }
}

/// A graph with its edges turned round, to ask what follows from a block.
pub struct Backward {
    /// Every block is an entry, and the original entries lead to one more block.
    cfg: Cfg,
    /// For each block, where all paths from it meet again, unless that is past the exit.
    pub joins: Vec<Option<u32>>,
}

impl Backward {
    pub fn new(cfg: &Cfg) -> Self {
        let outside = cfg.block_count() as u32;
        let mut lists: Vec<Vec<u32>> = cfg.blocks().map(|block| cfg.predecessors(block).collect()).collect();
        lists.push(cfg.blocks().filter(|&block| cfg.successors(block).is_empty()).collect());
        let dominators = Dominators::new(&Cfg::from_lists(&[outside], &lists));
        let joins = cfg.blocks().map(|it| dominators.immediate(it).filter(|&join| join != outside)).collect();
        lists[outside as usize].clear();
        cfg.entries().iter().for_each(|&entry| lists[entry as usize].push(outside));
        Self { cfg: Cfg::from_lists(&cfg.blocks().collect::<Vec<_>>(), &lists), joins }
    }

    /// For each block, how much of `amounts` is due to one execution of it, up to the function's exit.
    ///
    /// Each block's amount walks back to an entry, and is counted at every block that it passes.
    pub fn downstream(&self, cfg: &Cfg, expected: &Expected, amounts: [&[f64]; 2]) -> [Vec<f64>; 2] {
        let mut weights = Vec::with_capacity(self.cfg.edge_count());
        for block in cfg.blocks() {
            weights.extend(cfg.in_edges(block).iter().map(|&edge| expected.edges[edge as usize]));
            weights.extend(cfg.entries().binary_search(&block).ok().map(|entry| expected.entries[entry]));
        }
        amounts.map(|amounts| {
            let passed = block_frequencies_from(&self.cfg, &weights, amounts);
            let per_execution =
                |(passed, &count): (f64, &f64)| if count > 0.0 { passed / count } else { 0.0 };
            passed.into_iter().zip(&expected.blocks).map(per_execution).collect()
        })
    }
}
