//! Case promotion: a test for the usual case of a hot switch, and a direct jump to it.

use afterlink_analysis::function::{self, PrivateDispatch};
use afterlink_arch::Condition;
use afterlink_elf::InputAddress;

use super::Plan;
use crate::counts::Weighted;
use crate::ir::{Block, BlockId, Body, Edge, Exit, Op, Origin, TableId, Target, Terminator};

/// How often, per million instructions, a switch must run to be tested.
const HEAT: f64 = 1.0;
const MIN_SHARE: f64 = 0.7;

/// The case that a dispatch mostly takes.
struct UsualCase {
    dispatch: PrivateDispatch,
    index: u32,
    source: function::BlockId,
    count: u64,
}

pub(super) fn run(body: &mut Body, plan: &Plan, weighted: &Weighted) -> u64 {
    let mut promoted = 0;
    for id in body.blocks.ids() {
        let block = &body.blocks[id];
        // A synthetic load is what an earlier promotion left for the other cases.
        if let Terminator::Switch(table) = block.exit.terminator
            && plan.is_hot(block.count, HEAT)
            && let Some(load) = block.nodes.iter().rposition(|node| matches!(node.op, Op::LoadEntry(..)))
            && !block.nodes[load].origin.is_synthetic
            && let Some(case) = usual_case(weighted, block.nodes[load].origin.address, block.count)
        {
            promote(body, id, load, table, &case);
            promoted += 1;
        }
    }
    promoted
}

/// The usual case of the dispatch whose load is at `load`, and which runs `total` times.
fn usual_case(
    Weighted { function, cfg, flow, .. }: &Weighted,
    load: InputAddress,
    total: u64,
) -> Option<UsualCase> {
    let function::Terminator::Dispatch(dispatch) =
        &function.block(function.block_containing(load.0)?).terminator
    else {
        return None;
    };
    // The counts of a junction are those of all its jumps together.
    let private =
        dispatch.private.filter(|it| it.load.is_compact && cfg.in_edges(dispatch.junction).len() <= 1)?;
    let edge = cfg.out_edges(dispatch.junction).max_by_key(|&edge| flow.edges[edge as usize])?;
    let (source, count) = (cfg.target(edge), flow.edges[edge as usize].min(total));
    let targets = &function.tables[private.table as usize].targets;
    let mut indices = (0..).zip(targets).filter(|&(_, &target)| target == function.block(source).address);
    let (index, _) = indices.next().filter(|_| indices.next().is_none())?;
    (count as f64 >= total as f64 * MIN_SHARE).then_some(UsualCase {
        dispatch: private,
        index,
        source,
        count,
    })
}

/// Moves the dispatch of the block `id`, whose load is at `position`, to a block for the other cases.
fn promote(body: &mut Body, id: BlockId, position: usize, table: TableId, case: &UsualCase) {
    let block = &mut body.blocks[id];
    let (mut dispatch, load) = (block.split_off(position), case.dispatch.load);
    block.nodes.pop_if(|node| matches!(node.op, Op::Guard(..)));
    let (origin, frame, again) = (dispatch[0].origin, dispatch[0].frame, dispatch[0].origin.synthetic());
    dispatch[0].origin = again;
    let mut other = Block::new(again, block.count.saturating_sub(case.count));
    other.exit = block.exit;

    // The test stands between the load and whatever bounded its index.
    let guard = body.guard(PrivateDispatch { is_bounded: false, ..case.dispatch }, table);
    other.nodes = guard.map(|guard| body.node(guard, again, frame)).into_iter().chain(dispatch).collect();
    let taken = Edge { count: other.count, target: Target::Block(body.add_block_after(id, other)) };

    // The register gets its value all the same: a compiler may jump through it again.
    let address = body.function.block(case.source).address;
    let label = Target::Original(InputAddress(address));
    let mut usual = Block::new(again, case.count);
    usual.nodes.extend(load.target.map(|register| body.node(Op::LoadAddress(register, label), again, frame)));
    let edge = Edge { target: body.target(case.source), count: case.count };
    usual.exit = Exit::added_jump(edge, Origin::at(address), body.frame_at_start(case.source));
    let fall = Edge { target: Target::Block(body.add_block_after(id, usual)), count: case.count };

    let test = body.node(Op::Compare(load.index, case.index), origin, frame);
    let terminator = Terminator::Branch { condition: Condition::NotEqual, taken, fall };
    body.blocks[id].nodes.push(test);
    body.blocks[id].exit = Exit { terminator, origin: again, frame };
}
