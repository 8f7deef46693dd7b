//! The caller-saved registers that the original has no use for, by what its functions show of their conventions.
//!
//! A function returns *garbage* in a register if some path leaves there what a callee of the usual convention did.
//! No caller can then rely on the register, whatever path a call takes.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::original::Original;
use crate::processor::{Control, Instruction, Processor, RegisterSet, Target, Usage};

/// How deep callees are followed for what they read, and for their garbage. Below that they have the usual convention.
const READER_DEPTH: u8 = 3;
const GARBAGE_DEPTH: u8 = 4;
/// How many instructions are read in search of a reader, of a call, and of the return after that call.
const MAX_STEPS: usize = 1 << 12;
const MAX_SWEEP: usize = 1 << 10;
const MAX_EPILOGUE: usize = 256;
const MAX_AFTER_CALL: usize = 16;

/// What the code from some address on reads of the caller-saved registers, and what it hands back untouched.
#[derive(Clone, Copy, Default)]
struct Outcome {
    read: RegisterSet,
    kept: RegisterSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Convention {
    /// The callee is at this address, and shows its own.
    Shown(u64),
    /// That of another file's function, which is seldom any but the standard one.
    Foreign,
    /// Probably the standard one.
    Hidden,
    /// It may keep all registers, as profiling hooks and the resolvers of thread-local descriptors do.
    Keeping,
}

impl<'a, P: Processor<'a>> Original<'a, P> {
    /// Those of `set` that are of no use at `address`. `calls` holds the addresses of the pending calls,
    /// outermost first. The last return ends a call of the function at `owner`, in whatever part of it that lies.
    pub fn unused_registers(
        &mut self,
        address: u64,
        calls: &[u64],
        owner: u64,
        set: RegisterSet,
    ) -> RegisterSet {
        // The search may as well have started before any of the pending calls, whose callees then lie deeper.
        let mut unused = 0;
        for deepest in 0..=READER_DEPTH.min(calls.len() as u8) {
            let (mut open, mut read) = (set & Self::volatile() & !unused, 0);
            let (asked, depths) = (open, (0..=deepest).rev().chain(std::iter::repeat(0)));
            for (call, depth) in [None].into_iter().chain(calls.iter().rev().map(Some)).zip(depths) {
                let call = call.filter(|_| open != 0).map(|&call| self.at(call));
                // The callee may have left by a tail call, to a function that shows less of the convention.
                if let Some(callee) = call.and_then(|call| call.control().direct_target()) {
                    open &= !self.garbage(callee, 0);
                }
                if open != 0 {
                    let address = call.map_or(address, |call| call.end());
                    let outcome = self.outcome(address, depth);
                    read |= open & outcome.read;
                    open &= outcome.kept & !outcome.read;
                }
            }
            let returned = if open == 0 { 0 } else { open & !self.garbage(owner, 0) };
            unused |= asked & !(read | returned);
        }
        unused
    }

    /// The registers in which the function that holds `address` may return garbage.
    pub fn returned_garbage(&mut self, address: u64) -> RegisterSet {
        self.garbage(address, 0)
    }

    fn volatile() -> RegisterSet {
        P::GENERAL & !(P::CALLEE_SAVED | 1 << P::STACK_POINTER)
    }

    fn convention(&mut self, branch: &P::Instruction, target: Target) -> Convention {
        let slot = match target {
            Target::Slot(_) if let Some(callee) = self.known_target(target) => {
                return Convention::Shown(callee);
            }
            Target::Slot(slot) => Some(slot),
            Target::Direct(address) => self.input.stub_slot(address),
            Target::Computed => None,
        };
        match (slot.and_then(|slot| self.input.imported_name(slot)), target) {
            (Some(b"mcount" | b"_mcount" | b"__fentry__"), _) => Convention::Keeping,
            (Some(_), _) => Convention::Foreign,
            (None, Target::Direct(address)) => Convention::Shown(address),
            (None, _) if self.code.usage(branch).may_call_descriptor => Convention::Keeping,
            _ => Convention::Hidden,
        }
    }

    fn outcome(&mut self, start: u64, depth: u8) -> Outcome {
        let (read, kept) = self.context.register_uses.get((start, depth), || {
            let mut outcome = self.search(start, depth);
            if outcome.kept & P::DISPOSABLE != 0 {
                outcome.kept &= !self.garbage(start, 0);
            }
            (outcome.read, outcome.kept)
        });
        Outcome { read, kept }
    }

    fn search(&mut self, start: u64, depth: u8) -> Outcome {
        let (mut outcome, mut seen) = (Outcome::default(), FxHashMap::<u64, RegisterSet>::default());
        let (mut pending, mut steps) = (vec![(start, Self::volatile())], 0);
        while let Some((address, open)) = pending.pop() {
            let instruction = self.at(address);
            let (usage, control) = (self.code.usage(&instruction), instruction.control());
            steps += 1;
            let is_opaque = matches!(control, Control::System | Control::Stop)
                || self.leaves_for_other_code(&instruction, &usage)
                || (depth == 0 && control == Control::Jump(Target::Computed));
            outcome.read |= if is_opaque || steps > MAX_STEPS { open } else { open & usage.reads };
            let mut open = open & !(outcome.read | usage.overwrites);
            let (mut next, mut branch) = ((!control.is_final()).then_some(instruction.end()), None);
            match control {
                _ if open == 0 => continue,
                Control::Branch(target) => branch = Some(target),
                Control::Return(_) => outcome.kept |= open,
                Control::Call(target) | Control::Jump(target) => {
                    match self.convention(&instruction, target) {
                        Convention::Shown(target) if !control.is_call() => branch = Some(target),
                        convention => {
                            let callee = self.outcome_of_call(convention, depth);
                            outcome.read |= open & callee.read;
                            next = next.and_then(|_| self.return_address(&instruction));
                            if let (Convention::Foreign, Some(next)) = (convention, next) {
                                outcome.read |= self.read_soon(next, open);
                            }
                            open &= callee.kept;
                            outcome.kept |= if control.is_call() { 0 } else { open };
                        }
                    }
                }
                _ => {}
            }
            if let Some(target) = branch {
                let earlier = seen.entry(target).or_default();
                pending.extend((open & !*earlier != 0).then_some((target, open & !*earlier)));
                *earlier |= open;
            }
            pending.extend(next.filter(|_| open != 0).map(|next| (next, open)));
        }
        outcome
    }

