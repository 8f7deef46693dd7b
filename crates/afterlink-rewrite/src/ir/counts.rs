//! Keeps counts adding up: as much arrives at each block as it runs, and as much leaves it.

use super::{Block, BlockId, Body, Target};
use crate::counts::scale;
use crate::ids::IdVec;

/// How often counts are pushed along all edges. Only loops need more than once, and what is then left is moved by paths.
const SWEEPS: usize = 3;

/// The blocks where control arrives other than by an edge, and how often.
pub(crate) type Arrivals = Vec<(BlockId, u64)>;

impl Body<'_, '_> {
    /// What the counts say of the entries, the landing pads and the cases of tables.
    pub fn arrivals(&self) -> Arrivals {
        let arriving = arriving(&self.blocks, &self.live_blocks());
        self.roots().into_iter().map(|id| (id, self.blocks[id].count.saturating_sub(arriving[id]))).collect()
    }

    /// The first block whose counts do not add up, if control comes in as `arrivals` say.
    pub fn unbalanced_block(&self, arrivals: &Arrivals) -> Option<BlockId> {
        let live = self.live_blocks();
        let mut arriving = arriving(&self.blocks, &live);
        arrivals.iter().for_each(|&(id, count)| arriving[id] = arriving[id].saturating_add(count));
        live.into_iter().find(|&id| {
            let block = &self.blocks[id];
            arriving[id] != block.count || ![0, block.count].contains(&leaving(block))
        })
    }
}

fn leaving(block: &Block) -> u64 {
    block.edges().fold(0, |sum, edge| sum.saturating_add(edge.count))
}

fn arriving(blocks: &IdVec<BlockId, Block>, sources: &[BlockId]) -> IdVec<BlockId, u64> {
    let mut arriving = blocks.side_table(0u64);
    for edge in sources.iter().flat_map(|&id| blocks[id].edges()) {
        if let Target::Block(to) = edge.target {
            arriving[to] = arriving[to].saturating_add(edge.count);
        }
    }
    arriving
}

/// The blocks that `starts` lead to through those that are `inside`, each before its successors but for loops.
pub(crate) fn reverse_postorder(
    blocks: &IdVec<BlockId, Block>,
    starts: impl IntoIterator<Item = BlockId>,
    is_inside: impl Fn(BlockId) -> bool,
) -> Vec<BlockId> {
    let (mut order, mut is_seen, mut path) = (Vec::new(), blocks.side_table(false), Vec::new());
    for start in starts {
        path.extend((!std::mem::replace(&mut is_seen[start], true)).then(|| (start, blocks[start].edges())));
        while let Some((id, edges)) = path.last_mut() {
            match edges.next().map(|edge| edge.target) {
                Some(Target::Block(next))
                    if is_inside(next) && !std::mem::replace(&mut is_seen[next], true) =>
                {
                    path.push((next, blocks[next].edges()));
                }
                Some(_) => {}
                None => {
                    order.push(*id);
                    path.pop();
                }
            }
        }
    }
    order.reverse();
    order
}

/// Makes the counts of the blocks that are `inside` add up to `arrivals`. Each branch keeps its odds as far as it can.
pub(crate) fn conserve(
    blocks: &mut IdVec<BlockId, Block>,
    arrivals: &[(BlockId, u64)],
    is_inside: impl Fn(BlockId) -> bool,
) {
    let order = reverse_postorder(blocks, arrivals.iter().map(|arrival| arrival.0), &is_inside);
    let mut arriving = arriving(blocks, &order);
    arrivals.iter().for_each(|&(id, count)| arriving[id] = arriving[id].saturating_add(count));
    for _ in 0..SWEEPS {
        for &id in &order {
            let (count, block) = (arriving[id], &mut blocks[id]);
            let (total, mut rest) = (leaving(block), count);
            // A block that ran and never left ends in a call that did not return.
            if std::mem::replace(&mut block.count, count) > 0 && total == 0 {
                continue;
            }
            let last = block.edges().count().saturating_sub(1);
            for (index, edge) in block.exit.terminator.edges_mut().enumerate() {
                let share = if index == last { rest } else { scale(edge.count, count, total).min(rest) };
                if let Target::Block(to) = edge.target {
                    arriving[to] = arriving[to].saturating_sub(edge.count).saturating_add(share);
                }
                (edge.count, rest) = (share, rest - share);
            }
        }
        if order.iter().all(|&id| arriving[id] == blocks[id].count) {
            return;
        }
    }
    let excess: Vec<_> =
        order.iter().map(|&id| (id, i128::from(arriving[id]) - i128::from(blocks[id].count))).collect();
    // What is added comes first, so that there is enough to take away.
    for sign in [1, -1] {
        for &(id, mut amount) in excess.iter().filter(|it| it.1.signum() == sign) {
            while amount != 0 {
                amount -= move_along_path(blocks, id, amount, &is_inside);
            }
        }
    }
}

/// Adds as much of `amount` as it can to the counts on one path from `start` to an end, and returns how much.
fn move_along_path(
    blocks: &mut IdVec<BlockId, Block>,
    start: BlockId,
    mut amount: i128,
    is_inside: &impl Fn(BlockId) -> bool,
) -> i128 {
    // Each step is a block, and the index of the edge that leaves it.
    let (mut path, mut is_seen) = (Vec::<(BlockId, Option<usize>)>::new(), blocks.side_table(false));
    let mut current = Some(start);
    while let Some(id) = current {
        is_seen[id] = true;
        let inner =
            |target| if let Target::Block(to) = target { Some(to).filter(|&to| is_inside(to)) } else { None };
        let usable = blocks[id].edges().enumerate().filter(|(_, edge)| {
            (amount > 0 || edge.count > 0) && inner(edge.target).is_none_or(|to| !is_seen[to])
        });
        current = match usable.max_by_key(|(_, edge)| edge.count) {
            _ if leaving(&blocks[id]) == 0 && blocks[id].count > 0 || blocks[id].edges().next().is_none() => {
                path.push((id, None));
                None
            }
            Some((index, edge)) => {
                path.push((id, Some(index)));
                inner(edge.target)
            }
            None => path.pop().map(|step| step.0),
        };
    }
    for &(id, index) in &path {
        let count = index.and_then(|index| blocks[id].edges().nth(index)).map(|edge| edge.count);
        amount = count.map_or(amount, |count| amount.max(-i128::from(count)));
    }
    let add = |count: &mut u64| *count = (i128::from(*count) + amount).clamp(0, u64::MAX.into()) as u64;
    for (id, index) in path {
        add(&mut blocks[id].count);
        if let Some(edge) = index.and_then(|index| blocks[id].exit.terminator.edges_mut().nth(index)) {
            add(&mut edge.count);
        }
    }
    amount
}
