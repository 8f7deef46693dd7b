//! Inlining, of as much of a callee as runs before it touches the stack.
//!
//! Such code cannot tell that its return address is missing, and the caller's frame rule stays true for it.
//! Where it needs more, the call is made late, into the middle of the callee:
//!
//! ```text
//! f:  test rdi, rdi          call f    becomes        test rdi, rdi
//!     jz   slow                                       jz   late
//!     mov  eax, [rdi]                                 mov  eax, [rdi]
//!     ret                                      next:  ...
//! slow:                                        late:  call slow
//!     push rbx ...                                    jmp  next
//! ```

use afterlink_analysis::{FunctionId, PinReason, function};
use afterlink_arch::{Abi, Control, Instruction, Operation, instructions_at};
use afterlink_elf::InputAddress;
use rustc_hash::FxHashMap;

use super::{Plan, calls, fold};
use crate::counts::{Weighted, scale};
use crate::ids::Id;
use crate::ir::{Block, BlockId, Body, Edge, Exit, InlineSite, Node, Op, Origin, Target, Terminator};

/// For each byte that inlining adds, it must save this many calls per million instructions.
const HEAT_PER_BYTE: f64 = 0.005;
/// The most bytes of a callee that are inlined.
const MAX_SIZE: u32 = 128;
/// The share of its calls that the inlined part must finish without a late call.
const MIN_COMPLETED: f64 = 0.6;
/// A block that runs in a smaller share of the calls is left to a late call.
const MIN_BLOCK_SHARE: f64 = 0.02;
/// What even an empty callee is charged, in bytes.
const MIN_GROWTH: usize = 8;

/// The code that stands in for calls to one function.
pub(super) struct Template {
    /// The entry's comes first. They name one another by position, and an edge to an entry is a late call.
    blocks: Vec<Block>,
    /// The callee's blocks that late calls lead to.
    pub late_entries: Vec<function::BlockId>,
    /// How often the callee was called, and how many of those calls this code sees through or passes on.
    calls: u64,
    completed: u64,
    /// About how many bytes each use adds.
    growth: usize,
}

/// Adds the callee and the count of each call that it replaces to `inlined`.
pub(super) fn run(body: &mut Body, plan: &Plan, inlined: &mut Vec<(u64, u64)>) -> u64 {
    let (function, before) = (body.function, inlined.len());
    let template_for = |node: &Node| {
        let id = plan.program.function_starting_at(calls::known_callee(function, node)?)?;
        plan.templates.get(&plan.program.functions[plan.folding.keeper(id)].address)
    };
    body.expand_nodes(
        |node| template_for(node).is_some(),
        |body, block, call| {
            let count = body.blocks[block].count;
            match template_for(&call)
                .filter(|it| it.pays(plan, count) && calls::is_replaceable(function, &call))
            {
                Some(template) => {
                    inlined.push((template.blocks[0].origin.address.0, count));
                    template.instantiate(body, block, call, plan.options.is_debuggable)
                }
                None => {
                    body.blocks[block].nodes.push(call);
                    block
                }
            }
        },
    );
    (inlined.len() - before) as u64
}

/// The templates of the functions that are called often enough, by their addresses.
pub(super) fn templates(plan: &Plan, pins: &mut [Option<PinReason>]) -> FxHashMap<u64, Template> {
    let calls = |id| {
        let twins = plan.folding.twins(id).iter();
        twins.fold(plan.counts.calls(id), |sum, &twin| sum.saturating_add(plan.counts.calls(twin)))
    };
    let is_candidate = |id: FunctionId| {
        let address = plan.program.functions[id].address;
        plan.has_own_copy(id)
            && !plan.program.may_be_detoured(address)
            && starts_without_stack(plan, address)
            && plan.is_hot(calls(id), HEAT_PER_BYTE * MIN_GROWTH as f64)
    };
    let templates = crate::recover::each(plan.program, pins, is_candidate, |id, function| {
        let callee = fold::weigh_with_twins(&plan.folding, plan.counts, id, function);
        Ok(callee.and_then(|(callee, _)| Some((callee.function.address(), Template::of(&callee, plan)?))))
    });
    templates.into_iter().flatten().collect()
}

