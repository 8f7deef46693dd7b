//! Makes the first body of a function: a plain copy of some of its blocks.

use std::borrow::Cow;

use afterlink_analysis::Function;
use afterlink_analysis::function;
use afterlink_arch::{Control, Instruction};
use afterlink_elf::InputAddress;
use afterlink_flow::{Cfg, Flow};

use super::{Block, BlockId, Body, Edge, Exit, FrameState, Op, Origin, RuleId, Target, Terminator};
use crate::ids::{Id, IdVec};

impl<'f, 'a> Body<'f, 'a> {
    /// Copies the blocks that `is_copied` marks, with the counts of `flow`. It has no entry points yet.
    pub fn build(
        function: &'f Function<'a>,
        cfg: &Cfg,
        flow: Option<&Flow>,
        is_copied: Vec<bool>,
        is_pointed_to: bool,
    ) -> Self {
        let count = function.blocks.len();
        let following = (1..count).map(|next| Some(BlockId::new(next))).chain([None]);
        let (mut rules, mut first_rules) = (IdVec::default(), Vec::new());
        for part in &function.parts {
            first_rules.push(rules.len());
            for row in &part.rows {
                rules.push(Cow::Borrowed(&row.rule));
            }
        }
        let mut body = Self {
            function,
            blocks: following.map(|next| Block { next, ..Block::default() }).collect(),
            inlines: IdVec::default(),
            rules,
            differences: IdVec::default(),
            resumed: Vec::new(),
            tables: IdVec::default(),
            entry_points: Vec::new(),
            landing_pads: Default::default(),
            is_pointed_to,
            is_copied,
            first_rules,
            scratch: Default::default(),
        };
        for source in body.copied_blocks() {
            let mut edges = cfg.out_edges(source).map(|edge| Edge {
                target: body.target(cfg.target(edge)),
                count: flow.map_or(0, |flow| flow.edges[edge as usize]),
            });
            let edges = [edges.next(), edges.next()];
            body.copy_block(source, flow.map_or(0, |flow| flow.blocks[source as usize]), edges);
        }
        body
    }

    /// Marks all the code that the entries of `function` lead to.
    pub fn reachable_blocks(function: &Function, cfg: &Cfg) -> Vec<bool> {
        let mut is_reachable = vec![false; function.blocks.len()];
        for block in cfg.reverse_postorder() {
            is_reachable[block as usize] = function.block(block).is_code();
        }
        is_reachable
    }

    /// The input's blocks that have a copy.
    pub fn copied_blocks(&self) -> Vec<function::BlockId> {
        (0..).zip(&self.is_copied).filter(|&(_, &is_copied)| is_copied).map(|(block, _)| block).collect()
    }

    /// Where a branch to the input's block `source` goes.
    pub fn target(&self, source: function::BlockId) -> Target {
        match self.function.block(source) {
            _ if self.is_copied[source as usize] => Target::Block(BlockId::copying(source)),
            block if block.is_code() => Target::Original(InputAddress(block.address)),
            block => Target::Entry(InputAddress(block.address)),
        }
    }

    /// The frame state at the start of the input's block `source`.
    pub fn frame_at_start(&self, source: function::BlockId) -> FrameState {
        let block = self.function.block(source);
        self.frame_at(block.part, block.address, FrameState::default())
    }

    pub fn frame_at_entry(&self) -> FrameState {
        self.frame_of(InputAddress(self.function.address())).unwrap_or_default()
    }

    /// The frame state of the input's instruction at `address`, if that lies in the function.
    pub fn frame_of(&self, address: InputAddress) -> Option<FrameState> {
        let part = self.function.block(self.function.block_containing(address.0)?).part;
        Some(self.frame_at(part, address.0, FrameState::default()))
    }

    /// The frame state of the input's instruction at `address`. That of the one `before` spares most searches.
    fn frame_at(&self, part: u32, address: u64, before: FrameState) -> FrameState {
        let (source, first) = (&self.function.parts[part as usize], self.first_rules[part as usize]);
        let sites = source.call_sites();
        let site = sites.partition_point(|site| site.range.end <= address);
        let call_site =
            sites.get(site).is_some_and(|site| site.range.contains(&address)).then_some(site as u32);
        let starts_by = |row: usize| source.rows.get(row).is_some_and(|row| row.start <= address);
        let row = before.rule.map_or(0, |rule| rule.index().wrapping_sub(first));
        let row = if starts_by(row) && !starts_by(row + 1) { row } else { source.row_at(address) };
        FrameState { part, rule: (!source.rows.is_empty()).then(|| RuleId::new(first + row)), call_site }
    }

