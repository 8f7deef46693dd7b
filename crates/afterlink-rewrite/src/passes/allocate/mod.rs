//! Register allocation for a region of a body, which `frameless` and `propagate` share.
//!
//! The region's code is the *source*. Its registers, and the slots of a frame that is to go, are *locations*. The
//! allocator walks the blocks forwards with a [`State`] that says what holds each location's value. A move, a constant,
//! a save and a restore only change that state. Other instructions get the registers that hold their operands. On each
//! edge out of the region, a *stub* puts the live values where the source has them.

mod block;
mod join;
mod needs;
mod state;
mod steps;
mod transfers;

use afterlink_arch::{Mask, Rename};

use self::needs::Liveness;
use self::state::{Location, Set, State};
use self::steps::Steps;
use self::transfers::Writer;
use super::Plan;
use crate::ids::{Id, IdVec};
use crate::ir::{self, Block, BlockId, Body, Exit, Op, Target, Terminator};

/// How often the allocator starts again with one more slot in memory, or one more register for a loop.
const MAX_ATTEMPTS: usize = 24;

/// The blocks to work on.
pub(super) struct Region {
    /// In reverse postorder.
    pub blocks: Vec<BlockId>,
    positions: IdVec<BlockId, Option<u32>>,
    /// Whether control also arrives from outside, in the source's state. An edge to such a block leaves the region.
    is_start: Vec<bool>,
    /// Whether it starts at the function's entry, and is to run with no frame.
    is_frameless: bool,
    /// See [`rare_arguments`].
    rare_arguments: Mask,
}

/// The registers that unseen callees are taken not to read, but that `body` may have set for one.
pub(super) fn rare_arguments(body: &Body) -> Mask {
    let rename = body.function.program.arch.renaming();
    let named = body.blocks.iter().flat_map(|block| &block.nodes).map(|node| match &node.op {
        Op::Original(instruction) => rename.named_registers(instruction),
        _ => 0,
    });
    named.fold(0, |all, set| all | set) & rename.rare_arguments()
}

impl Region {
    /// The blocks that are `inside`, as far as `starts` lead to them.
    pub fn new(
        body: &Body,
        starts: &[BlockId],
        is_inside: impl Fn(BlockId) -> bool,
        is_frameless: bool,
        rare_arguments: Mask,
    ) -> Self {
        let mut is_start = body.blocks.side_table(false);
        starts.iter().for_each(|&id| is_start[id] = true);
        let blocks =
            ir::reverse_postorder(&body.blocks, starts.iter().copied(), |id| is_inside(id) && !is_start[id]);
        let mut positions = body.blocks.side_table(None);
        blocks.iter().zip(0..).for_each(|(&id, position)| positions[id] = Some(position));
        Self {
            is_start: blocks.iter().map(|&id| is_start[id]).collect(),
            blocks,
            positions,
            is_frameless,
            rare_arguments,
        }
    }

    /// The position of the block that an edge to `target` leads to, unless it leaves the region.
    pub fn inner(&self, target: Target) -> Option<usize> {
        let Target::Block(id) = target else { return None };
        let position = (*self.positions.get(id.index())?)? as usize;
        (!self.is_start[position]).then_some(position)
    }
}

/// What stands for one block of a region. The edges of `block` still name the source's blocks.
pub(super) struct Allocated {
    pub block: Block,
    /// For each edge, the code to run on it.
    pub stubs: [Option<Block>; 2],
}

/// Why an attempt failed.
enum Failure {
    /// The current block cannot be part of the region.
    Block,
    /// No register is free, unless this slot is kept in memory.
    NeedsMemory(Location),
    /// In the loop of the block at this position, these locations need registers of their own.
    Varying(usize, Set),
}

/// What all blocks of an attempt share.
struct Context<'r> {
    region: &'r Region,
    rename: &'static dyn Rename,
    steps: Steps,
    liveness: Liveness,
    /// The slots that are written as in the source. The values of all others stay in registers.
    stored: Set,
    /// By position: the locations that must have a register to themselves at the start of the block.
    varying: Vec<Set>,
    plan: &'r Plan<'r>,
}

impl Context<'_> {
    /// Drops what `state` knows of the values that are not `live`, to keep claims short. A debugger may still show them.
    fn forget_dead(&self, state: &mut State, live: Set) {
        if !self.plan.options.is_debuggable {
            state.forget_dead(&self.steps, live);
        }
    }
}

