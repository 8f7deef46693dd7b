//! The intermediate representation (IR) of one function's copy.
//!
//! A [`Body`] is blocks of [`Node`]s, each ended by a [`Terminator`]. Every node has an [`Origin`], which is the
//! input's instruction that it stands for, and a [`FrameState`], which is what an unwinder must know there. An
//! instruction that no pass has touched is still copied as bytes.
//!
//! A block starts in the same machine state as its origin, but for the return address of an inlined call. So control
//! may pass to the original at any block that is not inlined.

mod build;
mod entries;
mod layout;
mod node;
mod print;
mod tables;
mod terminator;
mod validate;

use std::cell::RefCell;
use std::collections::BTreeMap;

use afterlink_analysis::{Function, function};
use afterlink_arch::Code;
use afterlink_elf::InputAddress;
use afterlink_elf::unwind::FrameRule;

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
}

/// The copy of one function.
pub(crate) struct Body<'f, 'a> {
    pub function: &'f Function<'a>,
    pub blocks: IdVec<BlockId, Block>,
    pub inlines: IdVec<InlineId, InlineSite>,
    pub rules: IdVec<RuleId, &'f FrameRule<'a>>,
    pub tables: IdVec<TableId, PrivateTable>,
    pub entry_points: Vec<EntryPoint>,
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

impl Body<'_, '_> {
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
    pub fn place_in_function(&self, mut origin: Origin) -> InputAddress {
        while let Some(site) = origin.inlined {
            origin = self.inlines[site].call;
        }
        origin.address
    }

    /// The blocks that control can reach, by the address of the code that they stand in for. The entry's comes first.
    pub fn live_blocks(&self) -> Vec<BlockId> {
        let entries = self.entry_points.iter().map(|entry| Target::Block(entry.from_original));
        let in_tables = self.tables.iter().flat_map(|table| &table.entries);
        let mut pending: Vec<Target> =
            entries.chain(in_tables.chain(self.landing_pads.values()).copied()).collect();
        let mut is_live = self.blocks.side_table(false);
        while let Some(target) = pending.pop() {
            if let Target::Block(id) = target
                && !std::mem::replace(&mut is_live[id], true)
            {
                pending.extend(self.blocks[id].edges().map(|edge| edge.target));
            }
        }
        let in_order = std::iter::successors(Some(BlockId::ENTRY), |&id| self.blocks[id].next);
        let mut live: Vec<BlockId> = in_order.filter(|&id| is_live[id]).collect();
        let start = self.function.address();
        live.sort_by_key(|&id| self.place_in_function(self.blocks[id].origin).0.wrapping_sub(start));
        live
    }
}