/// A quick look that spares most functions from being recovered twice.
fn starts_without_stack(plan: &Plan, address: u64) -> bool {
    let first = instructions_at(plan.program.binary, address).find(|it| !it.is_landing_marker());
    first.is_some_and(|instruction| can_inline(&instruction, plan.program.abi))
}

fn can_inline(instruction: &Instruction, abi: &Abi) -> bool {
    let effect = instruction.effect();
    match instruction.control() {
        Control::Return => instruction.operation() == Operation::Return,
        Control::Jump(_) | Control::Branch(_) => true,
        // System calls and traps let others see the frame.
        _ => {
            instruction.is_plain()
                && effect.writes & abi.callee_saved == 0
                && !effect.touches(abi.stack_pointer.mask() | abi.link_register)
        }
    }
}

impl Template {
    fn of(callee: &Weighted, plan: &Plan) -> Option<Self> {
        let Weighted { function, cfg, flow, .. } = callee;
        // A late call is one more entry, at which the base of a table would be unknown.
        if !function.tables.is_empty()
            || function.parts.iter().any(|part| part.fde.is_none() || part.exceptions.is_some())
        {
            return None;
        }
        let chosen = choose_blocks(callee)?;
        let is_copied = cfg.blocks().map(|block| chosen.contains(&block)).collect();
        let mut body = Body::build(function, cfg, Some(flow), is_copied, false);
        let (mut blocks, mut late_entries, mut completed, mut growth) = (Vec::new(), Vec::new(), 0u64, 0);
        for &source in &chosen {
            let mut block = std::mem::take(&mut body.blocks[BlockId::copying(source)]);
            for (edge, &next) in block.exit.terminator.edges_mut().zip(cfg.successors(source)) {
                edge.target = match chosen.iter().position(|&it| it == next) {
                    Some(position) => Target::Block(BlockId::new(position)),
                    None if function.block(next).is_code() => {
                        late_entries.push(next);
                        Target::Entry(InputAddress(function.block(next).address))
                    }
                    None => {
                        completed = completed.saturating_add(edge.count);
                        edge.target
                    }
                };
            }
            if let (Terminator::Return, Some(last)) = (block.exit.terminator, block.nodes.last_mut()) {
                completed = completed.saturating_add(block.count);
                *last = vanished(&body, *last, plan.options.is_debuggable);
            }
            growth += (block.size() + body.short_jump_size() * block.edges().count() as u32) as usize;
            blocks.push(block);
        }
        late_entries.sort_unstable();
        late_entries.dedup();
        let (calls, growth) = (
            flow.entries[0].max(1),
            (growth + late_call_size(function.program.abi) * late_entries.len()).max(MIN_GROWTH),
        );
        (completed as f64 >= calls as f64 * MIN_COMPLETED).then_some(Self {
            blocks,
            late_entries,
            calls,
            completed,
            growth,
        })
    }

    /// Whether to use this at a call that ran `count` times.
    fn pays(&self, plan: &Plan, count: u64) -> bool {
        plan.is_hot(
            scale(count, self.completed.min(self.calls), self.calls),
            HEAT_PER_BYTE * self.growth as f64,
        )
    }

