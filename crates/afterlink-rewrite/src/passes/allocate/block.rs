//! Rewrites the nodes of one block.

use afterlink_analysis::values::{Value, Values};
use afterlink_arch::{Condition, Instruction, Mask, Operand, Operands, Register, Transfer};

use super::Failure;
use super::needs::{Needs, is_tail_call};
use super::state::{FLAGS, Location, REGISTERS, SLOTS, Set, State, locations, register_at};
use super::steps::{Action, Step};
use super::transfers::Writer;
use crate::ir::{Block, Exit, Holder, Node, Op, Origin, Place, Target, Terminator};
use crate::passes::known_branches::outcome_of;

impl Writer<'_, '_, '_, '_> {
    /// Returns the new block for the one at `position`, and the state in which it ends.
    pub fn write_block(mut self, position: usize) -> Result<(Block, State), Failure> {
        let (context, source) = (self.context, self.body.blocks[self.source].clone());
        let ((steps, end), needs) = (&context.steps.blocks[position], &context.liveness.blocks[position]);
        self.move_to(source.origin, source.first_frame(), steps.first().map_or(*end, |step| step.frame).top);
        let mut block = Block::new(self.origin_of_block(position), source.count);
        let mut terminator = source.exit.terminator;
        // The branch is the only reader of what this step leaves in the flags.
        let test = steps
            .iter()
            .rposition(|it| (it.reads | it.writes) & FLAGS != 0 || matches!(it.action, Action::Barrier));
        let test = test.filter(|_| context.liveness.flags_after[position] == 0);

        for (index, step) in steps.iter().enumerate() {
            let (mut node, is_first) =
                (source.nodes[step.node], index == 0 || steps[index - 1].node != step.node);
            node.origin.is_synthetic |= !is_first;
            let (node, starting) =
                (&node, source.tails.iter().filter(|tail| is_first && tail.0 == step.node));
            block.tails.extend(starting.map(|tail| (self.nodes.len(), tail.1)));
            self.move_to(node.origin, node.frame, step.frame.top);
            self.live = needs[index].live;
            if let Terminator::Branch { condition, taken, fall } = terminator
                && let Some(instruction) = node.op.instruction().filter(|_| test == Some(index))
                && condition.register().is_none()
                && let Some(is_taken) = outcome_of(instruction, condition, &self.constants())
            {
                terminator = Terminator::Jump(if is_taken { taken } else { fall });
                self.remove(node, step);
            } else {
                self.write_node(node, step, needs[index + 1])?;
            }
        }

        self.move_to(source.exit.origin, source.exit.frame, end.top);
        self.live = needs[steps.len()].live;
        // No piece of this function can stand for the entry of another, so the edge there cannot have a stub.
        if let Some(edge) = terminator.edges().find(|edge| matches!(edge.target, Target::Entry(_))) {
            if context.region.is_frameless && (end.top != 0 || !is_tail_call(self.body, edge.target)) {
                return Err(Failure::Block);
            }
            self.go_home(self.live & !SLOTS)?;
        }
        let terminator = self.with_tested_register(terminator)?;
        if terminator.edges().next().is_some() {
            self.check_saves()?;
        }
        block.exit = Exit { terminator, origin: self.origin(), frame: self.frame() };
        self.keep_statements(&block.exit);
        block.nodes = self.nodes;
        Ok((block, self.state))
    }

    /// Makes a branch that tests a register test its holder, or decides it.
    fn with_tested_register(&mut self, terminator: Terminator) -> Result<Terminator, Failure> {
        let Terminator::Branch { condition, taken, fall } = terminator else { return Ok(terminator) };
        let (Condition::Clear(register, bits) | Condition::Set(register, bits)) = condition else {
            return Ok(terminator);
        };
        if let Holder::Constant(value) = self.state.holders[register.index()] {
            return Ok(Terminator::Jump(if condition.holds(value, 0, 8) { taken } else { fall }));
        }
        let holder = self.in_register(register.index(), bits.mask() >> 32 != 0, 0)?;
        let is_clear = matches!(condition, Condition::Clear(..));
        let condition = if is_clear { Condition::Clear(holder, bits) } else { Condition::Set(holder, bits) };
        Ok(Terminator::Branch { condition, taken, fall })
    }

