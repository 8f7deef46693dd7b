//! Frameless fast paths: shrink-wrapping, with the saved registers renamed to free ones.
//!
//! The paths from the entry to a return that call nothing get a version of their own, which saves no registers and
//! leaves the stack pointer alone. Each way off them runs a stub, which builds the frame that the function would have
//! by then and goes on in the ordinary copy.
//!
//! ```text
//! f:    push rbx            becomes          mov  rax, [rdi]
//!       mov  rbx, rdi                        test rax, rax
//!       mov  rax, [rbx]                      jz   stub
//!       test rax, rax                        ret
//!       jz   slow                     stub:  push rbx
//!       pop  rbx                             mov  rbx, rdi
//!       ret                           slow:  ...
//! ```

use afterlink_arch::{Control, Operation};

use super::Plan;
use super::allocate::{self, Allocated, Region};
use super::drop_guards::relies_on_predecessor;
use crate::ids::{Id, IdVec};
use crate::ir::{self, Block, BlockId, Body, Op, Target, Terminator};

/// For each byte that it adds, a fast path must save this many instructions per million.
const HEAT_PER_BYTE: f64 = 0.004;
/// What a block and a stub are taken to add besides their code: claims, CFI and a piece of the map.
const BLOCK_OVERHEAD: u32 = 8;
/// What even the smallest fast path is charged, in bytes.
const MIN_GROWTH: u32 = 32;
/// A block that runs in a smaller share of the calls is left to the ordinary copy.
const MIN_BLOCK_SHARE: f64 = 0.01;
const MAX_BLOCKS: usize = 96;
/// How many blocks may turn out not to fit, before the function is left as it is.
const MAX_EXCLUSIONS: usize = 12;

/// Returns whether the function has got a fast path.
pub(super) fn run(body: &mut Body, plan: &Plan) -> u64 {
    let calls = body.blocks[BlockId::ENTRY].count;
    let is_stress = plan.counts.scrambler(0).is_some();
    if !(is_stress || plan.is_hot(calls.saturating_mul(4), HEAT_PER_BYTE * f64::from(MIN_GROWTH)))
        || !is_callable(body)
    {
        return 0;
    }
    let main_part = || body.function.blocks.iter().filter(|block| block.part == 0);
    let makes_calls =
        main_part().flat_map(|block| body.function.body(block)).any(|it| it.control().is_call());
    let is_fit = |block: &Block| {
        let is_usual = is_stress || block.count > 0 && block.count as f64 >= calls as f64 * MIN_BLOCK_SHARE;
        is_usual
            && calls_nothing(block, makes_calls && block.exit.frame.part == 0)
            && !block.successors().any(|next| relies_on_predecessor(body, next))
    };
    let mut is_inside: IdVec<BlockId, bool> = body.blocks.iter().map(is_fit).collect();
    for _ in 0..MAX_EXCLUSIONS {
        let Some(region) = paths_to_returns(body, &mut is_inside) else { break };
        match allocate::run(body, plan, &region) {
            Ok(allocated) => return adopt(body, plan, &region, allocated).into(),
            Err(id) => is_inside[id] = false,
        }
    }
    0
}

/// Whether only calls lead to the entry, and with the stack as usual.
fn is_callable(body: &Body) -> bool {
    let (function, entry) = (body.function, Target::Block(BlockId::ENTRY));
    let is_bare = |rule| body.rules[rule].registers.len() == usize::from(body.call_depth() != 0);
    function.program.starts_frame(function.address())
        && body.frame_at_entry().rule.is_some_and(is_bare)
        && !body.resumed.contains(&BlockId::ENTRY)
        && !body.blocks.iter().flat_map(Block::edges).any(|edge| edge.target == entry)
        && !body.tables.iter().any(|table| table.entries.contains(&entry))
}

/// A quick look, which spares the allocator most blocks that it would refuse.
fn calls_nothing(block: &Block, function_makes_calls: bool) -> bool {
    let is_plain = |op: &Op| match op.instruction() {
        Some(it) if it.control() == Control::Return => it.operation() == Operation::Return,
        // In a function that makes calls, an indirect jump cannot carry on with values below the stack pointer.
        Some(it) => it.is_plain() || it.control() == Control::IndirectJump && function_makes_calls,
        None => matches!(op, Op::Removed | Op::Nop | Op::Discard(_)),
    };
    !matches!(block.exit.terminator, Terminator::Unreachable | Terminator::Switch(_))
        && block.nodes.iter().all(|node| is_plain(&node.op))
}