    /// Ends the block `caller` with blocks that stand in for `call`. Returns the block that they return to.
    fn instantiate(&self, body: &mut Body, caller: BlockId, call: Node, is_debuggable: bool) -> BlockId {
        let (count, frame, next) =
            (body.blocks[caller].count, call.frame, body.add_continuation(caller, &call));
        let entry = self.blocks[0].origin.address;
        let callee = calls::known_callee(body.function, &call).map_or(entry, InputAddress);
        let inlined = Some(
            body.inlines.push(InlineSite { call: call.origin, twin_distance: entry.distance_to(callee) }),
        );
        let returning = |count| {
            Exit::added_jump(Edge { target: Target::Block(next), count }, call.origin.following(), frame)
        };
        // Rounding up keeps what ran from looking cold.
        let share = |of: u64| scale(of, count, self.calls).max(u64::from(of > 0));

        let mut last = caller;
        let mut add_block = |body: &mut Body, origin: Origin, count| {
            last = body.add_block_after(last, Block::new(Origin { inlined, ..origin }, count));
            last
        };
        let ids: Vec<BlockId> =
            self.blocks.iter().map(|it| add_block(body, it.origin, share(it.count))).collect();
        let mut late_calls: Vec<(InputAddress, BlockId)> = Vec::new();
        for (block, &id) in self.blocks.iter().zip(&ids) {
            let mut exit = Exit { origin: Origin { inlined, ..block.exit.origin }, frame, ..block.exit };
            for edge in exit.terminator.edges_mut() {
                edge.count = share(edge.count);
                if let Target::Block(position) = edge.target {
                    edge.target = Target::Block(ids[position.index()]);
                } else if let Target::Entry(address) = edge.target {
                    let known = late_calls.iter().find(|late| late.0 == address).map(|late| late.1);
                    let late = known.unwrap_or_else(|| add_block(body, Origin::at(address.0), 0));
                    late_calls.extend(known.is_none().then_some((address, late)));
                    body.blocks[late].count = body.blocks[late].count.saturating_add(edge.count);
                    edge.target = Target::Block(late);
                }
            }
            let copy = &mut body.blocks[id];
            copy.nodes.extend(block.nodes.iter().map(|&it| Node {
                origin: Origin { inlined, ..it.origin },
                frame,
                ..it
            }));
            copy.exit =
                if matches!(exit.terminator, Terminator::Return) { returning(copy.count) } else { exit };
        }
        for (address, late) in late_calls {
            body.blocks[late].nodes =
                vec![body.node(Op::Call(Target::Entry(address)), call.origin.synthetic(), frame)];
            body.blocks[late].exit =
                Exit { origin: call.origin.synthetic(), ..returning(body.blocks[late].count) };
        }

        let mark = vanished(body, call, is_debuggable && !call.origin.is_synthetic);
        let first = Edge { target: Target::Block(ids[0]), count };
        body.blocks[caller].nodes.push(mark);
        body.blocks[caller].exit = Exit::added_jump(first, body.blocks[ids[0]].origin, frame);
        next
    }
}

/// What is left of a call or a return: nothing, or a `nop` for a debugger to stop at.
fn vanished(body: &Body, node: Node, is_debuggable: bool) -> Node {
    if is_debuggable { body.node(Op::Nop, node.origin, node.frame) } else { node.removed() }
}

/// A call and the jump back, each of which reaches as far as a patch.
fn late_call_size(abi: &Abi) -> usize {
    2 * abi.patch_size as usize
}

/// The blocks to inline: from the entry, the hottest that can be inlined and still fit.
fn choose_blocks(Weighted { function, cfg, flow, .. }: &Weighted) -> Option<Vec<function::BlockId>> {
    let (mut chosen, mut frontier, mut room) = (Vec::new(), vec![0], MAX_SIZE);
    while let Some(hottest) = (0..frontier.len()).max_by_key(|&at| flow.blocks[frontier[at] as usize]) {
        let id = frontier.swap_remove(hottest);
        let (block, count) = (function.block(id), flow.blocks[id as usize]);
        let is_plain = |instruction: &Instruction| {
            can_inline(instruction, function.program.abi)
                && !function.program.is_probe(instruction.address())
                && function.parts[block.part as usize]
                    .rule_at(instruction.address())
                    .is_some_and(|rule| rule.is_frameless())
        };
        // A bare return is smaller than the late call that would replace it.
        let is_wanted = block.size as usize <= late_call_size(function.program.abi)
            || count as f64 >= flow.entries[0] as f64 * MIN_BLOCK_SHARE;
        if block.is_code()
            && block.size <= room
            && is_wanted
            && !chosen.contains(&id)
            && function.body(block).iter().all(is_plain)
        {
            room -= block.size;
            chosen.push(id);
            frontier.extend(cfg.successors(id));
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}