    /// Leaves a `nop` for each statement that has no other code left, so that a debugger can stop there.
    fn keep_statements(&mut self, exit: &Exit) {
        let starts =
            |origin: Origin| !origin.is_synthetic && self.context.plan.starts_statement(origin.address);
        let mut has_code = matches!(exit.terminator, Terminator::Branch { .. }) && !starts(exit.origin);
        for node in self.nodes.iter_mut().rev() {
            has_code |= node.size > 0;
            if starts(node.origin) && !std::mem::take(&mut has_code) {
                *node = self.body.node(Op::Nop, node.origin, node.frame);
            }
        }
    }

    fn constants(&self) -> Values {
        let mut values = Values::default();
        for register in Register::all_in(REGISTERS) {
            if let Holder::Constant(bits) = self.state.holders[register.index()] {
                values.set(register, Value::Number { bits, bytes: 8 });
            }
        }
        values
    }

    /// The register that `node` sets to a constant, given those that it reads, if it may stay away from home.
    fn constant_result(&self, node: &Node) -> Option<(Register, u64)> {
        let value = |it: Register| {
            if let Holder::Constant(bits) = self.state.holders[it.index()] { Some(bits) } else { None }
        };
        let result = self.context.rename.evaluate(node.op.instruction()?, &value);
        result.filter(|(to, _)| self.context.region.is_frameless || to.mask() & self.abi().kept() == 0)
    }

    fn write_node(&mut self, node: &Node, step: &Step, after: Needs) -> Result<(), Failure> {
        let is_dead = step.writes & after.live == 0 && step.is_removable(self.context.stored);
        match step.action {
            Action::Keep => self.push(node.op)?,
            Action::Discard => {
                for location in locations(step.kills) {
                    match self.context.steps.place(location) {
                        slot @ Place::Slot(_) => self.state.holders[location] = slot.home(),
                        _ if self.abi().link_register >> location & 1 != 0 => {
                            self.state.holders[location] = Holder::Nothing
                        }
                        _ if (after.live & !after.used) >> location & 1 != 0 => {
                            self.state.holders[location] = Holder::Garbage
                        }
                        _ => {}
                    }
                }
            }
            Action::Barrier => {
                self.go_home(self.live)?;
                self.push(node.op)?;
                self.state = State::new(&self.context.steps);
            }
            _ if is_dead => {
                let known = match step.action {
                    Action::Set(to, holder) => Some((to.index(), holder)),
                    Action::Copy { to, from, is_low } if register_at(to).is_some() => {
                        let holder = self.state.holders[from];
                        holder.low().map(|low| (to, if is_low { low } else { holder }))
                    }
                    _ => None,
                };
                self.remove(node, step);
                known.into_iter().for_each(|(to, holder)| self.state.holders[to] = holder);
            }
            Action::Compute(..)
                if step.writes & after.live & FLAGS == 0
                    && let Some((to, value)) = self.constant_result(node) =>
            {
                self.assign(node, step, to.index(), Holder::Constant(value), after)?;
            }
            Action::Compute(operands, offset) => self.compute(node, step, operands, offset, after)?,
            // Only the instruction itself gives the flags that are read after it.
            Action::Set(..) if step.writes & after.live & FLAGS != 0 && step.writes & REGISTERS != 0 => {
                let operands = self.context.rename.operands(node.op.instruction().ok_or(Failure::Block)?);
                self.compute(node, step, operands, None, after)?;
            }
            _ if step.writes & after.live & FLAGS != 0 => return Err(Failure::Block),
            Action::Adjust => self.remove(node, step),
            Action::Set(to, holder) => self.assign(node, step, to.index(), holder, after)?,
            Action::Copy { to, from, is_low } => self.copy(node, step, (to, from), is_low, after)?,
        }
        Ok(())
    }

