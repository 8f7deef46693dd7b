//! The code that stands in for calls to one function.

use afterlink_arch::{Control, Instruction, Mask, Operation, Register};
use afterlink_elf::InputAddress;
use afterlink_elf::unwind::{Cfa, Saved};
use smallvec::SmallVec;

use super::{HEAT_PER_BYTE, MIN_GROWTH};
use crate::counts::scale;
use crate::ids::{Id, IdVec};
use crate::ir::{
    self, Block, BlockId, Body, Difference, DifferenceId, Edge, Exit, FrameState, InlineId, InlineSite, Node,
    Op, Origin, RuleId, Target, Terminator,
};
use crate::passes::Plan;
use crate::passes::drop_guards::relies_on_predecessor;

/// The most bytes of a callee that are inlined.
const MAX_SIZE: u32 = 160;
/// The share of its calls that the inlined part must finish without a late call.
const MIN_COMPLETED: f64 = 0.5;
/// A block that runs in a smaller share of the calls is left to a late call.
const MIN_BLOCK_SHARE: f64 = 0.02;

/// Registers by their DWARF numbers, each with the offset from the caller's stack pointer at which it is saved.
pub(super) type Saves = SmallVec<[(u16, i64); 2]>;

/// The ids in its blocks index its own lists.
pub(in crate::passes) struct Template {
    pub function: InputAddress,
    pub level: u8,
    /// The entry's comes first. A block that ends with a call is a late call, and returns like any other.
    pub(super) blocks: IdVec<BlockId, Block>,
    pub(super) inlines: IdVec<InlineId, InlineSite>,
    pub(super) differences: IdVec<DifferenceId, Difference>,
    /// What the CFI must say besides the caller's own.
    pub(super) saves: IdVec<RuleId, Saves>,
    /// The blocks of the callee's body that late calls lead to.
    pub resumed: Vec<BlockId>,
    /// How many of the callee's calls this code sees through or passes on.
    completed: u64,
    /// About how many bytes each use adds.
    growth: usize,
}

impl Template {
    /// The template for the function of `body`, if enough of its calls need no frame.
    pub fn of(body: &mut Body, plan: &Plan, level: u8) -> Option<Self> {
        let function = body.function;
        if function.parts.iter().any(|part| part.fde.is_none() || part.exceptions.is_some()) {
            return None;
        }
        let (chosen, calls) = (choose_blocks(body, plan)?, body.blocks[BlockId::ENTRY].count);
        let mut template = Self {
            function: InputAddress(function.address()),
            level,
            blocks: IdVec::default(),
            inlines: IdVec::default(),
            differences: IdVec::default(),
            saves: IdVec::default(),
            resumed: Vec::new(),
            completed: 0,
            growth: 0,
        };
        for &id in &chosen {
            let block = template.import(body, &body.blocks[id], plan.options.is_debuggable)?;
            template.blocks.push(block);
        }
        template.add_late_calls(body, &chosen)?;
        ir::conserve(&mut template.blocks, &[(BlockId::ENTRY, calls)], |_| true);

        for block in template.blocks.iter() {
            let is_late = block.nodes.iter().any(|node| matches!(node.op, Op::LateCall(..)));
            if matches!(block.exit.terminator, Terminator::Return) && !is_late {
                template.completed = template.completed.saturating_add(block.count);
            }
            // A late call needs a jump back, which reaches as far as a patch.
            let jumps = if is_late { function.program.abi.patch_size as u32 } else { body.short_jump_size() };
            template.growth +=
                (block.size() + jumps * block.edges().count().max(is_late.into()) as u32) as usize;
        }
        template.growth = template.growth.max(MIN_GROWTH);
        (template.inlines, template.differences) =
            (std::mem::take(&mut body.inlines), std::mem::take(&mut body.differences));
        (template.completed as f64 >= calls as f64 * MIN_COMPLETED).then_some(template)
    }

    pub(super) fn calls(&self) -> u64 {
        self.blocks[BlockId::ENTRY].count.max(1)
    }

    /// Whether to use this at a call that ran `count` times.
    pub(super) fn pays(&self, plan: &Plan, count: u64) -> bool {
        plan.is_hot(
            scale(count, self.completed.min(self.calls()), self.calls()),
            HEAT_PER_BYTE * self.growth as f64,
        )
    }

