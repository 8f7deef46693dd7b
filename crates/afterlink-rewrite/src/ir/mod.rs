//! The intermediate representation (IR) of one function's copy.
//!
//! A [`Body`] is blocks of [`Node`]s, each ended by a [`Terminator`]. Every node has an [`Origin`], which is the
//! input's instruction that it stands for, and a [`FrameState`], which is what an unwinder must know there. An
//! instruction that no pass has touched is still copied as bytes.
//!
//! A block starts in the same machine state as its origin, but for the [`Difference`] that the origin names. Control
//! may pass to the original wherever there is none.

mod build;
mod counts;
mod difference;
mod entries;
mod layout;
mod node;
mod print;
mod tables;
mod terminator;
mod validate;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;

use afterlink_analysis::{Function, function};
use afterlink_arch::Code;
use afterlink_elf::InputAddress;
use afterlink_elf::unwind::FrameRule;

pub(crate) use self::counts::{Arrivals, conserve, reverse_postorder};
pub(crate) use self::difference::{Difference, Holder, Place, WORD};
pub(crate) use self::entries::EntryPoint;
pub(crate) use self::layout::{Alignment, Sequence};
pub(crate) use self::node::{FrameState, InlineSite, Node, Op, Origin, Target};
pub(crate) use self::tables::PrivateTable;
pub(crate) use self::terminator::{Edge, Exit, Terminator};
use crate::ids::{Id, IdVec, id};

id! {
    /// A block of a body. The first ones have the numbers of the input's blocks that they start.
    BlockId "b"
}
id! {
    /// One of a body's private tables.
    TableId "table"
}
id! {
    /// One of a body's counters.
    CounterId "counter"
}
id! {
    /// A call whose callee runs in its place.
    InlineId "inline"
}
id! {
    /// One of a body's CFI rows.
    RuleId "rule"
}
id! {
    /// One of a body's differences.
    DifferenceId "difference"
}

impl BlockId {
    pub const ENTRY: Self = Self(0);

    /// The block that starts the copy of the input's block `source`.
    pub fn copying(source: function::BlockId) -> Self {
        Self::new(source as usize)
    }
}

/// Straight-line code.
#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub origin: Origin,
    /// How often it runs.
    pub count: u64,
    pub nodes: Vec<Node>,
    pub exit: Exit,
    /// The tails that were duplicated into it: the position of each one's first node, and its origin.
    pub tails: Vec<(usize, InputAddress)>,
    /// The next block in the order of the source. Passes put what they add where it belongs in that order.
    next: Option<BlockId>,
}

impl Block {
    pub fn new(origin: Origin, count: u64) -> Self {
        Self { origin, count, ..Self::default() }
    }

    /// The size of its nodes in bytes. That of its jumps depends on the layout.
    pub fn size(&self) -> u32 {
        self.nodes.iter().map(|node| u32::from(node.size)).sum()
    }

    /// Takes away the nodes from `position` on.
    pub fn split_off(&mut self, position: usize) -> Vec<Node> {
        self.tails.retain(|&(start, _)| start < position);
        self.nodes.split_off(position)
    }

    /// Puts each of `added` before the node at its position. Positions must not fall.
    pub fn insert(&mut self, added: Vec<(usize, Node)>) {
        if added.is_empty() {
            return;
        }
        let (mut nodes, mut done) = (Vec::with_capacity(self.nodes.len() + added.len()), 0);
        for (position, node) in added {
            nodes.extend_from_slice(&self.nodes[done..position]);
            nodes.push(node);
            done = position;
        }
        nodes.extend_from_slice(&self.nodes[done..]);
        self.nodes = nodes;
    }

    pub fn edges(&self) -> impl Iterator<Item = Edge> + use<> {
        self.exit.terminator.edges()
    }

    /// The blocks of the same body that its edges lead to.
    pub fn successors(&self) -> impl Iterator<Item = BlockId> + use<> {
        self.edges().filter_map(|edge| if let Target::Block(id) = edge.target { Some(id) } else { None })
    }

    /// How many of its nodes have code.
    pub fn instructions(&self) -> u32 {
        self.nodes.iter().filter(|node| node.size > 0).count() as u32
    }

    /// The frame state at its start.
    pub fn first_frame(&self) -> FrameState {
        self.nodes.first().map_or(self.exit.frame, |node| node.frame)
    }

    /// Whether it starts by making a call that the original has made already.
    pub fn is_late_call(&self) -> bool {
        let is_call =
            |node: &Node| matches!(node.op, Op::Call(_) | Op::LateCall(..)) && node.origin.is_synthetic;
        self.origin.inlined.is_some() && self.nodes.first().is_some_and(is_call)
    }
}

