//! The control flow graph of the copy, searched backwards for the value of a table's base register.
//!
//! The graph is closed: control enters new code only at piece starts, and every way to one is either an edge
//! here or marks the piece as an entry.

use std::ops::Range;

use iced_x86::{Code, Instruction, InstructionInfoFactory, OpKind, Register};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::calls::{Callees, Destination};
use crate::decode::{Reader, Shape, clobbers, is_callee_saved};
use crate::original::Original;
use crate::pieces::Pieces;
use crate::probes::without_probes;
use crate::walk_context::Context;

/// A jump within the new code. Both ends are offsets into it, since there may be millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge {
    to: u32,
    from: u32,
}

impl Edge {
    /// The edge from the branch at `from`, unless `to` is old code.
    pub fn new(pieces: &Pieces, from: u64, to: u64) -> Option<Self> {
        let offset = |address| (address - pieces.code.start) as u32;
        pieces.code.contains(&to).then(|| Self { to: offset(to), from: offset(from) })
    }
}

/// An exception in any instruction of `covered` leads to `pad`.
#[derive(Clone, PartialEq, Eq)]
pub struct PadEdge {
    pub pad: u64,
    pub covered: Range<u64>,
}

/// A register's value as control leaves the instructions of `piece` that start before `end`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    piece: usize,
    end: u64,
    register: Register,
}

/// Where a search ends on one path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Constant(u64),
    Unknown,
}

pub struct Graph<'a> {
    context: &'a Context<'a>,
    copy: Reader<'a>,
    original: Original<'a>,
    callees: Callees,
    factory: InstructionInfoFactory,
    /// Sorted on first use: most bases are set just before the load.
    edges: Vec<Edge>,
    is_sorted: bool,
    pad_edges: Vec<PadEdge>,
    /// For each piece start, the table jumps that lead there.
    table_edges: FxHashMap<u64, Vec<u64>>,
    /// For each value, the points that are proved to hold it.
    proved: FxHashMap<u64, FxHashSet<Point>>,
}

impl<'a> Graph<'a> {
    pub fn new(context: &'a Context<'a>, edges: Vec<Edge>, mut pad_edges: Vec<PadEdge>) -> Self {
        pad_edges.sort_by_key(|edge| edge.pad);
        Self {
            context,
            copy: Reader::new(context.output),
            original: Original::new(context),
            callees: Callees::new(),
            factory: InstructionInfoFactory::new(),
            edges,
            is_sorted: false,
            pad_edges,
            table_edges: FxHashMap::default(),
            proved: FxHashMap::default(),
        }
    }

    pub fn add_table_edge(&mut self, jump: u64, target: u64) {
        let sources = self.table_edges.entry(target).or_default();
        if sources.last() != Some(&jump) {
            sources.push(jump);
        }
    }

    /// What `register` holds before `address` on some path; `None` if no path is known to lead there.
    pub fn guess(&mut self, address: u64, register: Register) -> Option<Source> {
        self.find(address, register, &mut FxHashSet::default(), |_| true)
    }

    /// Whether `register` holds `value` before `address` on every path. All edges must have been added.
    pub fn prove(&mut self, address: u64, register: Register, value: u64) -> bool {
        let mut seen = self.proved.remove(&value).unwrap_or_default();
        let holds = self.find(address, register, &mut seen, |it| it != Source::Constant(value)).is_none();
        if holds {
            self.proved.insert(value, seen);
        }
        holds
    }

    /// The first source of the register's value that is `wanted`, not passing the points in `seen`.
    fn find(
        &mut self,
        address: u64,
        register: Register,
        seen: &mut FxHashSet<Point>,
        wanted: impl Fn(Source) -> bool,
    ) -> Option<Source> {
        if register == Register::None {
            return Some(Source::Constant(0)).filter(|&source| wanted(source));
        }
        let piece = self.context.pieces.containing(address)?;
        let mut pending = vec![Point { piece, end: address, register }];
        while let Some(point) = pending.pop() {
            if seen.insert(point)
                && let Some(source) = self.trace(point, &mut pending).filter(|&source| wanted(source))
            {
                return Some(source);
            }
        }
        None
    }

