//! The loop nesting forest, irreducible loops included.
//!
//! An outermost loop is a cyclic strongly connected component of the reachable blocks. Its header is the
//! block that a depth-first search enters first, and its inner loops are the loops of what is left without
//! the header. On a reducible graph these are the natural loops.

use crate::groups::Groups;
use crate::search::{Step, depth_first};
use crate::union_find::UnionFind;
use crate::{Cfg, NONE};

/// One loop of a [`LoopForest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The block that heads this loop and no other.
    pub header: u32,
    /// The loop directly around this one.
    pub parent: Option<u32>,
    /// 1 for an outermost loop.
    pub depth: u32,
    /// Whether control can enter at a block other than the header.
    pub irreducible: bool,
    /// The end of the ids of the loops inside this one, which start right after its own.
    inner_end: u32,
}

/// The loops of a graph. They are numbered in preorder, so a loop comes before those inside it.
///
/// ```
/// use afterlink_flow::{Cfg, loops::LoopForest};
///
/// // Blocks 1 and 2 form a cycle with two ways in, and 2 also jumps to itself.
/// let forest = LoopForest::new(&Cfg::from_lists(&[0], &[vec![1, 2], vec![2], vec![1, 2, 3], vec![]]));
/// assert!(forest.is_header(1) && forest.loops()[0].irreducible);
/// assert_eq!([0, 1, 2, 3].map(|block| forest.depth(block)), [0, 1, 2, 0]);
/// ```
#[derive(Clone, Debug)]
pub struct LoopForest {
    loops: Vec<Loop>,
    innermost: Vec<u32>,
    own_blocks: Groups,
}

impl LoopForest {
    /// Finds the loops in O(E log V) time, however they nest.
    pub fn new(cfg: &Cfg) -> LoopForest {
        let mut finder = Finder::new(cfg);
        depth_first(cfg, cfg.entries().iter().copied(), |_| true, |step| finder.step(step));
        finder.finish()
    }

    /// All loops, indexed by id.
    pub fn loops(&self) -> &[Loop] {
        &self.loops
    }

    /// The innermost loop that holds the block.
    pub fn innermost(&self, block: u32) -> Option<u32> {
        Some(self.innermost[block as usize]).filter(|&id| id != NONE)
    }

    /// The number of loops that hold the block.
    pub fn depth(&self, block: u32) -> u32 {
        self.innermost(block).map_or(0, |id| self.loops[id as usize].depth)
    }

    /// Whether the block heads a loop.
    pub fn is_header(&self, block: u32) -> bool {
        self.innermost(block).is_some_and(|id| self.loops[id as usize].header == block)
    }

    /// Whether the loop holds the block, directly or in an inner loop. Takes constant time.
    pub fn contains(&self, loop_id: u32, block: u32) -> bool {
        (loop_id..self.loops[loop_id as usize].inner_end).contains(&self.innermost[block as usize])
    }

    /// The loop's blocks, those of inner loops included.
    pub fn blocks(&self, loop_id: u32) -> impl Iterator<Item = u32> {
        (loop_id..self.loops[loop_id as usize].inner_end).flat_map(|id| self.own_blocks.get(id)).copied()
    }

    /// The edges that leave the loop.
    pub fn exit_edges(&self, cfg: &Cfg, loop_id: u32) -> impl Iterator<Item = u32> {
        let edges = self.blocks(loop_id).flat_map(|block| cfg.out_edges(block));
        edges.filter(move |&edge| !self.contains(loop_id, cfg.target(edge)))
    }
}

/// What the search knows about a block. `parked`, `arrivals` and `latches` head lists of links.
#[derive(Clone)]
struct Visit {
    /// Preorder number from 1, or 0 before the block is entered.
    number: u32,
    /// The header of the innermost loop that holds the block and that it does not head.
    header: u32,
    /// Edges whose ends have this block as their nearest common ancestor.
    parked: u32,
    /// Edges into the block or the loop that it heads, from blocks that may share a loop with it.
    arrivals: u32,
    latches: u32,
    /// The lowest number of a common ancestor of the ends of an edge into the block; 0 for an entry.
    entered_from: u32,
    /// The lowest `entered_from` in the block's loop, the block itself apart.
    body_entered_from: u32,
    /// The number of loops that the block heads or that lie inside that loop.
    loop_count: u32,
}

/// Collapses loops from the inside out. An edge only matters to loops headed at or above the common
/// ancestor of its ends, so it waits there. That way each edge is walked once, even in irreducible nests.
struct Finder<'a> {
    cfg: &'a Cfg,
    visits: Vec<Visit>,
    preorder: Vec<u32>,
    path: Vec<u32>,
    links: Vec<Link>,
    collapsed: UnionFind,
    pending: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Link {
    source: u32,
    target: u32,
    next: u32,
}