    /// Leaves only the place of `node`, and forgets what it would write.
    fn remove(&mut self, node: &Node, step: &Step) {
        let (origin, frame) = (self.origin(), self.frame());
        self.nodes.push(Node { origin, frame, ..node.removed() });
        locations(step.writes).for_each(|location| self.state.holders[location] = Holder::Nothing);
        self.state.other_flags |= step.writes & FLAGS;
    }

    fn copy(
        &mut self,
        node: &Node,
        step: &Step,
        (to, from): (Location, Location),
        is_low: bool,
        after: Needs,
    ) -> Result<(), Failure> {
        match (self.context.steps.place(to), self.state.holders[from]) {
            (Place::Slot(offset), _) => {
                if self.state.saves.iter().any(|save| save.1 == offset) {
                    return Err(Failure::Block);
                } else if self.context.stored >> to & 1 != 0 && self.live >> from & 1 == 0 {
                    // Nothing reads this slot before its next store.
                    self.remove(node, step);
                    return Ok(());
                }
                let from = self.in_register(from, true, 0)?;
                if self.context.stored >> to & 1 == 0 {
                    return self.assign(node, step, to, Holder::Register(from), after);
                }
                self.store(to, from, offset)?;
                self.stand_for(node);
            }
            (Place::Register(register), Holder::Slot(offset)) => {
                let is_restore = self.state.saves.contains(&(register, offset));
                let target = if is_restore {
                    self.vacate(register, to, after.live, 0)?
                } else {
                    self.result_register(to, after, 0)?
                };
                self.add(Transfer::Load { to: target, offset })?;
                self.stand_for(node);
                self.state.holders[to] = Holder::Register(target);
                if is_restore {
                    self.state.saves.retain(|save| save.0 != register);
                    // CFI may go on naming the slot. But one that other instructions reach must count as memory.
                    if self.context.steps.addressed >> from & 1 == 0 {
                        self.state.holders[from] = Holder::Register(register);
                    }
                }
            }
            (_, holder) => {
                let holder = if is_low { holder.low().ok_or(Failure::Block)? } else { holder };
                self.assign(node, step, to, holder, after)?;
            }
        }
        Ok(())
    }

    /// Gives the location `to` the value that `holder` has. That takes an instruction only if it will anyway.
    fn assign(
        &mut self,
        node: &Node,
        step: &Step,
        to: Location,
        holder: Holder,
        after: Needs,
    ) -> Result<(), Failure> {
        let others = after.live & !(1 << to);
        let free = self.writable() & !self.state.registers_of(others);
        let home = register_at(to)
            .filter(|home| home.mask() & free & after.wanted != 0 && holder != Holder::Register(*home));
        let Some(home) = home.filter(|_| !matches!(holder, Holder::StackAddress(_))) else {
            self.remove(node, step);
            self.state.holders[to] = holder;
            return Ok(());
        };
        let is_as_in_source = match step.action {
            Action::Copy { from, .. } => {
                register_at(from).is_some_and(|it| self.state.holders[from] == Holder::Register(it))
            }
            Action::Compute(..) => false,
            _ => true,
        };
        if is_as_in_source {
            self.push(node.op)?;
            self.state.overwrite(home);
            self.state.other_flags &= !step.kills;
        } else {
            self.load(home, holder)?;
            self.stand_for(node);
            self.state.other_flags |= step.writes & FLAGS;
        }
        self.state.holders[to] = Holder::Register(home);
        Ok(())
    }