    /// Whether the CFI of a call with this `frame` can tell where the template saves registers. A landing pad would
    /// need them back in place, and the checker follows the `table_bases` only through registers.
    pub(super) fn fits(&self, body: &Body, frame: FrameState, table_bases: impl Fn() -> Mask) -> bool {
        let numbers = body.function.program.abi.dwarf_numbers;
        let Some(rule) = frame.rule.map(|rule| &body.rules[rule]) else { return false };
        self.saves.iter().flatten().all(|&(register, _)| {
            body.original_pad(frame).is_none()
                && Register::all_in(table_bases()).all(|base| u16::from(numbers[base.index()]) != register)
                && rule.registers.iter().all(|saved| matches!(saved.1, Saved::At(_)))
                && matches!(rule.cfa, Cfa::Register(base, _)
                    if base == rule.machine.stack_pointer || base != register && rule.saved(register).is_some())
        })
    }

    fn import_frame(&mut self, body: &Body, frame: FrameState) -> Option<FrameState> {
        let saves = saves_of(body, frame)?;
        let known = self.saves.iter().position(|it| *it == saves).map(RuleId::new);
        Some(FrameState {
            rule: Some(known.unwrap_or_else(|| self.saves.push(saves))),
            ..FrameState::default()
        })
    }

    /// `block` as it runs with no return address on the stack.
    fn import(&mut self, body: &Body, block: &Block, is_debuggable: bool) -> Option<Block> {
        let mut copy = Block::new(block.origin, block.count);
        for node in &block.nodes {
            let node = Node { frame: self.import_frame(body, node.frame)?, ..*node };
            match node.op.instruction() {
                Some(instruction) if instruction.control() == Control::Return => {
                    copy.nodes.push(vanished(body, node, is_debuggable));
                    let garbage = body.function.program.returned_garbage(node.origin.address.0);
                    copy.nodes.push(body.node(Op::Discard(garbage), node.origin.synthetic(), node.frame));
                }
                Some(instruction) => {
                    let changed = without_return_address(body, instruction)?;
                    copy.nodes
                        .push(changed.map_or(node, |it| body.node(Op::Changed(it), node.origin, node.frame)));
                }
                None => copy.nodes.push(node),
            }
        }
        copy.exit = Exit { frame: self.import_frame(body, block.exit.frame)?, ..block.exit };
        Some(copy)
    }

    /// Numbers the targets of the blocks, which are the body's `chosen` ones. Any other target gets a late call.
    fn add_late_calls(&mut self, body: &Body, chosen: &[BlockId]) -> Option<()> {
        let mut targets: Vec<Target> = chosen.iter().map(|&id| Target::Block(id)).collect();
        for id in self.blocks.ids() {
            let mut exit = self.blocks[id].exit;
            for Edge { target, .. } in exit.terminator.edges_mut() {
                if !targets.contains(target) {
                    targets.push(*target);
                    let late = self.late_call(body, *target, exit.frame)?;
                    self.blocks.push(late);
                }
                *target = Target::Block(BlockId::new(targets.iter().position(|it| it == target)?));
            }
            self.blocks[id].exit = exit;
        }
        Some(())
    }

    fn late_call(&mut self, body: &Body, target: Target, frame: FrameState) -> Option<Block> {
        let (origin, op) = match target {
            Target::Block(id) => {
                self.resumed.push(id);
                (body.blocks[id].origin, Op::LateCall(Target::Resume(self.function, id), None))
            }
            Target::Original(address) => (Origin::at(address.0), Op::LateCall(target, None)),
            // What stands for that entry would pass for a way around it.
            Target::Entry(address) if body.function.program.may_be_detoured(address.0) => return None,
            Target::Entry(address) => (Origin::at(address.0), Op::Call(target)),
            _ => return None,
        };
        let mut block = Block::new(origin, 0);
        block.nodes.push(body.node(op, Origin::default(), frame));
        block.exit.terminator = Terminator::Return;
        Some(block)
    }
}

/// What is left of a call or a return: nothing, or a `nop` for a debugger to stop at.
pub(super) fn vanished(body: &Body, node: Node, is_debuggable: bool) -> Node {
    if is_debuggable { body.node(Op::Nop, node.origin, node.frame) } else { node.removed() }
}

