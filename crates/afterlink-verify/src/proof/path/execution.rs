//! Symbolic steps. The copy leads, and the original follows only as far as it must: to the copy's next event, or to
//! where an edge of the copy says that it is.

use afterlink_elf::claims::Place;

use super::{COPY, Departure, Flow, ORIGINAL, Pending, Prover};
use crate::analysis::check_movable;
use crate::fault::{Problem, require};
use crate::processor::{Control, Instruction, Processor, Target};
use crate::symbolic::{Registers, Side, Term};

/// The most instructions of both sides that one path runs symbolically.
const MAX_STEPS: usize = 1 << 16;
/// The most calls that may be pending.
const MAX_CALLS: usize = 32;

/// The original as it was before an instruction.
pub(super) struct Before {
    pub address: u64,
    pub control: Control,
    pub registers: Registers,
    /// How many calls were pending.
    pub depth: usize,
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    pub(super) fn execute_copy(&mut self, instruction: &P::Instruction) -> Result<Flow, Problem> {
        self.note_copy_view();
        let (control, before) = (instruction.control(), self.machine.registers[COPY]);
        // An added jump may have the CFI row of the instruction before it, though more work is left out after it.
        if let (Control::Jump(Target::Direct(_)), Some(last), []) =
            (control, self.path.old.last_work, &self.path.old.calls[..])
        {
            self.match_view_at(last);
        }
        let result = self.execute(Side::Copy, instruction)?;
        if !self.machine.offered.is_empty() {
            self.match_events(control, &before)?;
        }
        let result = result.ok_or(Problem::Instruction);
        match control {
            Control::Next | Control::Idle | Control::System => Ok(Flow::Continues),
            // A branch that reaches no further is the opposite one over a jump.
            Control::Branch(target)
                if (self.path.next..self.context.pieces.end(self.path.piece)).contains(&target) =>
            {
                self.path.resumes = target;
                if self.decide(result?)? {
                    self.path.next = target;
                }
                Ok(Flow::Continues)
            }
            Control::Branch(target) => {
                if self.decide(result?)? {
                    self.jump(target)
                } else {
                    Ok(Flow::Continues)
                }
            }
            Control::Call(_) => self.call(instruction, result?).map(|()| Flow::Continues),
            Control::Jump(kind) if let Some(target) = self.machine.as_address(result?) => {
                if kind == Target::Computed && self.machine.entries[COPY].is_some() {
                    self.dispatch_at_known_index(target)?;
                }
                self.jump(target)
            }
            Control::Jump(_) | Control::Return(_) => self.leave(result?, control).map(|()| Flow::Ends),
            Control::Stop => self.leave(Term::ZERO, control).map(|()| Flow::Ends),
        }
    }

    fn execute(&mut self, side: Side, instruction: &P::Instruction) -> Result<Option<Term>, Problem> {
        self.path.steps += 1;
        require(self.path.steps <= MAX_STEPS, Problem::TooComplex)?;
        if instruction.control() == Control::Idle {
            return Ok(None);
        }
        self.machine.side = side;
        let result = self.copy.execute(instruction, &mut self.machine);
        match self.stack_top(side as usize) {
            Ok(top) => {
                self.machine.stack.raise_floor(&mut self.machine.terms, side as usize, top - P::RED_ZONE)
            }
            // Both sides must move to another stack together.
            Err(_) => _ = self.machine.effect(self.machine.get(P::STACK_POINTER), true),
        }
        Ok(result)
    }

    /// Ends the path with a return, a trap, or a jump whose target is not constant.
    fn leave(&mut self, target: Term, control: Control) -> Result<(), Problem> {
        let departure = self.run_to_departure()?;
        require(departure.is_return == matches!(control, Control::Return(_)), Problem::Target)?;
        if !self.machine.same(target, departure.target) {
            return self.dispatch(target, departure);
        }
        require(self.path.old.calls.is_empty(), Problem::Inlined)?;
        self.match_views()?;
        self.compare_states(&Default::default())
    }

    pub(super) fn run_to_departure(&mut self) -> Result<Departure, Problem> {
        loop {
            if let Some(departure) = self.path.old.departure {
                return Ok(departure);
            }
            self.step_original()?;
        }
    }

