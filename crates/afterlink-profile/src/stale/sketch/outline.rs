//! One part of a function, divided into blocks as BOLT divides it.
//!
//! To BOLT each symbol is a function, a branch and the jump after it end one block, and a call that does not return
//! ends none. It knows no junctions, but here a junction stays a stretch without code, which keeps the number of
//! edges linear.

use afterlink_analysis::Function;
use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_arch::{Control, instructions_at};
use afterlink_flow::Cfg;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::samples::edge_matching::last_effective;

pub(crate) struct Outline {
    /// Those with code come first, by rising address.
    pub stretches: Vec<Stretch>,
}

/// One of BOLT's blocks.
#[derive(Default)]
pub(crate) struct Stretch {
    /// The first and the last of our blocks that it covers.
    pub first: BlockId,
    pub last: BlockId,
    pub address: u64,
    pub size: u64,
    /// The distance to the instruction that a record of its exits names.
    pub span: u64,
    pub instructions: u64,
    pub is_padding: bool,
    /// The block and the address of each call or tail call, and its callee if it is direct.
    pub calls: Vec<(BlockId, u64, Option<u64>)>,
    /// A branch has the side that it jumps to first.
    pub exits: SmallVec<[Exit; 2]>,
    pub predecessors: SmallVec<[usize; 2]>,
}

#[derive(Clone)]
pub(crate) struct Exit {
    /// `None` is outside the part.
    pub to: Option<usize>,
    /// The edges of our graph that it stands for. The first is the one that decides.
    pub edges: SmallVec<[u32; 2]>,
    pub falls: bool,
}

impl Stretch {
    pub fn is_junction(&self) -> bool {
        self.size == 0
    }

    /// Whether it is padding that nothing leads to, and so none of our blocks.
    pub fn is_gap(&self) -> bool {
        self.size > 0 && self.instructions == 0
    }
}

impl Outline {
    /// The code of `function` from the block at `start` to the end of its part.
    pub fn new(function: &Function, cfg: &Cfg, start: u64) -> Option<Self> {
        let first = function.block_at(start)?;
        let part = function.block(first).part;
        let own = (first..).zip(&function.blocks[first as usize..]);
        let mut stretches = Vec::<Stretch>::new();
        for (id, block) in own.take_while(|(_, block)| block.is_code() && block.part == part) {
            add_gap(&mut stretches, function, block.address);
            if id == first || !continues(function, id) {
                let address = block.address;
                stretches.push(Stretch { first: id, address, is_padding: true, ..Stretch::default() });
            }
            stretches.last_mut()?.extend(function, id);
        }
        add_gap(&mut stretches, function, function.parts[part as usize].region.range.end);
        let with_blocks = stretches.iter().zip(0..).filter(|(it, _)| !it.is_gap());
        let mut places: FxHashMap<BlockId, usize> =
            with_blocks.map(|(it, index)| (it.first, index)).collect();
        for index in 0..stretches.len() {
            if stretches[index].is_gap() {
                continue;
            }
            if let Terminator::Dispatch(dispatch) = &function.block(stretches[index].last).terminator {
                places.entry(dispatch.junction).or_insert_with(|| {
                    stretches.push(Stretch {
                        first: dispatch.junction,
                        last: dispatch.junction,
                        ..Stretch::default()
                    });
                    stretches.len() - 1
                });
            }
        }
        for stretch in stretches.iter_mut().filter(|it| !it.is_gap()) {
            stretch.exits = exits(function, cfg, stretch, &places);
        }
        let mut outline = Self { stretches };
        outline.list_predecessors();
        Some(outline)
    }

    /// Leads the exits past blocks of padding, as `.fdata` does.
    pub fn skip_padding(&mut self) {
        for index in (0..self.stretches.len()).rev() {
            for side in 0..self.stretches[index].exits.len() {
                let next = self.stretches[index].exits[side].to.map(|to| &self.stretches[to]);
                let onward = next.filter(|it| it.is_padding).and_then(|it| it.exits.first().cloned());
                if let Some(onward) = onward {
                    let exit = &mut self.stretches[index].exits[side];
                    exit.to = onward.to;
                    exit.edges.push(onward.edges[0]);
                }
            }
        }
        self.stretches.iter_mut().filter(|it| it.is_padding).for_each(|it| it.exits.clear());
        self.list_predecessors();
    }

    /// The number of stretches with code.
    pub fn len(&self) -> usize {
        self.stretches.partition_point(|it| !it.is_junction())
    }

