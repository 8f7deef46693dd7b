//! Graph traversals. They keep their own stacks, so a graph's depth is no limit.

use crate::Cfg;

/// An event of a depth-first search. Roots have no parent.
pub(crate) enum Step {
    Enter {
        block: u32,
        parent: Option<u32>,
    },
    /// An edge to a block that was entered earlier.
    Revisit {
        edge: u32,
    },
    Leave {
        block: u32,
        parent: Option<u32>,
    },
}

/// Searches from each root in turn over the edges that `follow` accepts, in list order.
#[inline]
pub(crate) fn depth_first(
    cfg: &Cfg,
    roots: impl Iterator<Item = u32>,
    follow: impl Fn(u32) -> bool,
    mut visit: impl FnMut(Step),
) {
    let mut entered = vec![false; cfg.block_count()];
    let mut path = Vec::with_capacity(cfg.block_count().min(64));
    for root in roots {
        if std::mem::replace(&mut entered[root as usize], true) {
            continue;
        }
        visit(Step::Enter { block: root, parent: None });
        path.push((root, cfg.out_edges(root)));
        while let Some(&mut (block, ref mut edges)) = path.last_mut() {
            let Some(edge) = edges.find(|&edge| follow(edge)) else {
                path.pop();
                visit(Step::Leave { block, parent: path.last().map(|frame| frame.0) });
                continue;
            };
            let target = cfg.target(edge);
            if std::mem::replace(&mut entered[target as usize], true) {
                visit(Step::Revisit { edge });
            } else {
                visit(Step::Enter { block: target, parent: Some(block) });
                path.push((target, cfg.out_edges(target)));
            }
        }
    }
}

impl Cfg {
    /// The edges that lead to a block on the current path of a depth-first search, in the order met.
    ///
    /// The search takes entries and successors in list order. Unreachable blocks contribute nothing.
    pub fn back_edges(&self) -> Vec<u32> {
        let mut on_path = vec![false; self.block_count()];
        let mut edges = Vec::new();
        depth_first(
            self,
            self.entries().iter().copied(),
            |_| true,
            |step| match step {
                Step::Enter { block, .. } => on_path[block as usize] = true,
                Step::Leave { block, .. } => on_path[block as usize] = false,
                Step::Revisit { edge } if on_path[self.target(edge) as usize] => edges.push(edge),
                Step::Revisit { .. } => {}
            },
        );
        edges
    }

    /// The reachable blocks, each before its successors except along [`Cfg::back_edges`].
    pub fn reverse_postorder(&self) -> Vec<u32> {
        let mut order = Vec::with_capacity(self.block_count());
        depth_first(
            self,
            self.entries().iter().copied(),
            |_| true,
            |step| {
                if let Step::Leave { block, .. } = step {
                    order.push(block);
                }
            },
        );
        order.reverse();
        order
    }
}

/// The blocks that some starting points reach.
pub(crate) struct Reached(Vec<bool>);

impl Reached {
    pub(crate) fn new(
        cfg: &Cfg,
        starts: impl IntoIterator<Item = u32>,
        follow: impl Fn(u32) -> bool,
    ) -> Self {
        let mut reached = Reached(vec![false; cfg.block_count()]);
        reached.extend(cfg, starts, follow);
        reached
    }

    pub(crate) fn has(&self, block: u32) -> bool {
        self.0[block as usize]
    }

    /// Adds the starts and what they reach over edges that `follow` accepts.
    pub(crate) fn extend(
        &mut self,
        cfg: &Cfg,
        starts: impl IntoIterator<Item = u32>,
        follow: impl Fn(u32) -> bool,
    ) {
        let mut claim = |block: &u32| !std::mem::replace(&mut self.0[*block as usize], true);
        let mut pending: Vec<u32> = starts.into_iter().filter(&mut claim).collect();
        while let Some(block) = pending.pop() {
            let targets = cfg.out_edges(block).filter(|&edge| follow(edge)).map(|edge| cfg.target(edge));
            pending.extend(targets.filter(&mut claim));
        }
    }
}
