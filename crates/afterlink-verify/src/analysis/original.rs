//! One thread's view of the input's code, and the steps through it that need no symbolic execution.

use afterlink_elf::Binary;
use afterlink_elf::file::Stored;

use super::twins::Twins;
use crate::context::Context;
use crate::processor::{Control, Instruction, Processor, Target};

/// The longest chain of steps that is followed. A page of one-byte `nop`s fits.
pub const MAX_CHAIN: usize = 5000;

/// Where a call or a jump of the input leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// This address, or a function of another file that stands in for it.
    Local(u64),
    OtherFile,
    Unknown,
}

pub struct Original<'a, P> {
    pub context: &'a Context<'a>,
    pub input: &'a Binary<'a>,
    pub code: P,
    twins: Twins,
}

impl<'a, P: Processor<'a>> Original<'a, P> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, input: context.input, code: P::new(context.input), twins: Twins::default() }
    }

    #[inline]
    pub fn at(&mut self, address: u64) -> P::Instruction {
        self.code.decode(address)
    }

    /// Where a call or a jump leads on every run: a direct one, or one through a constant pointer.
    #[inline]
    pub fn known_target(&self, target: Target) -> Option<u64> {
        match target {
            Target::Direct(address) => Some(address),
            Target::Slot(slot) => self.input.constant_slot(slot).filter(|&it| self.context.is_old_code(it)),
            Target::Computed => None,
        }
    }

    /// Where control goes next, if `instruction` does nothing else.
    #[inline]
    pub fn skip(&self, instruction: &P::Instruction) -> Option<u64> {
        match instruction.control() {
            Control::Idle => Some(instruction.end()),
            Control::Jump(target) => self.known_target(target),
            _ => None,
        }
    }

    /// The first instruction from `address` on that cannot be skipped; `None` if the original spins.
    #[inline]
    pub fn settle(&mut self, mut address: u64) -> Option<P::Instruction> {
        for _ in 0..MAX_CHAIN {
            let instruction = self.at(address);
            match self.skip(&instruction) {
                Some(next) => address = next,
                None => return Some(instruction),
            }
        }
        None
    }

    /// Whether the two addresses are one, or hold the same instruction of twins.
    #[inline]
    pub fn is_same_place(&mut self, first: u64, second: u64) -> bool {
        first == second || self.twins.correspond(self.input, &mut self.code, first, second)
    }

    /// The address that stands for all that lead to it by skips. Where the original spins, it is `address` itself.
    pub fn normalize(&mut self, address: u64) -> u64 {
        self.settle(address).map_or(address, |instruction| instruction.address())
    }

    /// Whether arriving at the output's `new` means the same as arriving at the input's `old` in the same state.
    /// On the way from one to the other, the original may only skip, and call and return with one call pending.
    #[inline]
    pub fn is_equivalent(&mut self, new: u64, old: u64) -> bool {
        self.context.plain_origin(new).is_some_and(|goal| goal == (old, None) || self.leads_to(old, goal))
    }

    fn leads_to(&mut self, mut address: u64, (origin, pending): (u64, Option<u64>)) -> bool {
        let (goal, mut call) = (self.normalize(origin), None);
        for _ in 0..MAX_CHAIN {
            let instruction = self.at(address);
            if (address == goal || self.skip(&instruction).is_none())
                && call.is_some() == pending.is_some()
                && self.is_same_place(address, goal)
                && call.zip(pending).is_none_or(|(own, other)| self.is_same_place(own, other))
            {
                return true;
            }
            let Some(next) = self.pass(&instruction, call) else { break };
            (address, call) = next;
        }
        false
    }

    /// The next address and pending call, if `instruction` only skips, makes a first call, or returns from it.
    fn pass(&mut self, instruction: &P::Instruction, call: Option<u64>) -> Option<(u64, Option<u64>)> {
        match (instruction.control(), call) {
            (Control::Call(target), None) => Some((self.known_target(target)?, Some(instruction.address()))),
            (Control::Return(0), Some(call)) => Some((self.at(call).end(), None)),
            _ => Some((self.skip(instruction)?, call)),
        }
    }

    /// Whether the original does nothing from here on but skip, and call functions that do no more.
    pub fn spins(&mut self, mut address: u64, mut call: Option<u64>) -> bool {
        for _ in 0..MAX_CHAIN {
            let instruction = self.at(address);
            let Some(next) = self.pass(&instruction, call) else { return false };
            (address, call) = next;
        }
        true
    }

    pub fn destination(&self, control: Control) -> Destination {
        let (Control::Call(Target::Slot(slot)) | Control::Jump(Target::Slot(slot))) = control else {
            return control.direct_target().map_or(Destination::Unknown, Destination::Local);
        };
        match self.input.relocations_in(slot..slot.saturating_add(1)).first().map(|it| it.value) {
            Some(Stored::Symbol { own: 0, .. }) => Destination::OtherFile,
            Some(Stored::Symbol { own, .. }) => Destination::Local(own),
            _ => self.input.constant_pointer(slot).map_or(Destination::Unknown, Destination::Local),
        }
    }

    /// Where `call` returns to. One at the end of an FDE, or before a breakpoint, does not return.
    pub fn return_address(&mut self, call: &P::Instruction) -> Option<u64> {
        let (fde, next) = (self.input.unwind.fde_at(call.address()), call.end());
        (fde.is_none_or(|fde| fde.range.contains(&next)) && !self.at(next).is_breakpoint()).then_some(next)
    }

    /// The instructions of the FDE that holds `address`, unless there is none or it holds data.
    pub(super) fn function_at(&mut self, address: u64) -> Option<Vec<P::Instruction>> {
        let range = &self.input.unwind.fde_at(address)?.range;
        let (mut instructions, mut next) = (Vec::new(), range.start);
        while next < range.end {
            let instruction = Some(self.at(next)).filter(Instruction::is_valid)?;
            next = instruction.end();
            instructions.push(instruction);
        }
        (next == range.end).then_some(instructions)
    }

    /// Whether an FDE starts at `address`, with the stack as a call leaves it.
    pub fn starts_function(&self, address: u64) -> bool {
        let unwind = &self.input.unwind;
        let fde = unwind.fde_at(address).filter(|fde| fde.range.start == address);
        fde.and_then(|fde| unwind.first_rule(fde)).is_some_and(|rule| rule.is_frameless())
    }
}