/// The blocks that are `inside`, and lie on a path from the entry to a return or a tail call. It strikes out the rest.
fn paths_to_returns(body: &Body, is_inside: &mut IdVec<BlockId, bool>) -> Option<Region> {
    is_inside[BlockId::ENTRY].then_some(())?;
    let mut reached = ir::reverse_postorder(&body.blocks, [BlockId::ENTRY], |id| is_inside[id]);
    if reached.len() > MAX_BLOCKS {
        reached.sort_by_key(|&id| (id != BlockId::ENTRY, std::cmp::Reverse(body.blocks[id].count)));
        reached.truncate(MAX_BLOCKS);
    }
    is_inside.fill(false);
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for &id in reached.iter().rev() {
            let leads_on = |target| match target {
                Target::Block(next) => is_inside[next],
                other => matches!(other, Target::Entry(_)),
            };
            let block = &body.blocks[id];
            if !is_inside[id]
                && (block.edges().next().is_none() || block.edges().any(|edge| leads_on(edge.target)))
            {
                (is_inside[id], has_grown) = (true, true);
            }
        }
    }
    is_inside[BlockId::ENTRY].then_some(())?;
    let region =
        Region::new(body, &[BlockId::ENTRY], |id| is_inside[id], true, allocate::rare_arguments(body));
    let moves_stack = |op: &Op| {
        op.instruction().is_some_and(|it| {
            it.is_plain() && it.effect().writes & body.function.program.abi.stack_pointer.mask() != 0
        })
    };
    let has_frame =
        region.blocks.iter().flat_map(|&id| &body.blocks[id].nodes).any(|node| moves_stack(&node.op));
    has_frame.then_some(region)
}

/// Makes `allocated` the function's fast path, if that pays.
fn adopt(body: &mut Body, plan: &Plan, region: &Region, mut allocated: Vec<Option<Allocated>>) -> bool {
    count_runs(region, &mut allocated);
    let (mut saved, mut growth) = (0.0, 0i64);
    for (&id, new) in region.blocks.iter().zip(&allocated) {
        let (Some(Allocated { block, stubs }), source) = (new, &body.blocks[id]) else { continue };
        saved += block.count as f64 * (f64::from(source.instructions()) - f64::from(block.instructions()));
        let is_replaced = block.count == source.count;
        growth +=
            i64::from(block.size() + BLOCK_OVERHEAD) - if is_replaced { i64::from(source.size()) } else { 0 };
        for (edge, stub) in block.edges().zip(stubs).filter_map(|(edge, stub)| Some((edge, stub.as_ref()?))) {
            saved -= edge.count as f64 * (f64::from(stub.instructions()) + 0.5);
            growth += i64::from(2 * (stub.size() + BLOCK_OVERHEAD));
        }
    }
    let pays = plan.is_hot(saved.max(0.0) as u64, HEAT_PER_BYTE * growth.max(MIN_GROWTH.into()) as f64);
    if !pays && plan.counts.scrambler(0).is_none() {
        return false;
    }

    let mut ids = vec![BlockId::ENTRY];
    for _ in 1..allocated.len() {
        ids.push(body.add_block_after(ids[ids.len() - 1], Block::default()));
    }
    for (position, new) in allocated.into_iter().enumerate() {
        let Some(new) = new else { continue };
        let source = &mut body.blocks[region.blocks[position]];
        source.count = source.count.saturating_sub(new.block.count);
        for edge in source.exit.terminator.edges_mut() {
            let moved = new.block.edges().find(|it| it.target == edge.target).map_or(0, |it| it.count);
            edge.count = edge.count.saturating_sub(moved);
        }
        new.place(body, ids[position], |target| {
            region.inner(target).map_or(target, |next| Target::Block(ids[next]))
        });
    }
    true
}

/// Gives the blocks, which have the source's counts, the share of those that stays on the fast path.
fn count_runs(region: &Region, allocated: &mut [Option<Allocated>]) {
    let outside = Target::Block(BlockId::new(allocated.len()));
    let mut graph: IdVec<BlockId, Block> = (0..=allocated.len()).map(|_| Block::default()).collect();
    for (new, outline) in allocated.iter().zip(graph.iter_mut()) {
        let Some(Allocated { block, .. }) = new else { continue };
        (outline.count, outline.exit) = (block.count, block.exit);
        for edge in outline.exit.terminator.edges_mut() {
            edge.target = region.inner(edge.target).map_or(outside, |next| Target::Block(BlockId::new(next)));
        }
    }
    let calls = graph[BlockId::ENTRY].count;
    ir::conserve(&mut graph, &[(BlockId::ENTRY, calls)], |id| Target::Block(id) != outside);
    for (new, outline) in allocated.iter_mut().zip(graph.iter()) {
        let Some(Allocated { block, .. }) = new else { continue };
        block.count = outline.count;
        block
            .exit
            .terminator
            .edges_mut()
            .zip(outline.edges())
            .for_each(|(edge, counted)| edge.count = counted.count);
    }
}