/// The copy of one function.
pub(crate) struct Body<'f, 'a> {
    pub function: &'f Function<'a>,
    pub blocks: IdVec<BlockId, Block>,
    pub inlines: IdVec<InlineId, InlineSite>,
    pub rules: IdVec<RuleId, Cow<'f, FrameRule<'a>>>,
    pub differences: IdVec<DifferenceId, Difference>,
    pub tables: IdVec<TableId, PrivateTable>,
    pub entry_points: Vec<EntryPoint>,
    /// The blocks that the late calls of other copies lead to.
    pub resumed: Vec<BlockId>,
    /// Where exceptions resume, by the input's landing pad.
    pub landing_pads: BTreeMap<InputAddress, Target>,
    /// Whether pointers will lead straight to the entry, which then keeps its landing marker.
    pub is_pointed_to: bool,
    /// Which of the input's blocks have a copy.
    is_copied: Vec<bool>,
    /// For each part of the function, the index of its first rule.
    first_rules: Vec<usize>,
    /// Where nodes are encoded to find their sizes.
    scratch: RefCell<Code>,
}

impl<'a> Body<'_, 'a> {
    pub fn add_rule(&mut self, rule: FrameRule<'a>) -> RuleId {
        match self.rules.ids().next_back() {
            Some(last) if *self.rules[last] == rule => last,
            _ => self.rules.push(Cow::Owned(rule)),
        }
    }

    /// Gives the block `id` other contents. It keeps its place in the order of the source.
    pub fn replace_block(&mut self, id: BlockId, block: Block) {
        self.blocks[id] = Block { next: self.blocks[id].next, ..block };
    }

    /// Adds `block`, which follows `previous` in the order of the source.
    pub fn add_block_after(&mut self, previous: BlockId, block: Block) -> BlockId {
        let id = self.blocks.push(Block { next: self.blocks[previous].next, ..block });
        self.blocks[previous].next = Some(id);
        id
    }

    /// Adds an empty block for the instruction after `call`, which lies in the block `caller`.
    pub fn add_continuation(&mut self, caller: BlockId, call: &Node) -> BlockId {
        self.add_block_after(caller, Block::new(call.origin.following(), self.blocks[caller].count))
    }

    /// Offers each node that `is_candidate` to `expand`, with the block that holds the nodes before it. That may add
    /// nodes there, or end the block and add others. It returns the block in which the remaining nodes are to go.
    pub fn expand_nodes(
        &mut self,
        is_candidate: impl Fn(&Node) -> bool,
        mut expand: impl FnMut(&mut Self, BlockId, Node) -> BlockId,
    ) {
        for mut id in self.blocks.ids() {
            let block = &mut self.blocks[id];
            let Some(first) = block.nodes.iter().position(&is_candidate) else { continue };
            let (rest, exit) = (block.split_off(first), block.exit);
            for node in rest {
                if is_candidate(&node) {
                    id = expand(self, id, node);
                } else {
                    self.blocks[id].nodes.push(node);
                }
            }
            self.blocks[id].exit = exit;
        }
    }

    /// What a jump is taken to cost in bytes, before the layout is known.
    pub fn short_jump_size(&self) -> u32 {
        self.function.program.arch.jump_forms(false)[0].size
    }

    /// The input's call that runs the code at `origin` in this function's frame, or else `origin` itself.
    pub fn place_in_function(&self, origin: Origin) -> InputAddress {
        self.inlined_calls(origin).last().unwrap_or(origin).address
    }

    /// The blocks where control arrives other than by an edge.
    pub fn roots(&self) -> Vec<BlockId> {
        let entries =
            self.entry_points.iter().map(|entry| entry.from_original).chain(self.resumed.iter().copied());
        let named = self.tables.iter().flat_map(|table| &table.entries).chain(self.landing_pads.values());
        let named = named.filter_map(|target| if let &Target::Block(id) = target { Some(id) } else { None });
        let mut roots: Vec<BlockId> = entries.chain(named).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// The blocks that control can reach, by the address of the code that they stand in for. The entry's comes first.
    pub fn live_blocks(&self) -> Vec<BlockId> {
        let (mut pending, mut is_live) = (self.roots(), self.blocks.side_table(false));
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut is_live[id], true) {
                pending.extend(self.blocks[id].successors());
            }
        }
        let in_order = std::iter::successors(Some(BlockId::ENTRY), |&id| self.blocks[id].next);
        let mut live: Vec<BlockId> = in_order.filter(|&id| is_live[id]).collect();
        let start = self.function.address();
        live.sort_by_key(|&id| self.place_in_function(self.blocks[id].origin).0.wrapping_sub(start));
        live
    }
}