    /// Runs the original's next instruction. It fails on any event that the copy has not offered.
    pub(super) fn step_original(&mut self) -> Result<Before, Problem> {
        let (address, depth) = (self.path.old.address, self.path.old.calls.len());
        let instruction = self.original.at(address);
        require(instruction.is_valid() && self.path.old.departure.is_none(), Problem::Instruction)?;
        let control = instruction.control();
        let before = Before { address, control, registers: self.machine.registers[ORIGINAL], depth };
        self.match_view_at(address);
        self.note_entry(address);
        // This is a tail call, though its callee may have no FDE to show that.
        if let Control::Jump(Target::Slot(_)) = control {
            self.machine.stack.abandon_below(self.stack_top(ORIGINAL)?);
        }
        if let Some(next) = self.original.skip(&instruction) {
            (self.path.steps, self.path.old.address) = (self.path.steps + 1, next);
            return require(self.path.steps <= MAX_STEPS, Problem::TooComplex).map(|()| before);
        }
        check_movable(&mut self.original, self.callers, &instruction, instruction.bytes(), depth > 0)?;
        self.path.old.last_work = Some(self.path.old.calls.first().map_or(address, |call| call.address));

        let takes_peeked =
            matches!(control, Control::Call(_) | Control::Jump(_)) && self.machine.offered.is_empty();
        if takes_peeked {
            self.machine.offered.extend(self.path.peeked);
        }
        self.choose_garbage(&instruction);
        let had_frame = self.points_to_private(P::FRAME_POINTER);
        let result = self.execute(Side::Original, &instruction)?.ok_or(Problem::Instruction);
        self.note_usage(&instruction, had_frame);
        require(!self.machine.reads_other_table, Problem::TableBase)?;
        require(!self.machine.diverged, Problem::Instruction)?;
        if takes_peeked && self.machine.offered.pop().is_none() {
            self.path.peeked = None;
        }

        match control {
            Control::Next | Control::Idle | Control::System => {
                self.abandon_restored_slots(&before);
                self.path.old.address = instruction.end();
            }
            Control::Branch(target) => {
                self.path.old.address = if self.decide(result?)? { target } else { instruction.end() };
            }
            Control::Jump(kind) => {
                if kind == Target::Computed {
                    self.path.case = Some(self.machine.simplify(result?));
                }
                self.transfer(result?, depth);
            }
            Control::Call(_) => {
                require(depth < MAX_CALLS, Problem::Target)?;
                let caller_stack = self.stack_offset(&before.registers)?;
                self.machine.stack.abandon_below(self.stack_top(ORIGINAL)?);
                self.make_private_below(caller_stack);
                self.path.old.calls.push(Pending {
                    address,
                    return_address: instruction.end(),
                    caller_stack,
                });
                self.transfer(result?, depth);
            }
            Control::Return(_) => self.return_to(result?)?,
            Control::Stop => {
                self.path.old.departure = Some(Departure { target: Term::ZERO, is_return: false, depth });
            }
        }
        Ok(before)
    }

    fn transfer(&mut self, target: Term, depth: usize) {
        match self.machine.as_address(target).and_then(|address| self.old_address(address)) {
            Some(address) => self.path.old.address = address,
            None => self.path.old.departure = Some(Departure { target, is_return: false, depth }),
        }
    }

    /// The input's address for a pointer to code, which may be a redirected one.
    pub(super) fn old_address(&self, pointer: u64) -> Option<u64> {
        if !self.context.pieces.code.contains(&pointer) {
            return Some(pointer);
        }
        self.context.plain_origin(pointer).map(|(origin, call)| call.unwrap_or(origin))
    }

    fn return_to(&mut self, target: Term) -> Result<(), Problem> {
        let top = self.stack_top(ORIGINAL)?;
        self.machine.stack.return_above(top);
        let Some(call) = self.path.old.calls.pop() else {
            self.path.old.departure = Some(Departure { target, is_return: true, depth: 0 });
            return Ok(());
        };
        self.path.old.garbage |= self.original.returned_garbage(self.path.old.address);
        self.path.old.address = call.return_address;
        // What a return leaves in a link register is a return address, and has served.
        if let Place::Register(link) = P::RETURN_ADDRESS {
            self.machine.registers[ORIGINAL][usize::from(link)] =
                self.machine.registers[COPY][usize::from(link)];
        }
        let is_plain =
            self.machine.as_address(target) == Some(call.return_address) && top == call.caller_stack;
        require(is_plain, Problem::Inlined)
    }
}
