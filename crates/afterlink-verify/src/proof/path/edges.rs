//! The ways out of a piece.

use super::claims::Goal;
use super::{COPY, Flow, Prover};
use crate::fault::{Problem, require};
use crate::processor::{Processor, Register, RegisterSet, members};
use crate::proof::findings::{Edge, IdleEdge};

/// Where the value of a register comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// It is this address of the file.
    Address(u64),
    /// It is what this register held when the piece began, plus a constant.
    Register(Register, u64),
    Unknown,
}

/// What the copy's registers hold on one way to the piece `to`.
pub struct Exit {
    pub to: usize,
    /// Those that are as they were when the piece began.
    kept: RegisterSet,
    others: Vec<(Register, Source)>,
}

impl Exit {
    pub fn source_of(&self, register: Register) -> Source {
        if self.kept & 1 << register != 0 {
            return Source::Register(register, 0);
        }
        self.others.iter().find(|other| other.0 == register).map_or(Source::Unknown, |other| other.1)
    }
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Follows the copy to `target`.
    pub(super) fn jump(&mut self, target: u64) -> Result<Flow, Problem> {
        if !self.hypotheses.transparent.is_empty()
            && let Some(piece) = self.context.pieces.starting_at(target)
            && self.hypotheses.transparent.contains(&piece)
        {
            // No proof relies on these claims, but debug information does.
            if let Some(goal) = self.goal(target).filter(|_| self.context.pieces.record(piece).is_some()) {
                let (checkpoint, peeked) = (self.checkpoint(), self.path.peeked);
                self.run_to(&goal, false, false)?;
                self.go_back(&checkpoint);
                self.path.peeked = peeked;
            }
            (self.path.piece, self.path.next) = (piece, target);
            return Ok(Flow::Continues);
        }
        self.arrive(target, false).map(|()| Flow::Ends)
    }

    /// Runs the original until it is where the output's `target` stands for, in the state that is claimed there.
    /// If the copy gets there by a call, the original must have one more call pending.
    pub(super) fn arrive(&mut self, target: u64, is_call: bool) -> Result<(), Problem> {
        let goal = self.goal(target).ok_or(Problem::Target)?;
        self.note_edge(target)?;
        // The original is at the start of a loop before it has run, too.
        let must_work = !is_call
            && target == self.context.pieces.get(self.path.root).start
            && !self.original.spins(goal.origin, goal.calls.last().map(|call| call.address));
        self.run_to(&goal, is_call, must_work)?;
        if !is_call {
            self.note_if_idle(target);
            self.note_exit(target, P::GENERAL);
        }
        Ok(())
    }

    fn run_to(&mut self, goal: &Goal, is_call: bool, must_work: bool) -> Result<(), Problem> {
        let settled = self.original.normalize(goal.origin);
        let mut mismatch = None;
        loop {
            if !(must_work && self.path.old.last_work.is_none()) && self.is_at(goal, settled, is_call) {
                let translated = if is_call { self.translate_return_address() } else { Ok(()) };
                match translated.and_then(|()| self.establish(goal)).and_then(|()| self.match_views()) {
                    Ok(()) => return Ok(()),
                    Err(problem) => mismatch = mismatch.or(Some(problem)),
                }
            }
            match self.step_original() {
                Ok(_) => {}
                Err(Problem::Instruction | Problem::TooComplex) => {
                    return Err(mismatch.unwrap_or(Problem::Target));
                }
                Err(problem) => return Err(mismatch.unwrap_or(problem)),
            }
        }
    }

    fn is_at(&mut self, goal: &Goal, settled: u64, is_call: bool) -> bool {
        if is_call && !self.may_pair_calls() {
            return false;
        }
        let (old, original) = (&self.path.old, &mut self.original);
        let outer = usize::from(is_call);
        old.departure.is_none()
            && old.calls.len() == outer + goal.calls.len()
            && (old.address == goal.origin || original.is_same_place(old.address, settled))
            && old.calls[outer..]
                .iter()
                .zip(&goal.calls)
                .all(|(a, b)| original.is_same_place(a.address, b.address))
    }

    /// Records an edge that relies on the proof of its target.
    #[inline]
    pub(super) fn note_edge(&mut self, target: u64) -> Result<(), Problem> {
        let Some(piece) = self.context.pieces.containing(target) else { return Ok(()) };
        let edge = Edge { from: self.path.root as u32, to: piece as u32 };
        if self.findings.edges.last() != Some(&edge) {
            self.findings.edges.push(edge);
        }
        require(!self.hypotheses.transparent.contains(&piece), Problem::Unproved)
    }

    pub(super) fn note_if_idle(&mut self, target: u64) {
        if self.path.old.last_work.is_none() {
            self.findings.idle_edges.push(IdleEdge { piece: self.path.root, target });
        }
    }

    /// Records the way of an exception to `pad`.
    pub(super) fn note_landing(&mut self, pad: u64) -> Result<(), Problem> {
        self.note_exit(pad, P::CALLEE_SAVED);
        self.note_edge(pad)
    }

    /// Records what those `registers` hold that get to `target`, if that was asked for.
    fn note_exit(&mut self, target: u64, registers: RegisterSet) {
        let (Some(exits), Some(to)) = (&mut self.exits, self.context.pieces.starting_at(target)) else {
            return;
        };
        let (mut exit, machine) = (Exit { to, kept: 0, others: Vec::new() }, &mut self.machine);
        for register in members(registers) {
            let value = machine.registers[COPY][register];
            if let Some(address) = machine.as_address(value).filter(|_| value.as_initial().is_none()) {
                exit.others.push((register, Source::Address(address)));
            } else if self.first_registers[register] == value {
                exit.kept |= 1 << register;
            } else if let Some(earlier) = members(P::GENERAL).find(|&it| self.first_registers[it] == value) {
                exit.others.push((register, Source::Register(earlier, 0)));
            } else if let (page, offset) = machine.terms.split(value)
                && let Some(earlier) = members(P::GENERAL).find(|&it| self.first_registers[it] == page)
            {
                exit.others.push((register, Source::Register(earlier, offset)));
            }
        }
        exits.push(exit);
    }
}
