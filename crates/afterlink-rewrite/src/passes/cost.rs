//! The cost model: what a function costs to run as it is, and as its copy.
//!
//! Costs are counted in instructions. The weights are rough, and serve only to tell a gain from a loss and to rank
//! copies. Inlined code is left out on both sides, since the original runs it too, in the callee.

use std::ops::Range;

use afterlink_analysis::{Program, function};
use afterlink_arch::{Control, Instruction};

use super::Plan;
use crate::counts::Weighted;
use crate::emit::{Emitted, Place};
use crate::ids::IdVec;
use crate::ir::{BlockId, Body, Node, Op, Sequence, Target, Terminator};

/// What a branch costs more when it is taken, which ends a fetch.
const TAKEN: f64 = 3.0;
const JUMP: f64 = 1.0 + TAKEN;
/// A call with its return.
const CALL: f64 = 2.0 * JUMP;
/// What a call costs more when its target comes from a register or memory.
const INDIRECT: f64 = 3.0;
/// A patch is a far jump, with another jump or call just before it.
const PATCH: f64 = JUMP + 2.0;
/// Running on into the next cache line, which also ends a fetch.
const CROSSING: f64 = 2.0;
/// Fetching a line, or the translation of a page, that has been evicted.
const MISS: f64 = 20.0;
/// How often, per million instructions, a large program evicts a line that it does not use more often.
const EVICTIONS: f64 = 20.0;
/// The share of its cost that is charged to a block for another place within its line. Branch predictors hash
/// addresses, and no model tells which collide: a recursive function can take 70% longer at one offset in twenty.
const RISK: f64 = 0.02;
/// A function that executes this many instructions per million is placed with care. For lesser ones luck evens out.
const PROMINENT: f64 = 1000.0;

/// What a copy is predicted to save. A negative figure is a loss.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gain {
    /// On the instructions that run, and on their places within cache lines.
    work: f64,
    /// On cache misses, if the program is large enough to have them.
    locality: f64,
    /// How often the function was entered.
    pub entries: f64,
}

impl Gain {
    /// The net gain, if `patched` of the entries are by way of a patch, and `inlined` of them run in their callers.
    /// `pressure` runs from 0, for a program whose hot code fits in the cache, to 1.
    pub fn net(&self, plan: &Plan, patched: f64, inlined: f64, pressure: f64) -> f64 {
        // A call finds the copy near its caller, where the original has a page to itself. A patch touches both.
        let pages = misses(plan, self.entries - patched) - misses(plan, patched);
        // Inlined calls escape a loss. They may well share in a gain, by a late call.
        let work = self.work.max(self.work * (1.0 - inlined / self.entries.max(1.0)).max(0.0));
        work - patched * PATCH + pressure * (self.locality + pages * MISS)
    }
}

/// A block of a hot fragment.
pub(super) struct Placed {
    id: BlockId,
    pub count: f64,
    /// Its offsets in the fragment.
    pub bytes: Range<u64>,
    /// The address of its original, unless it is inlined.
    pub original: Option<u64>,
    cost: f64,
}

impl Placed {
    /// What its place costs if its fragment starts at `start`, with lines of `line` bytes.
    pub fn cost_at(&self, start: u64, line: u64) -> f64 {
        let bytes = start + self.bytes.start..start + self.bytes.end;
        let is_displaced = self.original.is_some_and(|original| original % line != bytes.start % line);
        self.count * crossings(bytes, line) + if is_displaced { self.cost * RISK } else { 0.0 }
    }
}

/// What the model keeps of a body, which the emitter consumes.
pub(crate) struct Estimate {
    pub(super) blocks: Vec<Placed>,
    /// Whether the place of each block is accounted for.
    pub(super) is_prominent: bool,
    cold_cost: f64,
}

impl Estimate {
    pub fn of(plan: &Plan, weighted: &Weighted, body: &Body, [hot, cold]: &[Sequence; 2]) -> Self {
        let mut blocks = Vec::with_capacity(hot.blocks.len());
        for (position, &id) in hot.blocks.iter().enumerate() {
            let (block, next) = (&body.blocks[id], hot.blocks.get(position + 1));
            let original = block.origin.inlined.is_none().then_some(block.origin.address.0);
            let cost = copy_cost(body, id, next.copied());
            blocks.push(Placed { id, count: block.count as f64, bytes: 0..0, original, cost });
        }
        Self {
            blocks,
            is_prominent: Self::is_prominent(plan, weighted),
            cold_cost: cold.blocks.iter().map(|&id| copy_cost(body, id, None)).sum(),
        }
    }

    pub(super) fn is_prominent(plan: &Plan, weighted: &Weighted) -> bool {
        plan.is_hot(weighted.executed(), PROMINENT)
    }

    /// Learns where the blocks lie in a hot fragment of `size` bytes.
    pub fn locate(&mut self, places: &IdVec<BlockId, Place>, size: usize) {
        let mut end = size as u64;
        for block in self.blocks.iter_mut().rev() {
            block.bytes = places[block.id].offset.into()..end;
            end = block.bytes.start;
        }
    }