    /// Follows a value back through one piece. Either finds its source, or adds the points that it comes from.
    fn trace(&mut self, point: Point, pending: &mut Vec<Point>) -> Option<Source> {
        let Point { piece, end, mut register } = point;
        let start = self.context.pieces.get(piece).start;
        if end > start {
            for instruction in self.instructions(start..end).iter().rev() {
                if clobbers(&mut self.factory, instruction, register)
                    || self.callee_sets(instruction, register)
                {
                    match copied_register(instruction) {
                        Some(other) => register = other,
                        None => {
                            return Some(
                                instruction
                                    .loaded_address(self.context.input.fixed_address)
                                    .map_or(Source::Unknown, Source::Constant),
                            );
                        }
                    }
                }
            }
            pending.push(Point { piece, end: start, register });
            return None;
        }
        let pads = &self.pad_edges[self.pad_edges.partition_point(|edge| edge.pad < start)..];
        let sites: Vec<_> =
            pads.iter().take_while(|it| it.pad == start).map(|it| it.covered.clone()).collect();
        if self.context.entries.contains(start) || !(sites.is_empty() || is_callee_saved(register)) {
            return Some(Source::Unknown);
        }
        // A branch such as `loop` writes a register, so the points lie just after the branches.
        let mut ends: Vec<u64> = self.jumps_to(start).iter().map(|jump| jump + 1).collect();
        ends.extend(self.falls_into(piece).then_some(start));
        let pieces = &self.context.pieces;
        pending.extend(
            ends.iter().filter_map(|&end| Some(Point { piece: pieces.containing(end - 1)?, end, register })),
        );
        sites.into_iter().for_each(|covered| self.add_throwers(covered, register, pending));
        None
    }

    /// Whether the copy's `call` leads to a function that changes `register` against the ABI.
    fn callee_sets(&mut self, call: &Instruction, register: Register) -> bool {
        if !call.is_near_call() {
            return false;
        }
        let callee = match Destination::of(self.context.input, call) {
            Destination::Local(target) => self.context.position_of(target),
            _ => None,
        };
        callee.is_some_and(|callee| self.callees.sets(&mut self.original, callee.address, register))
    }

    fn jumps_to(&mut self, target: u64) -> Vec<u64> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.edges.par_sort_unstable();
        }
        let base = self.context.pieces.code.start;
        let to = (target - base) as u32;
        let direct = self.edges[self.edges.partition_point(|edge| edge.to < to)..].iter();
        let direct = direct.take_while(|edge| edge.to == to).map(|edge| base + u64::from(edge.from));
        direct.chain(self.table_edges.get(&target).into_iter().flatten().copied()).collect()
    }

    fn falls_into(&mut self, piece: usize) -> bool {
        piece.checked_sub(1).is_some_and(|previous| !self.whole_piece(previous).iter().any(Shape::is_final))
    }

    /// Adds the point before each reachable instruction within `covered`.
    fn add_throwers(&mut self, covered: Range<u64>, register: Register, pending: &mut Vec<Point>) {
        let pieces = &self.context.pieces;
        let first = pieces.containing(covered.start).unwrap_or(0);
        for piece in (first..pieces.len()).take_while(|&piece| pieces.get(piece).start < covered.end) {
            for instruction in self.whole_piece(piece) {
                if instruction.next_ip() > covered.start && instruction.ip() < covered.end {
                    pending.push(Point { piece, end: instruction.ip(), register });
                }
                if instruction.is_final() {
                    break;
                }
            }
        }
    }

    fn whole_piece(&mut self, piece: usize) -> Vec<Instruction> {
        self.instructions(self.context.pieces.get(piece).start..self.context.pieces.end(piece))
    }

    fn instructions(&mut self, range: Range<u64>) -> Vec<Instruction> {
        without_probes(self.context.probes.as_ref(), &mut self.copy, range)
    }
}

/// The source of a move between 64-bit registers.
fn copied_register(instruction: &Instruction) -> Option<Register> {
    let is_move = matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64);
    (is_move && instruction.op1_kind() == OpKind::Register).then(|| instruction.op1_register())
}