/// Where the CFI in `frame` has registers, if it has no frame and all are saved below the return address.
fn saves_of(body: &Body, frame: FrameState) -> Option<Saves> {
    let rule = Some(&body.rules[frame.rule?]).filter(|rule| rule.is_frameless())?;
    let saved =
        rule.registers.iter().filter(|it| it.0 != rule.machine.return_address && it.1 != Saved::Unchanged);
    saved
        .map(|&(register, saved)| if let Saved::At(offset) = saved { Some((register, offset)) } else { None })
        .collect()
}

/// `None` if `instruction` cannot run where no call has lowered the stack pointer. Otherwise its new form, if it needs one.
fn without_return_address(body: &Body, instruction: &Instruction) -> Option<Option<Instruction>> {
    let (program, depth) = (body.function.program, body.call_depth());
    let stack_pointer = program.abi.stack_pointer;
    if !instruction.effect().touches(stack_pointer.mask()) {
        return Some(None);
    }
    let rename = program.arch.renaming();
    let operands = rename.operands(instruction);
    let memory = instruction
        .memory()
        .filter(|_| operands.has_plain_access && operands.plain_base == Some(stack_pointer))?;
    let offset = i32::try_from(memory.displacement).ok()?.checked_sub(depth)?;
    let spares_return_address = offset >= 0 || offset + i32::from(memory.size) <= -depth;
    (spares_return_address && offset >= -rename.red_zone()).then_some(())?;
    if depth == 0 {
        return Some(None);
    }
    rename.renamed(instruction, &|it| it, Register::all_in(operands.writes).next(), Some(offset)).map(Some)
}

fn can_inline(body: &Body, node: &Node, is_debuggable: bool) -> bool {
    let (program, abi) = (body.function.program, body.function.program.abi);
    let Some(saves) = saves_of(body, node.frame) else { return false };
    let is_saved = |it: Register| saves.iter().any(|save| save.0 == abi.dwarf_numbers[it.index()].into());
    // Debug information describes one inlined call at each place.
    let is_described = !(is_debuggable && node.origin.inlined.is_some());
    is_described
        && !program.is_probe(node.origin.address.0)
        && match node.op.instruction() {
            None => matches!(node.op, Op::Removed | Op::Nop | Op::Discard(_)),
            Some(instruction) if instruction.control() == Control::Return => {
                instruction.operation() == Operation::Return
            }
            // System calls and traps let others see the frame.
            Some(instruction) => {
                instruction.is_plain()
                    && !instruction.effect().touches(abi.link_register)
                    && body.table_base_set_by(instruction).is_none()
                    && Register::all_in(instruction.effect().writes & abi.callee_saved).all(is_saved)
                    && without_return_address(body, instruction).is_some()
            }
        }
}

/// The blocks to inline: from the entry, the hottest that can be inlined and still fit.
fn choose_blocks(body: &Body, plan: &Plan) -> Option<Vec<BlockId>> {
    let (calls, is_debuggable) = (body.blocks[BlockId::ENTRY].count, plan.options.is_debuggable);
    let (mut chosen, mut frontier, mut room) = (Vec::new(), vec![BlockId::ENTRY], MAX_SIZE);
    while let Some(hottest) = (0..frontier.len()).max_by_key(|&at| body.blocks[frontier[at]].count) {
        let id = frontier.swap_remove(hottest);
        let block = &body.blocks[id];
        let size = block.size() + body.short_jump_size() * block.edges().count().saturating_sub(1) as u32;
        // A bare return is smaller than the late call that would replace it.
        let is_bare = matches!(block.exit.terminator, Terminator::Return)
            && u64::from(size) <= 2 * body.function.program.abi.patch_size;
        if size <= room
            && (is_bare || block.count as f64 >= calls as f64 * MIN_BLOCK_SHARE)
            && !chosen.contains(&id)
            && !block.successors().any(|next| relies_on_predecessor(body, next))
            && !(is_debuggable && block.origin.inlined.is_some())
            && matches!(
                block.exit.terminator,
                Terminator::Jump(_) | Terminator::Branch { .. } | Terminator::Return
            )
            && saves_of(body, block.exit.frame).is_some()
            && block.nodes.iter().all(|node| can_inline(body, node, is_debuggable))
        {
            room -= size;
            chosen.push(id);
            frontier.extend(block.successors());
        }
    }
    (!chosen.is_empty()).then_some(chosen)
}