    /// Those of `set` that the straight code at `address` reads. After a call of another file, that shows a callee which
    /// keeps more than the standard convention asks.
    pub(super) fn read_soon(&mut self, mut address: u64, mut set: RegisterSet) -> RegisterSet {
        let mut read = 0;
        for _ in 0..MAX_AFTER_CALL {
            let instruction = self.at(address);
            let usage = self.code.usage(&instruction);
            (read, set, address) = (read | set & usage.reads, set & !usage.may_write, instruction.end());
            if instruction.control().is_final() || instruction.control().is_call() {
                break;
            }
        }
        read
    }

    fn outcome_of_call(&mut self, convention: Convention, depth: u8) -> Outcome {
        let read = P::ARGUMENTS | P::HIDDEN_ARGUMENTS;
        match convention {
            Convention::Shown(entry) if !self.is_callable(entry) => {
                Outcome { read: RegisterSet::MAX, kept: 0 }
            }
            Convention::Shown(entry) if depth < READER_DEPTH => self.outcome(entry, depth + 1),
            Convention::Foreign => Outcome { read, kept: 0 },
            _ => Outcome { read, kept: !read },
        }
    }

    fn garbage(&mut self, address: u64, depth: u8) -> RegisterSet {
        let Some(fde) = self.input.unwind.fde_at(address) else { return 0 };
        self.context.garbage.get((fde.range.start, depth), || {
            let garbage = self.sweep_for_garbage(&fde.range, depth);
            // To save more registers than the usual convention asks is to have another one.
            let is_usual = || self.input.unwind.is_function_saving_only(fde, P::CALLEE_SAVED.into());
            if garbage != 0 && is_usual() { garbage } else { 0 }
        })
    }

    /// Whether a call of `entry` can be expected to return. A retpoline calls a label of its own, and does not.
    pub(super) fn is_callable(&self, entry: u64) -> bool {
        self.input.unwind.has_start_at(entry) || self.input.stub_slot(entry).is_some()
    }

    /// Whether `instruction` switches stacks, or stores the address that the next one returns to.
    pub(super) fn leaves_for_other_code(&mut self, instruction: &P::Instruction, usage: &Usage) -> bool {
        usage.may_switch_stack
            || usage.writes_top && matches!(self.at(instruction.end()).control(), Control::Return(_))
    }

    fn sweep_for_garbage(&mut self, function: &Range<u64>, depth: u8) -> RegisterSet {
        let (mut garbage, mut set, mut saved, mut address) = (0, 0, 0, function.start);
        for _ in 0..MAX_SWEEP {
            let wanted = P::DISPOSABLE & !(garbage | saved);
            if wanted == 0 || address >= function.end {
                break;
            }
            let instruction = self.at(address);
            let usage = self.code.usage(&instruction);
            let saves = usage.saves & P::DISPOSABLE & !set;
            // A function that pushes such a register keeps them all for its callers.
            let is_push = usage.may_write & 1 << P::STACK_POINTER != 0;
            saved |= if saves != 0 && is_push { P::DISPOSABLE } else { saves };
            (set, address) = (set | usage.may_write, instruction.end());
            let (target, left) = match instruction.control() {
                Control::Call(target) => (target, self.left_at_return(function, address, wanted)),
                Control::Jump(target @ Target::Direct(to)) if !function.contains(&to) => (target, wanted),
                _ => continue,
            };
            garbage |= left & P::LOST_AT_CALLS;
            garbage |= match self.convention(&instruction, target) {
                _ if left == 0 => 0,
                Convention::Shown(entry) if depth < GARBAGE_DEPTH => left & self.garbage(entry, depth + 1),
                Convention::Foreign | Convention::Hidden if set & P::WITNESSES != 0 => left,
                _ => 0,
            };
        }
        garbage
    }

    /// Those of `set` that some path from `start` to a return does not write. It must make no call.
    fn left_at_return(&mut self, function: &Range<u64>, start: u64, set: RegisterSet) -> RegisterSet {
        let (mut left, mut pending, mut seen) = (0, vec![(start, set)], FxHashSet::default());
        while let Some((address, open)) = pending.pop().filter(|_| seen.len() < MAX_EPILOGUE) {
            if open & !left == 0 || !function.contains(&address) || !seen.insert((address, open)) {
                continue;
            }
            let instruction = self.at(address);
            let open = open & !self.code.usage(&instruction).may_write;
            match instruction.control() {
                Control::Return(_) => left |= open,
                Control::Next | Control::Idle => pending.push((instruction.end(), open)),
                Control::Branch(target) => pending.extend([(target, open), (instruction.end(), open)]),
                Control::Jump(Target::Direct(target)) => pending.push((target, open)),
                _ => {}
            }
        }
        left
    }
}
