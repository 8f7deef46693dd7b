//! Writes down what the walk has matched, for those who must know the origin of every new instruction.

use std::num::NonZeroU64;
use std::ops::Range;

use afterlink_elf::map::Stretch;
use iced_x86::Instruction;

use super::Walker;
use crate::decode::Shape;
use crate::original::{Position, Site};

/// Of a longer run of instructions that need no copy, only the first are noted.
const MAX_PASSED: usize = 32;

/// The stretches of some pieces.
#[derive(Default)]
pub struct Trailer {
    pub stretches: Vec<Stretch>,
    /// Where a failed test for a usual target goes on. The original instruction has been reached before.
    pub retries: Vec<u64>,
    /// How far the original is accounted for. This runs ahead of the walk where the copy has a `nop`.
    position: Position,
}

impl Trailer {
    pub fn append(&mut self, later: Self) {
        self.stretches.extend(later.stretches);
        self.retries.extend(later.retries);
    }

    pub fn finish(mut self) -> Vec<Stretch> {
        for address in self.retries {
            let first = self.stretches.partition_point(|it| (it.start, it.size) < (address, 1));
            self.stretches.get_mut(first).into_iter().for_each(|it| it.is_echo = true);
        }
        self.stretches
    }

    fn push(&mut self, next: Stretch) {
        let is_verbatim = |it: &Stretch| it.size == it.origin_size && !it.is_echo && it.target.is_none();
        match self.stretches.last_mut() {
            Some(last)
                if is_verbatim(last)
                    && is_verbatim(&next)
                    && (last.end(), last.original().end, last.inlined_at)
                        == (next.start, next.origin, next.inlined_at) =>
            {
                last.size += next.size;
                last.origin_size += next.size;
            }
            _ => self.stretches.push(next),
        }
    }
}

impl Walker<'_> {
    pub(super) fn trail_starts_piece(&mut self) {
        if let Some(trail) = &mut self.found.trail {
            trail.position = self.state.old;
        }
    }

    /// Notes the form that begins with `copy` and has just been accepted.
    pub(super) fn trail_step(&mut self, copy: &Instruction) {
        let Some(from) = self.found.trail.as_ref().map(|trail| trail.position) else { return };
        let new = copy.ip()..self.state.new;
        let is_transfer = copy.is_near_call() || copy.is_final() || copy.direct_target().is_some();
        let target = is_transfer.then(|| copy.direct_target().unwrap_or(0));
        let mut next = self.state.old;
        match self.state.matched.take() {
            // A late call: the original made it earlier.
            Some(done) if done.call.is_none() && from.call.map(NonZeroU64::get) == Some(done.address) => {
                let call = self.original.at(done);
                self.note(new, &call, true, target);
            }
            Some(done) => {
                self.note_passed(new.start, from, Some(done));
                let site = self.original.at(done);
                self.note(new, &site, false, target);
            }
            None if is_transfer => self.note_jump(copy, from),
            None => {
                let site = self.original.at(from);
                let passed = self.original.pass(&site).filter(|_| copy.is_idle());
                next = passed.unwrap_or(from);
                self.note(new, &site, passed.is_none(), None);
            }
        }
        self.found.trail.iter_mut().for_each(|trail| trail.position = next);
    }

    /// Notes that a test stands for the original's arriving at `site`, and that `retry` follows if it fails.
    pub(super) fn trail_test(&mut self, site: &Site, retry: u64) {
        if let Some(trail) = &mut self.found.trail {
            trail.retries.push(self.copy.at(retry).jump_target().unwrap_or(retry));
            self.state.matched = Some(site.position());
        }
    }

    /// Notes what the original does on the way to the piece at `end`, which the copy falls into.
    pub(super) fn trail_falls_to(&mut self, end: u64) {
        if let Some(from) = self.found.trail.as_ref().map(|trail| trail.position) {
            self.note_passed(end, from, self.context.position_of(end));
        }
    }

    /// A jump stands for the first jump, call or return that the original passes on its way.
    fn note_jump(&mut self, jump: &Instruction, from: Position) {
        let goal = jump.jump_target().and_then(|target| self.context.position_of(target));
        let target = Some(jump.jump_target().unwrap_or(0));
        let found = self.passed(from, goal).into_iter().find(|site| !site.is_idle());
        let site = found.unwrap_or_else(|| self.original.at(from));
        self.note_passed(jump.ip(), from, Some(site.position()));
        let is_own = found.is_some() || jump.jump_target().is_none();
        self.note(jump.extent(), &site, !is_own, target.filter(|_| is_own && !site.is_near_call()));
    }

    /// The instructions from `from` up to `goal` that need no copy.
    fn passed(&mut self, mut from: Position, goal: Option<Position>) -> Vec<Site> {
        let mut sites = Vec::new();
        while Some(from) != goal && sites.len() < MAX_PASSED {
            let site = self.original.at(from);
            let Some(next) = self.original.pass(&site) else { break };
            sites.push(site);
            from = next;
        }
        sites
    }

    fn note_passed(&mut self, address: u64, from: Position, goal: Option<Position>) {
        for site in self.passed(from, goal) {
            self.note(address..address, &site, false, None);
        }
    }

    fn note(&mut self, new: Range<u64>, site: &Site, is_echo: bool, target: Option<u64>) {
        let inlined_at = site.call.and_then(|call| NonZeroU64::new(self.original.call_bytes(call).end - 1));
        let stretch = Stretch {
            start: new.start,
            size: (new.end - new.start) as u32,
            origin: site.ip(),
            origin_size: site.len() as u32,
            inlined_at,
            is_echo,
            target,
        };
        self.found.trail.iter_mut().for_each(|trail| trail.push(stretch));
    }
}