    pub fn at(&self, address: u64) -> Option<usize> {
        self.stretches[..self.len()].binary_search_by_key(&address, |it| it.address).ok()
    }

    /// The junction that the stretch at `index` jumps to.
    pub fn junction_after(&self, index: usize) -> Option<&Stretch> {
        Some(&self.stretches[self.stretches[index].exits.first()?.to?]).filter(|it| it.is_junction())
    }

    fn list_predecessors(&mut self) {
        self.stretches.iter_mut().for_each(|it| it.predecessors.clear());
        for index in 0..self.stretches.len() {
            for side in 0..self.stretches[index].exits.len() {
                if let Some(to) = self.stretches[index].exits[side].to {
                    self.stretches[to].predecessors.push(index);
                }
            }
        }
    }
}

impl Stretch {
    fn extend(&mut self, function: &Function, id: BlockId) {
        let block = function.block(id);
        let body = function.body(block);
        (self.last, self.size) = (id, block.address + u64::from(block.size) - self.address);
        self.instructions += body.len() as u64;
        self.is_padding &= body.iter().all(|it| it.is_nop());
        if id == self.first || !ends_previous(function, id) {
            self.span = last_effective(function, block).map_or(self.span, |last| last - self.address);
        }
        for instruction in body {
            let leaves = |target| function.part_index(target) != Some(block.part as usize);
            let callee = match instruction.control() {
                Control::Call(callee) => Some(callee),
                Control::Jump(target) | Control::Branch(target) if leaves(target) => Some(target),
                Control::IndirectCall => None,
                Control::IndirectJump if block.terminator == Terminator::Exit => None,
                _ => continue,
            };
            self.calls.push((id, instruction.address(), callee));
        }
    }
}

/// Accounts for the padding from the last of `stretches` up to `end`.
fn add_gap(stretches: &mut Vec<Stretch>, function: &Function, end: u64) {
    let Some(last) = stretches.last_mut().filter(|it| it.address + it.size < end) else { return };
    let address = last.address + last.size;
    if function.block(last.last).terminator == Terminator::Abort {
        let padding = instructions_at(function.program.binary, address).take_while(|it| it.address() < end);
        (last.size, last.instructions) = (end - last.address, last.instructions + padding.count() as u64);
    } else {
        stretches.push(Stretch { address, size: end - address, ..Stretch::default() });
    }
}

/// Whether `id` is a [second jump](is_second_jump) that is no tail call.
fn ends_previous(function: &Function, id: BlockId) -> bool {
    let stays = |to| function.block(to).is_code() && function.block(to).part == function.block(id).part;
    is_second_jump(function, id) && function.block(id).successors().all(stays)
}

/// Whether, to BOLT, the block `id` belongs to the one before it.
fn continues(function: &Function, id: BlockId) -> bool {
    let is_entry = function.entries.binary_search_by_key(&id, |entry| entry.block).is_ok();
    let runs_on = matches!(function.block(id - 1).terminator, Terminator::Fall(_) | Terminator::Abort);
    ends_previous(function, id) || runs_on && !function.block(id).is_target && !is_entry
}

/// Whether `id` is a lone jump that only the branch before it leads to. To BOLT the two end one block, so no
/// record joins them.
pub(crate) fn is_second_jump(function: &Function, id: BlockId) -> bool {
    let block = function.block(id);
    matches!(block.terminator, Terminator::Jump(_))
        && block.instructions.len() == 1
        && !block.is_target
        && id.checked_sub(1).is_some_and(
            |it| matches!(function.block(it).terminator, Terminator::Branch { fall, .. } if fall == id),
        )
}

fn exits(
    function: &Function,
    cfg: &Cfg,
    stretch: &Stretch,
    places: &FxHashMap<BlockId, usize>,
) -> SmallVec<[Exit; 2]> {
    let has_two_ends = stretch.last > stretch.first && ends_previous(function, stretch.last);
    let decider = stretch.last - u32::from(has_two_ends);
    let exit = |edge: u32| {
        let falls = match function.block(decider).terminator {
            Terminator::Fall(_) => true,
            Terminator::Branch { .. } => edge != cfg.out_edges(decider).start,
            _ => false,
        };
        let mut edges = SmallVec::from_slice(&[edge]);
        edges.extend((falls && has_two_ends).then(|| cfg.out_edges(stretch.last).start));
        Exit { to: places.get(&cfg.target(edges[edges.len() - 1])).copied(), edges, falls }
    };
    cfg.out_edges(decider).map(exit).collect()
}
