//! Dominators, by the algorithm of Lengauer and Tarjan.

use crate::search::{Step, depth_first};
use crate::{Cfg, NONE};

/// Which blocks lie on every path from the entries to a block.
///
/// With several entries this is a forest: a block that two entries reach by separate paths has no
/// dominator but itself. An unreachable block dominates nothing and is dominated by nothing.
///
/// ```
/// use afterlink_flow::{Cfg, dominators::Dominators};
///
/// let dominators = Dominators::new(&Cfg::from_lists(&[0], &[vec![1, 2], vec![3], vec![3], vec![]]));
/// assert_eq!(dominators.immediate(3), Some(0));
/// assert!(dominators.dominates(0, 3) && !dominators.dominates(1, 3));
/// ```
#[derive(Clone, Debug)]
pub struct Dominators(Vec<Place>);

/// A block in the tree. The positions `start..end` are its own and those of the blocks it dominates.
#[derive(Clone, Debug)]
struct Place {
    parent: Option<u32>,
    start: u32,
    end: u32,
}

impl Dominators {
    /// Builds the tree in O(E log V) time.
    pub fn new(cfg: &Cfg) -> Dominators {
        // Blocks go by their preorder number here. Number 0 is a root above all entries.
        let mut numbers = vec![NONE; cfg.block_count()];
        let mut blocks = vec![NONE];
        let mut parents = vec![0];
        depth_first(
            cfg,
            cfg.entries().iter().copied(),
            |_| true,
            |step| {
                if let Step::Enter { block, parent } = step {
                    numbers[block as usize] = blocks.len() as u32;
                    blocks.push(block);
                    parents.push(parent.map_or(0, |parent| numbers[parent as usize]));
                }
            },
        );
        let mut is_entry = vec![false; cfg.block_count()];
        cfg.entries().iter().for_each(|&entry| is_entry[entry as usize] = true);
        let immediate = immediate_dominators(&parents, |number| {
            let root = is_entry[blocks[number] as usize].then_some(0);
            cfg.predecessors(blocks[number]).map(|block| numbers[block as usize]).chain(root)
        });

        let mut sizes = vec![1; blocks.len()];
        (1..blocks.len()).rev().for_each(|number| sizes[immediate[number] as usize] += sizes[number]);
        let mut places = vec![Place { parent: None, start: NONE, end: 0 }; cfg.block_count()];
        let mut next_free = vec![0; blocks.len()];
        for number in 1..blocks.len() {
            let parent = immediate[number] as usize;
            let start = next_free[parent];
            next_free[parent] += sizes[number];
            next_free[number] = start + 1;
            places[blocks[number] as usize] =
                Place { parent: (parent != 0).then_some(blocks[parent]), start, end: start + sizes[number] };
        }
        Dominators(places)
    }

    /// The nearest block other than itself that dominates the block.
    pub fn immediate(&self, block: u32) -> Option<u32> {
        self.0[block as usize].parent
    }

    /// Whether an entry reaches the block.
    pub fn is_reachable(&self, block: u32) -> bool {
        self.0[block as usize].start != NONE
    }

    /// Whether `block` is reachable and every path to it passes `dominator`. Takes constant time.
    pub fn dominates(&self, dominator: u32, block: u32) -> bool {
        let Place { start, end, .. } = self.0[dominator as usize];
        (start..end).contains(&self.0[block as usize].start)
    }

    /// The nearest block that dominates both.
    pub fn nearest_common(&self, first: u32, second: u32) -> Option<u32> {
        std::iter::successors(Some(first), |&block| self.immediate(block))
            .find(|&block| self.dominates(block, second))
    }
}

/// Takes each vertex's parent in the search tree, and its predecessors.
fn immediate_dominators<Numbers: Iterator<Item = u32>>(
    parents: &[u32],
    predecessors: impl Fn(usize) -> Numbers,
) -> Vec<u32> {
    let count = parents.len();
    let semi = (0..count as u32).collect();
    let mut forest =
        Forest { semi, ancestors: vec![NONE; count], best: (0..count as u32).collect(), path: Vec::new() };
    let mut immediate = vec![0; count];
    // Linked lists of the vertices that have each semidominator.
    let (mut first_waiting, mut next_waiting) = (vec![NONE; count], vec![NONE; count]);
    for vertex in (1..count).rev() {
        for predecessor in predecessors(vertex).filter(|&number| number != NONE) {
            let best = forest.best_above(predecessor);
            forest.semi[vertex] = forest.semi[vertex].min(forest.semi[best as usize]);
        }
        next_waiting[vertex] =
            std::mem::replace(&mut first_waiting[forest.semi[vertex] as usize], vertex as u32);
        let parent = parents[vertex];
        forest.ancestors[vertex] = parent;
        let mut waiting = std::mem::replace(&mut first_waiting[parent as usize], NONE);
        while waiting != NONE {
            let best = forest.best_above(waiting);
            immediate[waiting as usize] = if forest.semi[best as usize] < parent { best } else { parent };
            waiting = next_waiting[waiting as usize];
        }
    }
    for vertex in 1..count {
        if immediate[vertex] != forest.semi[vertex] {
            immediate[vertex] = immediate[immediate[vertex] as usize];
        }
    }
    immediate
}

/// The finished part of the search tree, with path compression.
struct Forest {
    semi: Vec<u32>,
    ancestors: Vec<u32>,
    best: Vec<u32>,
    path: Vec<usize>,
}

impl Forest {
    /// The vertex with the lowest semidominator on the path from this one to just below its root.
    fn best_above(&mut self, vertex: u32) -> u32 {
        let mut top = vertex as usize;
        while self.ancestors.get(self.ancestors[top] as usize).is_some_and(|&above| above != NONE) {
            self.path.push(top);
            top = self.ancestors[top] as usize;
        }
        while let Some(below) = self.path.pop() {
            if self.semi[self.best[top] as usize] < self.semi[self.best[below] as usize] {
                self.best[below] = self.best[top];
            }
            self.ancestors[below] = self.ancestors[top];
            top = below;
        }
        self.best[vertex as usize]
    }
}