impl<'a> Finder<'a> {
    fn new(cfg: &'a Cfg) -> Self {
        let blank = Visit {
            number: 0,
            header: NONE,
            parked: NONE,
            arrivals: NONE,
            latches: NONE,
            entered_from: NONE,
            body_entered_from: NONE,
            loop_count: 0,
        };
        let mut visits = vec![blank; cfg.block_count()];
        cfg.entries().iter().for_each(|&entry| visits[entry as usize].entered_from = 0);
        Finder {
            cfg,
            visits,
            preorder: Vec::with_capacity(cfg.block_count()),
            path: Vec::new(),
            links: Vec::with_capacity(cfg.edge_count()),
            collapsed: UnionFind::new(cfg.block_count()),
            pending: Vec::new(),
        }
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Enter { block, parent } => {
                self.preorder.push(block);
                self.visits[block as usize].number = self.preorder.len() as u32;
                if let Some(parent) = parent {
                    self.note_edge(parent, block);
                }
                self.path.push(block);
            }
            Step::Revisit { edge } => self.note_edge(self.cfg.source(edge), self.cfg.target(edge)),
            Step::Leave { block, .. } => {
                self.path.pop();
                self.release_parked(block);
                self.collapse(block);
            }
        }
    }

    fn note_edge(&mut self, source: u32, target: u32) {
        let number = self.visits[target as usize].number;
        let ancestors = self.path.partition_point(|&block| self.visits[block as usize].number <= number);
        let Some(&ancestor) = self.path[..ancestors].last() else {
            // The edge comes from the search tree of a later entry.
            self.visits[target as usize].entered_from = 0;
            return;
        };
        let visit = &mut self.visits[ancestor as usize];
        let list = if ancestor == target { &mut visit.latches } else { &mut visit.parked };
        let next = std::mem::replace(list, self.links.len() as u32);
        self.links.push(Link { source, target, next });
        let ancestor_number = visit.number;
        let entered_from = &mut self.visits[target as usize].entered_from;
        *entered_from = ancestor_number.min(*entered_from);
    }

    fn release_parked(&mut self, block: u32) {
        let mut index = self.visits[block as usize].parked;
        while let Some(link) = self.links.get_mut(index as usize) {
            let arrivals = &mut self.visits[self.collapsed.find(link.target) as usize].arrivals;
            index = std::mem::replace(&mut link.next, std::mem::replace(arrivals, index));
        }
    }

    fn collapse(&mut self, header: u32) {
        if self.visits[header as usize].latches == NONE {
            return;
        }
        self.visits[header as usize].loop_count = 1;
        self.pending.push(self.visits[header as usize].latches);
        while let Some(index) = self.pending.pop() {
            let Some(&Link { source, next, .. }) = self.links.get(index as usize) else { continue };
            self.pending.push(next);
            let member = self.collapsed.find(source);
            if member != header {
                self.collapsed.attach(member, header);
                self.visits[member as usize].header = header;
                self.pending.push(self.visits[member as usize].arrivals);
            }
        }
    }

    fn finish(mut self) -> LoopForest {
        let mut loop_count = 0;
        for &block in self.preorder.iter().rev() {
            let inner = self.visits[block as usize].clone();
            let Some(outer) = self.visits.get_mut(inner.header as usize) else {
                loop_count += inner.loop_count;
                continue;
            };
            outer.loop_count += inner.loop_count;
            outer.body_entered_from =
                outer.body_entered_from.min(inner.entered_from.min(inner.body_entered_from));
        }
        let blank = Loop { header: NONE, parent: None, depth: 0, irreducible: false, inner_end: 0 };
        let mut loops = vec![blank; loop_count as usize];
        let mut innermost = vec![NONE; self.visits.len()];
        let mut next_outermost = 0;
        for &block in &self.preorder {
            let visit = &self.visits[block as usize];
            let parent = innermost.get(visit.header as usize).copied();
            if visit.loop_count == 0 {
                innermost[block as usize] = parent.unwrap_or(NONE);
                continue;
            }
            // A loop's `inner_end` grows as its inner loops take their ids.
            let next_id = parent.map_or(&mut next_outermost, |id| &mut loops[id as usize].inner_end);
            let id = std::mem::replace(next_id, *next_id + visit.loop_count);
            let depth = parent.map_or(1, |id| loops[id as usize].depth + 1);
            let irreducible = visit.body_entered_from < visit.number;
            loops[id as usize] = Loop { header: block, parent, depth, irreducible, inner_end: id + 1 };
            innermost[block as usize] = id;
        }
        let placed = self.preorder.iter().map(|&block| (innermost[block as usize], block));
        let own_blocks = Groups::new(loops.len(), placed.filter(|&(id, _)| id != NONE));
        LoopForest { loops, innermost, own_blocks }
    }
}