    fn compute(
        &mut self,
        node: &Node,
        step: &Step,
        mut operands: Operands,
        offset: Option<i32>,
        after: Needs,
    ) -> Result<(), Failure> {
        let (rename, mut op) = (self.context.rename, node.op);
        let mut instruction = *op.instruction().ok_or(Failure::Block)?;
        if let Some((register, folded)) =
            self.with_constant(&instruction, operands).filter(|_| offset.is_none())
        {
            (instruction, op) = (folded, Op::Changed(folded));
            operands.reads &= !register.mask();
        }
        let fixed = operands.fixed & (operands.reads | operands.writes);
        for register in Register::all_in(fixed & operands.reads) {
            let holder = self.state.holders[register.index()];
            if holder != Holder::Register(register) {
                self.vacate(register, register.index(), self.live, fixed)?;
                self.load(register, self.state.holders[register.index()])?;
                self.state.holders[register.index()] = Holder::Register(register);
            }
        }
        let signed = if operands.signs_return_address { operands.writes } else { 0 };
        for register in Register::all_in(fixed & operands.writes & !signed) {
            self.vacate(register, register.index(), after.live & !operands.writes, fixed)?;
        }
        for register in Register::all_in(operands.reads & !fixed) {
            self.in_register(register.index(), operands.wide_reads & register.mask() != 0, fixed)?;
        }
        let written = Register::all_in(operands.writes & !fixed).next();
        let result = match written {
            Some(register) if operands.updates != 0 => {
                Some(self.updatable_register(register, after.live, fixed)?)
            }
            Some(register) => Some(self.result_register(register.index(), after, fixed)?),
            None => Register::all_in(operands.writes).last(),
        };

        let source = |register: Register| self.state.holders[register.index()].register().unwrap_or(register);
        let is_renamed = Register::all_in(operands.reads).any(|it| source(it) != it)
            || written.is_some() && result != written;
        let is_shifted = offset.is_some()
            && (step.frame.top != 0 || operands.plain_base != Some(self.abi().stack_pointer));
        if is_renamed || is_shifted {
            op = Op::Changed(rename.renamed(&instruction, &source, result, offset).ok_or(Failure::Block)?);
        }
        self.check_saves()?;
        self.push(op)?;
        for register in Register::all_in(operands.writes) {
            let target = result.filter(|_| written == Some(register)).unwrap_or(register);
            self.state.overwrite(target);
            self.state.holders[register.index()] = Holder::Register(target);
        }
        self.state.other_flags &= !step.kills;
        Ok(())
    }

    /// `instruction` with a constant in the place of a register that holds one, and that register.
    fn with_constant(
        &self,
        instruction: &Instruction,
        operands: Operands,
    ) -> Option<(Register, Instruction)> {
        Register::all_in(operands.reads & !(operands.writes | operands.fixed)).find_map(|register| {
            let Holder::Constant(value) = self.state.holders[register.index()] else { return None };
            let folded = instruction.with_source(register, Operand::Constant(value))?;
            (!folded.effect().touches(register.mask())).then_some((register, folded))
        })
    }

    /// A register that holds `register`'s value, and nothing else that is `live` afterwards.
    fn updatable_register(
        &mut self,
        register: Register,
        live: Set,
        fixed: Mask,
    ) -> Result<Register, Failure> {
        let location = register.index();
        let current = self.state.holders[location].register().ok_or(Failure::Block)?;
        let is_writable = current.mask() & self.writable() & !fixed != 0;
        if is_writable && (current == register || self.state.held_by(current, live & !register.mask()) == 0) {
            return self.vacate(current, location, live, fixed);
        }
        let other = self.free_register(location, self.live, fixed)?;
        self.add(Transfer::Move { to: other, from: current, bytes: 8 })?;
        self.state.relocate(register.mask(), |_| other);
        Ok(other)
    }

    /// The register for a new value of `location`. It may be one that the instruction reads for the last time.
    fn result_register(
        &mut self,
        location: Location,
        after: Needs,
        fixed: Mask,
    ) -> Result<Register, Failure> {
        let home =
            register_at(location).filter(|home| home.mask() & after.wanted & self.writable() & !fixed != 0);
        match home.map(|home| self.vacate(home, location, after.live, fixed)) {
            Some(Ok(home)) => Ok(home),
            _ => self.free_register(location, after.live & !(1 << location), fixed),
        }
    }
}
