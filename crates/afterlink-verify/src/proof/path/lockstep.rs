//! The fast path: in equal states, the same instruction leads to equal states, whatever it means.

use std::ops::Range;

use super::{COPY, Flow, ORIGINAL, Prover};
use crate::analysis::{MAX_CHAIN, check_movable};
use crate::fault::Problem;
use crate::processor::{Conditions, Control, Instruction, Processor, Target};
use crate::symbolic::Image;

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Takes `copy` if it is the original's next instruction, or a plain jump or `nop`.
    #[inline]
    pub(super) fn step_in_lockstep(&mut self, copy: &P::Instruction) -> Result<Option<Flow>, Problem> {
        let (control, position) = (copy.control(), self.path.old.address);
        match control {
            Control::Idle => {
                return Ok(self.has_neighbouring_rule(copy.address()).then_some(Flow::Continues));
            }
            Control::Jump(Target::Direct(target)) => {
                let fits = self.has_neighbouring_rule(copy.address()) && self.fall_in_lockstep(target)?;
                return Ok(fits.then_some(Flow::Ends));
            }
            Control::Next if self.passes_counter(copy) => return Ok(Some(Flow::Continues)),
            _ => {}
        }
        // Most instructions take this way, which need not decode the original.
        let same_size = position..position.wrapping_add(copy.end() - copy.address());
        let old = if !copy.is_relative() && self.has_bytes_of(copy, same_size.clone()) {
            self.path.old.address = same_size.end;
            same_size
        } else {
            let Some(old) = self.original.settle(position) else { return Ok(None) };
            if matches!(control, Control::Jump(Target::Slot(_))) {
                // The original's jump may lie in a linker stub, whose CFI is another matter.
                let fits = old.control() == control && self.has_neighbouring_rule(copy.address());
                return Ok(fits.then_some(Flow::Ends));
            }
            let Some(next) = self.match_instruction(copy, &old)? else { return Ok(None) };
            self.path.old.address = next;
            old.bytes()
        };
        self.path.old.last_work = Some(old.start);
        // A signal handler unwinds from the first byte, and a callee from the last.
        for (new, old) in [(copy.address(), old.start), (copy.end() - 1, old.end - 1)] {
            if let Some(pad) = self.cfi.compare(&mut self.original, new, old)? {
                self.note_edge(pad)?;
            }
        }
        check_movable(&mut self.original, self.callers, copy, old, false)?;
        Ok(Some(if control.is_final() { Flow::Ends } else { Flow::Continues }))
    }

    /// Whether `copy` adds to a counter where the flags are dead, which leaves the states as good as equal.
    #[inline]
    fn passes_counter(&mut self, copy: &P::Instruction) -> bool {
        copy.counts_at().is_some_and(|(address, flags)| {
            self.constants.is_counter(address)
                && self.cfi.compare(&mut self.original, copy.address(), self.path.old.address).is_ok()
                && self.check_dead_flags(flags, &[]).is_ok()
        })
    }

    #[inline]
    fn has_bytes_of(&self, copy: &P::Instruction, old: Range<u64>) -> bool {
        self.original.code.bytes(old) == self.copy.bytes(copy.bytes())
    }

    /// If `copy` does the work of `old`: where the original goes on when the copy does.
    fn match_instruction(
        &mut self,
        copy: &P::Instruction,
        old: &P::Instruction,
    ) -> Result<Option<u64>, Problem> {
        let is_same = match (copy.control(), old.control()) {
            (Control::Branch(target), Control::Branch(old_target)) => {
                let (taken, next) = match copy.compare_conditions(old) {
                    Conditions::Same => (old_target, old.end()),
                    Conditions::Opposite => (old.end(), old_target),
                    Conditions::Unrelated => return Ok(None),
                };
                if !self.original.is_equivalent(target, taken) {
                    return Ok(None);
                }
                return self.note_edge(target).map(|()| Some(next));
            }
            (Control::Call(Target::Direct(target)), Control::Call(old_target)) => {
                self.context.entries.insert(target);
                let callee = self.original.known_target(old_target);
                callee.is_some_and(|callee| self.original.is_equivalent(target, callee))
            }
            (Control::Call(slot @ Target::Slot(_)), Control::Call(Target::Direct(stub))) => {
                self.original.settle(stub).is_some_and(|jump| jump.control() == Control::Jump(slot))
            }
            _ if copy.is_relative() => copy.control().direct_target().is_none() && copy.is_like(old),
            _ => self.has_bytes_of(copy, old.bytes()),
        };
        Ok(is_same.then(|| old.end()))
    }

    /// Ends the path at `target`, if that stands for where the original is.
    pub(super) fn fall_in_lockstep(&mut self, target: u64) -> Result<bool, Problem> {
        if !self.original.is_equivalent(target, self.path.old.address) {
            return Ok(false);
        }
        self.note_edge(target)?;
        self.note_if_idle(target);
        Ok(true)
    }

    /// Whether `address` has the CFI row of the original's last instruction, its next, or one that it skips to.
    fn has_neighbouring_rule(&mut self, address: u64) -> bool {
        let mut old = self.path.old.address;
        if self.path.old.last_work.is_some_and(|last| self.cfi.has_same_rule(address, last)) {
            return true;
        }
        for _ in 0..MAX_CHAIN {
            if self.cfi.has_same_rule(address, old) {
                return true;
            }
            let instruction = self.original.at(old);
            let Some(next) = self.original.skip(&instruction) else { break };
            old = next;
        }
        false
    }

    /// Whether the states are equal again but for dead flags and slots, so that the fast path can take over.
    pub(super) fn is_in_step(&mut self) -> bool {
        let (old, registers) = (&self.path.old, &self.machine.registers);
        let mut differing = 0;
        for (register, (original, copy)) in registers[ORIGINAL].iter().zip(&registers[COPY]).enumerate() {
            differing |= u64::from(original != copy) << register;
        }
        if differing & !P::FLAGS != 0 || !old.calls.is_empty() || old.departure.is_some() {
            return false;
        }
        // What an added test spills, and its flags, are dead in the original, but the copy still needs them.
        if self
            .machine
            .stack
            .slots
            .iter()
            .any(|it| it.values[ORIGINAL] != it.values[COPY] && !it.is_abandoned)
        {
            return false;
        }
        (differing == 0 || self.copy.decode(self.path.next).flag_usage().0 & differing == 0)
            && self.match_views().is_ok()
            && self.compare_states(&Default::default()).is_ok()
    }
}
