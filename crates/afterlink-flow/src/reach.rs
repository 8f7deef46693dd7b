//! Exact reachability between blocks and between instructions.

use crate::Cfg;
use crate::components::Components;

/// The place of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    /// The block that holds it.
    pub block: u32,
    /// Any number that rises through the block: an index or an address.
    pub position: u64,
}

/// Answers reachability queries on one graph.
///
/// Every edge is taken to be possible; beyond that, both "yes" and "no" are exact. A query costs only
/// what it visits, and it skips components that come after all targets in topological order.
///
/// A path cannot leave an *excluded* block, even one that it starts in, but it may end in one.
///
/// ```
/// use afterlink_flow::{Cfg, reach::{Point, Reachability}};
///
/// let cfg = Cfg::from_lists(&[0], &[vec![1], vec![2], vec![1, 3], vec![]]);
/// let mut reach = Reachability::new(&cfg);
/// assert_eq!(reach.path(&[0], &[3], &[]), Some(vec![0, 1, 2, 3]));
/// assert!(!reach.blocks(&[0], &[3], &[2]));
/// // An earlier instruction of block 1 runs again only by going round the loop.
/// let [early, late] = [0, 5].map(|position| Point { block: 1, position });
/// assert!(reach.instructions(&[late], early, &[]));
/// assert!(!reach.instructions(&[late], early, &[2]));
/// ```
#[derive(Clone, Debug)]
pub struct Reachability<'a> {
    cfg: &'a Cfg,
    components: Components,
    marks: Vec<Mark>,
    query: u64,
    /// Each block found, with the position here of the block before it.
    found: Vec<(u32, Option<u32>)>,
}

/// The last query in which a block had each role.
#[derive(Clone, Debug, Default)]
struct Mark {
    found: u64,
    target: u64,
    excluded: u64,
}

impl<'a> Reachability<'a> {
    /// Prepares for queries in linear time.
    pub fn new(cfg: &'a Cfg) -> Self {
        let marks = vec![Mark::default(); cfg.block_count()];
        Reachability { cfg, components: Components::new(cfg), marks, query: 0, found: Vec::new() }
    }

    /// Whether any block of `from` reaches any block of `to`. Every block reaches itself.
    pub fn blocks(&mut self, from: &[u32], to: &[u32], excluded: &[u32]) -> bool {
        if let ([from], [to], []) = (from, to, excluded)
            && self.components.of(*from) == self.components.of(*to)
        {
            return true;
        }
        self.search(from, to, excluded).is_some()
    }

    /// A shortest path that proves [`Reachability::blocks`], with both of its ends.
    pub fn path(&mut self, from: &[u32], to: &[u32], excluded: &[u32]) -> Option<Vec<u32>> {
        let last = self.search(from, to, excluded)?;
        let steps = std::iter::successors(Some(last), |&position| self.found[position as usize].1);
        let mut path: Vec<u32> = steps.map(|position| self.found[position as usize].0).collect();
        path.reverse();
        Some(path)
    }

    /// Whether `to` can run once any instruction of `from` is reached. Every instruction reaches itself.
    pub fn instructions(&mut self, from: &[Point], to: Point, excluded: &[u32]) -> bool {
        let mut starts: Vec<u32> =
            from.iter().map(|point| point.block).filter(|&block| block != to.block).collect();
        let neighbours = from.iter().filter(|point| point.block == to.block);
        match neighbours.map(|point| point.position).min() {
            Some(position) if position <= to.position => return true,
            Some(_) if !excluded.contains(&to.block) => starts.extend(self.cfg.successors(to.block)),
            _ => {}
        }
        self.blocks(&starts, &[to.block], excluded)
    }

    /// Searches breadth-first, and returns the position in `found` of the first target.
    fn search(&mut self, from: &[u32], to: &[u32], excluded: &[u32]) -> Option<u32> {
        self.query += 1;
        to.iter().for_each(|&block| self.marks[block as usize].target = self.query);
        excluded.iter().for_each(|&block| self.marks[block as usize].excluded = self.query);
        let last_component = to.iter().map(|&block| self.components.of(block)).max()?;
        self.found.clear();
        let mut next = (from, None);
        for position in 0.. {
            for &block in next.0.iter().filter(|&&block| self.components.of(block) <= last_component) {
                if std::mem::replace(&mut self.marks[block as usize].found, self.query) != self.query {
                    self.found.push((block, next.1));
                }
            }
            let (block, _) = *self.found.get(position as usize)?;
            let mark = &self.marks[block as usize];
            if mark.target == self.query {
                return Some(position);
            }
            next =
                (if mark.excluded == self.query { &[] } else { self.cfg.successors(block) }, Some(position));
        }
        None
    }
}