/// Returns the new blocks by position, with `None` for those that can no longer run, or else a block that must leave
/// the region. Of `body` only the tables of rules and differences grow.
pub(super) fn run(body: &mut Body, plan: &Plan, region: &Region) -> Result<Vec<Option<Allocated>>, BlockId> {
    let rename = body.function.program.arch.renaming();
    let steps = Steps::new(body, region, rename, plan.options.is_debuggable)?;
    let liveness = Liveness::new(body, region, &steps);
    let (stored, varying) = (steps.addressed, join::written_in_loops(body, region, &steps));
    let mut context = Context { region, rename, steps, liveness, stored, varying, plan };
    for attempt in 1.. {
        let mut position = 0;
        let failure = match allocate(body, &context, &mut position) {
            Ok(allocated) => return Ok(allocated),
            Err(failure) => failure,
        };
        let id = region.blocks[position];
        // A save on every run of the region is too much to pay for a block that few of them reach.
        let is_usual = body.blocks[id].count >= body.blocks[region.blocks[0]].count / 4;
        match failure {
            _ if attempt == MAX_ATTEMPTS => return Err(id),
            Failure::NeedsMemory(slot) if is_usual => context.stored |= 1 << slot,
            Failure::Varying(header, set) if set & !context.varying[header] != 0 => {
                context.varying[header] |= set
            }
            _ => return Err(id),
        }
    }
    unreachable!("the attempts are counted")
}

/// One attempt. `position` says at which block it failed.
fn allocate(
    body: &mut Body,
    context: &Context,
    position: &mut usize,
) -> Result<Vec<Option<Allocated>>, Failure> {
    let (region, count) = (context.region, context.region.blocks.len());
    let (mut starts, mut ends) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let mut arrivals: Vec<Vec<(u64, State)>> = vec![Vec::new(); count];
    for (index, &id) in region.blocks.iter().enumerate() {
        *position = index;
        let start = match &arrivals[index][..] {
            _ if region.is_start[index] => Some(State::new(&context.steps)),
            [] => None,
            arriving => Some(join::state_at(body, context, index, arriving)?),
        };
        let end = start
            .clone()
            .map(|state| Writer::new(body, context, id, state).write_block(index))
            .transpose()?;
        for (edge, state) in
            end.iter().flat_map(|(block, state)| block.edges().map(move |edge| (edge, state)))
        {
            if let Some(next) = region.inner(edge.target).filter(|&next| next > index) {
                arrivals[next].push((edge.count, state.clone()));
            }
        }
        starts.push(start);
        ends.push(end);
    }

    let mut allocated = Vec::with_capacity(count);
    for (index, end) in ends.into_iter().enumerate() {
        *position = index;
        allocated.push(
            end.map(|(block, state)| connect(body, context, index, block, &state, &starts)).transpose()?,
        );
    }
    Ok(allocated)
}

/// Adds the code that takes `state`, in which the `block` at `position` ends, to the states of its successors.
fn connect(
    body: &mut Body,
    context: &Context,
    position: usize,
    mut block: Block,
    state: &State,
    starts: &[Option<State>],
) -> Result<Allocated, Failure> {
    let (id, mut stubs) = (context.region.blocks[position], [None, None]);
    for (edge, stub) in block.edges().zip(&mut stubs) {
        let inner = context.region.inner(edge.target);
        let goal = inner
            .map(|next| starts[next].as_ref().map(|goal| (next, goal)).ok_or(Failure::Block))
            .transpose()?;
        let mut code =
            Writer::new(body, context, id, state.clone()).write_edge(position, edge.target, goal)?;
        let builds_frame = context.region.is_frameless && inner.is_none();
        if code.nodes.is_empty() {
            continue;
        } else if matches!(block.exit.terminator, Terminator::Jump(_)) && !builds_frame {
            // The jump keeps its place before the added code, for a debugger to stop at.
            let Exit { origin, frame, .. } = block.exit;
            let op = if context.plan.starts_statement(origin.address) { Op::Nop } else { Op::Removed };
            block.nodes.extend((!origin.is_synthetic).then(|| body.node(op, origin, frame)));
            block.nodes.append(&mut code.nodes);
            block.exit = Exit { terminator: block.exit.terminator, ..code.exit };
        } else {
            (code.count, code.exit.terminator) = (edge.count, Terminator::Jump(edge));
            *stub = Some(code);
        }
    }
    Ok(Allocated { block, stubs })
}

impl Allocated {
    /// Makes the block with this `id` the new one, and adds its stubs. `redirect` gives each edge its final target.
    pub fn place(self, body: &mut Body, id: BlockId, redirect: impl Fn(Target) -> Target) {
        let Self { mut block, stubs } = self;
        for (edge, stub) in block.exit.terminator.edges_mut().zip(stubs) {
            edge.target = redirect(edge.target);
            if let Some(mut stub) = stub {
                stub.exit.terminator = Terminator::Jump(*edge);
                edge.target = Target::Block(body.add_block_after(id, stub));
            }
        }
        body.replace_block(id, block);
    }
}
