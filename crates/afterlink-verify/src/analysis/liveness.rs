//! Whether the original can read the flags, or a register, before it writes them.

use afterlink_elf::unwind::ExceptionTable;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::callees::Callees;
use super::callers::Callers;
use super::original::{Destination, Original};
use crate::processor::{Control, Instruction, Processor, RegisterSet, Target};

/// The most branch targets that one search visits before it gives up.
const MAX_VISITS: usize = 1 << 18;
/// The same for the instructions of a search that enters callees, and the most calls that it may be within.
const MAX_STEPS: usize = 1 << 12;
const MAX_CALLS: usize = 24;
/// A search for flags that visits more branch targets than this is remembered.
const LONG_SEARCH: usize = 16;

/// The targets of the original's indirect jumps that have a private table, by the jump's address.
pub type KnownTables = FxHashMap<u64, Vec<u64>>;

/// The result of a search for a reader of flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlagVerdict {
    Dead,
    /// Dead unless they are read behind an indirect jump whose table was not given.
    DeadUpToUnknownJump,
    Live,
}

/// Scratch space for searches. All searches for flags must be given the same tables.
pub struct Liveness<'a> {
    callers: &'a Callers,
    /// Addresses, each with the flags that still hold the value in question.
    pending: Vec<(u64, RegisterSet)>,
    seen: FxHashSet<(u64, RegisterSet)>,
    /// What long searches found, so that the next one in a giant function stops early.
    settled: FxHashMap<(u64, RegisterSet), FlagVerdict>,
    callees: Callees,
}

impl<'a> Liveness<'a> {
    pub fn new(callers: &'a Callers) -> Self {
        let (pending, seen, settled, callees) = Default::default();
        Self { callers, pending, seen, settled, callees }
    }

    fn restart(&mut self) {
        self.pending.clear();
        self.seen.clear();
        // Clearing takes time in proportion to the capacity, and most searches are tiny.
        self.seen.shrink_to(64);
    }

    fn follow(&mut self, address: u64, flags: RegisterSet) {
        if self.seen.insert((address, flags)) {
            self.pending.push((address, flags));
        }
    }