    /// The landing pad that the input has for code in `frame`.
    pub fn original_pad(&self, frame: FrameState) -> Option<InputAddress> {
        let sites = self.function.parts[frame.part as usize].call_sites();
        sites[frame.call_site? as usize].landing_pad.map(InputAddress)
    }

    /// `edges` are the first two in the order of the block's successors.
    fn copy_block(&mut self, source: function::BlockId, count: u64, edges: [Option<Edge>; 2]) {
        let function = self.function;
        let (block, instructions) = (function.block(source), function.body(function.block(source)));
        let private = if let function::Terminator::Dispatch(dispatch) = &block.terminator {
            dispatch.private
        } else {
            None
        };
        let mut nodes = Vec::with_capacity(instructions.len());
        let (mut origin, mut frame, mut table) = Default::default();
        for (instruction, position) in instructions.iter().zip(0..) {
            (origin, frame) =
                (Origin::of(instruction), self.frame_at(block.part, instruction.address(), frame));
            if let Some(private) = private.filter(|it| it.load.position == position) {
                let id = self.private_table(private);
                nodes
                    .extend(self.guard(private, id).map(|guard| self.node(guard, origin.synthetic(), frame)));
                nodes.push(self.node(Op::LoadEntry(*instruction, id), origin, frame));
                table = Some(id);
            } else if private
                .is_some_and(|it| (it.load.position..it.load.position + it.load.length).contains(&position))
            {
                nodes.push(self.node(Op::Removed, origin, frame));
            } else if let Some(op) = self.plain_copy(instruction) {
                nodes.push(self.node(op, origin, frame));
            }
        }

        let original = |origin: Origin| Edge::from(Target::Original(origin.address));
        let exit = |terminator| Exit { terminator, origin, frame };
        let last = instructions.last();
        let exit =
            match (&block.terminator, edges, last.and_then(|it| it.condition()), last.map(|it| it.control()))
            {
                (&function::Terminator::Fall(next), [Some(edge), _], ..)
                    if function.block(next).is_code() =>
                {
                    Exit::added_jump(edge, origin.following(), self.frame_at_start(next))
                }
                (function::Terminator::Fall(_), [Some(edge), _], ..) => Exit::added_jump(edge, origin, frame),
                (function::Terminator::Jump(_), [Some(edge), _], ..) => exit(Terminator::Jump(edge)),
                (_, [Some(taken), Some(fall)], Some(condition), _) => {
                    exit(Terminator::Branch { condition, taken, fall })
                }
                // The call only seems never to return.
                (function::Terminator::Abort, ..) => {
                    Exit::added_jump(original(origin.following()), origin, frame)
                }
                // A signal handler may look a trap up by its address, or resume after it.
                (.., Some(Control::Trap)) => Exit::added_jump(original(origin), origin, frame),
                (.., Some(Control::Return)) => exit(Terminator::Return),
                _ => exit(table.map_or(Terminator::Leave, Terminator::Switch)),
            };
        let copy = &mut self.blocks[BlockId::copying(source)];
        (copy.origin, copy.count, copy.nodes, copy.exit) = (Origin::at(block.address), count, nodes, exit);
    }

    /// What stands for `instruction`, unless the terminator does.
    fn plain_copy(&self, instruction: &Instruction) -> Option<Op> {
        let (function, address) = (self.function, instruction.address());
        // Only direct branches lead to the copy of an entry.
        let is_needless_marker = instruction.is_landing_marker()
            && address == function.address()
            && function.tables.is_empty()
            && !self.is_pointed_to;
        Some(match instruction.control() {
            Control::Jump(_) | Control::Branch(_) | Control::Trap => return None,
            Control::Call(callee) => Op::Call(Target::Entry(InputAddress(callee))),
            _ if is_needless_marker || instruction.is_nop() && !function.program.is_probe(address) => {
                Op::Removed
            }
            _ => Op::Original(*instruction),
        })
    }
}