    /// Compares `copy`, which has been located and aligned, with its original. `promoted` has the callee and the
    /// count of each test for a call's target.
    pub fn gain(&self, plan: &Plan, weighted: &Weighted, copy: &Emitted, promoted: &[(u64, u64)]) -> Gain {
        let Weighted { function, cfg, flow, .. } = weighted;
        let line = plan.program.abi.cache_line;
        let (mut work, mut lines) = (-self.cold_cost, Vec::new());
        for id in cfg.blocks().filter(|&id| flow.blocks[id as usize] > 0) {
            let (block, count) = (function.block(id), flow.blocks[id as usize]);
            work += original_cost(weighted, id);
            if block.is_code() {
                let bytes = block.address..block.address + u64::from(block.size);
                lines.extend((bytes.start / line..bytes.end.div_ceil(line)).map(|line| (line, count)));
                if self.is_prominent {
                    work += count as f64 * crossings(bytes, line);
                }
            }
        }
        // Such a jump arrives at an old label, and comes back only by a patch.
        work -= function.open_junction.map_or(0.0, |junction| flow.blocks[junction as usize] as f64 * JUMP);
        // A promoted call spares its callee's patch, and only this copy makes it.
        let spared = promoted.iter().filter(|(callee, _)| !plan.redirected.contains(callee));
        work += spared.map(|&(_, count)| count as f64 * PATCH).sum::<f64>();

        lines.sort_unstable();
        let hottest_in_line = lines.chunk_by(|a, b| a.0 == b.0).filter_map(|blocks| blocks.last());
        let mut missed: f64 = hottest_in_line.map(|&(_, count)| misses(plan, count as f64)).sum();
        let start = copy.fragments[0].alignment.offset.into();
        for block in &self.blocks {
            work -= block.cost;
            if block.original.is_some() {
                // Copies are packed, so a block misses only its share of a line.
                missed -=
                    misses(plan, block.count) * (block.bytes.end - block.bytes.start) as f64 / line as f64;
                if self.is_prominent {
                    work -= block.cost_at(start, line);
                }
            }
        }
        Gain { work, locality: missed * MISS, entries: flow.entries[0] as f64 }
    }
}

/// The cost of the line boundaries that one run through `bytes` crosses.
fn crossings(bytes: Range<u64>, line: u64) -> f64 {
    (bytes.end / line - bytes.start / line) as f64 * CROSSING
}

/// How many of `count` uses of a line or page miss, in a large program.
fn misses(plan: &Plan, count: f64) -> f64 {
    count.min(plan.counts.instructions() * EVICTIONS / 1e6)
}

/// The cost of all runs of the input's block `id`.
fn original_cost(Weighted { function, cfg, flow, .. }: &Weighted, id: function::BlockId) -> f64 {
    let block = function.block(id);
    let each: f64 = function.body(block).iter().map(|it| instruction_cost(function.program, it)).sum();
    let taken = match block.terminator {
        function::Terminator::Jump(_) | function::Terminator::Branch { .. } => {
            flow.edges[cfg.out_edges(id).start as usize]
        }
        _ => 0,
    };
    each * flow.blocks[id as usize] as f64 + taken as f64 * TAKEN
}

fn instruction_cost(program: &Program, instruction: &Instruction) -> f64 {
    match instruction.control() {
        Control::Call(callee) => CALL + stub_cost(program, callee),
        Control::Jump(target) => 1.0 + stub_cost(program, target),
        Control::IndirectCall => CALL + INDIRECT,
        _ => 1.0,
    }
}

fn stub_cost(program: &Program, target: u64) -> f64 {
    if program.is_stub(target) { JUMP + INDIRECT } else { 0.0 }
}

/// The cost of all runs of the block `id`, when `next` follows it.
fn copy_cost(body: &Body, id: BlockId, next: Option<BlockId>) -> f64 {
    let (block, next) = (&body.blocks[id], next.map(Target::Block));
    if block.count == 0 {
        return 0.0;
    }
    let own = block.nodes.iter().filter(|node| node.origin.inlined.is_none() && node.size > 0);
    let nodes = block.count as f64 * own.map(|node| node_cost(body, node)).sum::<f64>();
    let jumps = match block.exit.terminator {
        _ if block.exit.origin.inlined.is_some() => 0.0,
        Terminator::Jump(edge) => {
            let each = match edge.target {
                Target::Entry(target) => JUMP + stub_cost(body.function.program, target.0),
                target if Some(target) == next => 0.0,
                _ => JUMP,
            };
            edge.count as f64 * each
        }
        Terminator::Branch { taken, fall, .. } => {
            let (if_taken, if_not) = (taken.count as f64, fall.count as f64);
            block.count as f64
                + match next {
                    Some(next) if next == fall.target => if_taken * TAKEN,
                    Some(next) if next == taken.target => if_not * TAKEN,
                    _ => if_taken.max(if_not) * TAKEN + if_taken.min(if_not) * JUMP,
                }
        }
        _ => 0.0,
    };
    nodes + jumps
}

fn node_cost(body: &Body, node: &Node) -> f64 {
    let program = body.function.program;
    match node.op {
        Op::Call(Target::Entry(callee)) => CALL + stub_cost(program, callee.0),
        Op::Call(_) | Op::LateCall(..) => CALL,
        Op::CallThrough(_) => CALL + INDIRECT,
        Op::JumpThrough(_) => JUMP + INDIRECT,
        // Unless the address is a constant, a register is saved, loaded with it and restored.
        Op::CompareCallee(..) if !program.binary.fixed_address => 4.0,
        Op::LoadEntry(_, table) if body.tables[table].base_slot.is_some() => 2.0,
        _ => node.op.instruction().map_or(1.0, |instruction| instruction_cost(program, instruction)),
    }
}