    /// See [`Callees::destroyed_by`].
    pub fn destroyed_by<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        address: u64,
    ) -> RegisterSet {
        self.callees.destroyed_by(original, address)
    }

    /// Which of `flags` the code from `start` on may leave at its return; `None` if it may read any.
    pub fn flags_at_return<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        start: u64,
        flags: RegisterSet,
    ) -> Option<RegisterSet> {
        let summary = self.callees.at(original, start, flags);
        (!summary.is_seen()).then_some(summary.kept)
    }

    /// Searches all paths from `start` for a reader of `flags`.
    pub fn flags<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        tables: &KnownTables,
        start: u64,
        flags: RegisterSet,
    ) -> FlagVerdict {
        if original.input.plainly_sets_flags(start) {
            return FlagVerdict::Dead;
        }
        self.restart();
        self.pending.push((start, flags));
        let mut verdict = FlagVerdict::Dead;
        while let Some((mut address, mut flags)) = self.pending.pop() {
            match self.settled.get(&(address, flags)) {
                Some(FlagVerdict::Dead) => continue,
                Some(&earlier) => {
                    verdict = earlier;
                    continue;
                }
                None => {}
            }
            loop {
                let instruction = original.at(address);
                let (reads, writes) = instruction.flag_usage();
                if reads & flags != 0 || self.seen.len() > MAX_VISITS {
                    return FlagVerdict::Live;
                }
                flags &= !writes;
                if flags == 0 {
                    break;
                }
                match instruction.control() {
                    control if control.enters_function() => {
                        let callee = self.callees.of_call(original, control, flags);
                        let is_unknown = || original.destination(control) == Destination::Unknown;
                        if callee.is_seen()
                            || (self.callers.read_through_pointers & flags != 0 && is_unknown())
                        {
                            return FlagVerdict::Live;
                        }
                        if callee.kept != 0
                            && control.is_call()
                            && let Some(next) = original.return_address(&instruction)
                        {
                            self.follow(next, callee.kept);
                        }
                    }
                    Control::Return(_) if self.callers.read_flags_after(address) => return FlagVerdict::Live,
                    Control::Jump(Target::Direct(target)) => self.follow(target, flags),
                    Control::Jump(_) => match tables.get(&address) {
                        Some(targets) => targets.iter().for_each(|&target| self.follow(target, flags)),
                        None => verdict = FlagVerdict::DeadUpToUnknownJump,
                    },
                    Control::Branch(target) => {
                        self.follow(target, flags);
                        self.follow(instruction.end(), flags);
                    }
                    control if !control.is_final() => {
                        address = instruction.end();
                        continue;
                    }
                    _ => {}
                }
                break;
            }
        }
        if self.seen.len() > LONG_SEARCH {
            self.settled.extend(self.seen.iter().map(|&point| (point, verdict)));
        }
        verdict
    }

    /// Whether a direct caller may read `register` after the return at `address`, or hands it on to one that does.
    fn is_read_by_callers<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        address: u64,
        register: RegisterSet,
    ) -> bool {
        let mut pending = self.callers.return_addresses(original, address);
        let mut seen = FxHashSet::default();
        while let Some(next) = pending.pop() {
            if seen.insert(next) {
                let caller = self.callees.at(original, next, register);
                if caller.is_read {
                    return true;
                }
                if caller.kept != 0 {
                    pending.extend(self.callers.return_addresses(original, next));
                }
            }
        }
        false
    }

    /// Whether every path from `start` overwrites all of `register` before it reads any. `returns` holds the
    /// return addresses of the pending calls, outermost first.
    pub fn is_dead<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        start: u64,
        returns: &[u64],
        register: RegisterSet,
    ) -> bool {
        let mut pending = vec![(start, SmallVec::<[u64; 4]>::from_slice(returns))];
        let mut seen = FxHashSet::default();
        while let Some((address, mut returns)) = pending.pop() {
            if !seen.insert((address, returns.clone())) {
                continue;
            }
            let instruction = original.at(address);
            let (usage, control) = (original.code.usage(&instruction), instruction.control());
            // A landing pad may read any callee-saved register.
            let may_catch =
                || original.input.unwind.fde_at(address).is_some_and(|it| it.exceptions.is_some());
            if usage.reads & register != 0
                || (register & P::CALLEE_SAVED != 0 && may_catch())
                || original.leaves_for_other_code(&instruction, &usage)
                || seen.len() > MAX_STEPS
                || returns.len() > MAX_CALLS
            {
                return false;
            }
            if usage.overwrites & register != 0 {
                continue;
            }
            let known = if let Control::Call(to) | Control::Jump(to) = control {
                original.known_target(to)
            } else {
                None
            };
            match (control, known) {
                (Control::Next | Control::Idle, _) => pending.push((instruction.end(), returns)),
                (Control::Branch(target), _) => {
                    pending.extend([(target, returns.clone()), (instruction.end(), returns)]);
                }
                (Control::Jump(_), Some(target)) => pending.push((target, returns)),
                (Control::Call(_), Some(callee)) if !original.is_callable(callee) => return false,
                (Control::Call(_), Some(callee)) => {
                    returns.push(instruction.end());
                    pending.push((callee, returns));
                }
                (Control::Return(_), _) if let Some(next) = returns.pop() => pending.push((next, returns)),
                (Control::Return(_), _) => {
                    let is_free = register & (P::CALLEE_SAVED | P::RESULTS) == 0
                        && register & self.destroyed_by(original, address) != 0
                        && !self.is_read_by_callers(original, address, register);
                    if !is_free {
                        return false;
                    }
                }
                _ if original.destination(control) == Destination::OtherFile
                    && register & (P::CALLEE_SAVED | P::ARGUMENTS | P::HIDDEN_ARGUMENTS) == 0 =>
                {
                    let next = original.return_address(&instruction).filter(|_| control.is_call());
                    if next.is_some_and(|next| original.read_soon(next, register) != 0) {
                        return false;
                    }
                }
                _ => return false,
            }
        }
        true
    }

    /// Whether a `register` that holds a label is dead at all `starts`. This assumes more than [`Self::is_dead`]:
    /// a label is not carried past an indirect jump, and a write to any part of its register ends its life.
    pub fn is_label_dead<P: Processor<'a>>(
        &mut self,
        original: &mut Original<'a, P>,
        starts: &[u64],
        register: RegisterSet,
    ) -> bool {
        self.restart();
        starts.iter().for_each(|&start| self.follow(start, 0));
        while let Some((mut address, _)) = self.pending.pop() {
            loop {
                let instruction = original.at(address);
                let (usage, control) = (original.code.usage(&instruction), instruction.control());
                let is_passed_on = match control {
                    Control::System => register & (P::SYSTEM_ARGUMENTS | usage.reads) != 0,
                    Control::Return(_) => {
                        register & P::RESULTS != 0 || self.is_read_by_callers(original, address, register)
                    }
                    _ => register & P::ARGUMENTS != 0 && control.enters_function(),
                };
                if usage.reads & register != 0 || is_passed_on || self.seen.len() > MAX_VISITS {
                    return false;
                }
                if usage.always_writes & register != 0 {
                    break;
                }
                if control.enters_function() {
                    let callee = self.callees.of_call(original, control, register);
                    if callee.is_read {
                        return false;
                    }
                    // A caller that reads any but a result relies on the callee to keep or set it.
                    if control.is_call() && (register & P::RESULTS == 0 || callee.kept != 0) {
                        let pad =
                            landing_pad(original, &instruction).filter(|_| register & P::CALLEE_SAVED != 0);
                        for next in pad.into_iter().chain(original.return_address(&instruction)) {
                            self.follow(next, 0);
                        }
                    }
                    break;
                }
                if let Some(target) = control.direct_target() {
                    self.follow(target, 0);
                }
                if control.is_final() {
                    break;
                }
                address = instruction.end();
            }
        }
        true
    }
}

fn landing_pad<'a, P: Processor<'a>>(original: &Original<'a, P>, call: &P::Instruction) -> Option<u64> {
    let input = original.input;
    ExceptionTable::read(input, input.unwind.fde_at(call.address())?)?.site_at(call.end() - 1)?.landing_pad
}
