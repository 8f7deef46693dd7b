//! Says of each node of a region what it does to the locations.

use afterlink_arch::{Abi, FrameAccess, Instruction, Operand, Operands, Operation, Register, Rename};
use afterlink_elf::unwind::{Cfa, Saved};
use smallvec::{SmallVec, smallvec};

use super::Region;
use super::state::{FIRST_FLAG, FIRST_SLOT, Location, REGISTERS, Set, locations, register_at};
use crate::ir::{BlockId, Body, FrameState, Holder, Node, Op, Place, Terminator, WORD};

/// Where the source's pointers into its frame are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Frame {
    pub top: i32,
    /// The frame pointer, while it is one.
    pointer: Option<i32>,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// The node has no code that matters.
    Keep,
    /// It only moves the stack pointer.
    Adjust,
    /// A call begins or ends, or the frame shrinks, and the locations that it `kills` mean nothing any more.
    Discard,
    Copy {
        to: Location,
        from: Location,
        is_low: bool,
    },
    Set(Register, Holder),
    /// An instruction that stays, with the offset of the stack memory that it reaches.
    Compute(Operands, Option<i32>),
    /// A node that needs all values at home: a call, a return, or code that a pass has added.
    Barrier,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    /// The position of its node. One that moves two registers has a step for each.
    pub node: usize,
    pub action: Action,
    pub reads: Set,
    pub writes: Set,
    /// Those of `writes` whose old values are gone for certain.
    pub kills: Set,
    /// The frame before it.
    pub frame: Frame,
}

pub(super) struct Steps {
    /// By position: the steps of its nodes, and the frame after the last.
    pub blocks: Vec<(Vec<Step>, Frame)>,
    /// The offset of each slot that is a location.
    pub slots: Vec<i32>,
    /// The slots that must be in memory, since they are not just saved to and restored from.
    pub addressed: Set,
    /// All that any step writes.
    pub written: Set,
    /// The registers that must be right outside the region even if they seem dead, as for a debugger.
    pub observed: Set,
}

impl Steps {
    /// Fails with a block that cannot be part of `region`.
    pub fn new(
        body: &Body,
        region: &Region,
        rename: &'static dyn Rename,
        is_debuggable: bool,
    ) -> Result<Self, BlockId> {
        let steps = Self {
            blocks: Vec::new(),
            slots: Vec::new(),
            addressed: 0,
            written: 0,
            observed: region.rare_arguments,
        };
        let mut reader = Reader {
            body,
            rename,
            steps,
            frame: Frame::default(),
            keeps_locals: is_debuggable,
            canary: None,
        };
        let mut starts = vec![None; region.blocks.len()];
        for (position, &id) in region.blocks.iter().enumerate() {
            reader.frame = *starts[position].get_or_insert_default();
            let steps =
                if region.is_frameless { reader.frameless_block(id) } else { reader.framed_block(id) };
            reader.steps.blocks.push((steps.ok_or(id)?, reader.frame));
            for next in body.blocks[id].edges().filter_map(|edge| region.inner(edge.target)) {
                if *starts[next].get_or_insert(reader.frame) != reader.frame {
                    return Err(region.blocks[next]);
                }
            }
        }
        let (abi, Self { blocks, slots, written, .. }) = (body.function.program.abi, &mut reader.steps);
        for step in blocks.iter_mut().flat_map(|block| &mut block.0) {
            if let Action::Discard = step.action {
                let below = slots.iter().zip(FIRST_SLOT..).filter(|&(&offset, _)| offset < step.frame.top);
                step.kills = below.fold(step.kills, |set, (_, location)| set | 1 << location);
            }
            *written |= step.writes;
        }
        if is_debuggable {
            // One that carries nothing into a call or out of it holds a variable only where the source sets it.
            reader.steps.observed |= REGISTERS & !(abi.scratch & !abi.results & !reader.steps.written);
        }
        Ok(reader.steps)
    }

    pub fn place(&self, location: Location) -> Place {
        register_at(location).map_or_else(|| Place::Slot(self.slots[location - FIRST_SLOT]), Place::Register)
    }

    pub fn slot_at(&self, offset: i32) -> Option<Location> {
        Some(FIRST_SLOT + self.slots.iter().position(|&it| it == offset)?)
    }

    /// Where the source's CFI in `state` finds each callee-saved register of the caller. `None` if that is in a slot
    /// that the region never writes.
    pub fn saved_values(
        &self,
        body: &Body,
        state: FrameState,
    ) -> Option<SmallVec<[(Register, Location); 8]>> {
        let (abi, rule) = (body.function.program.abi, &body.rules[state.rule?]);
        let saved = Register::all_in(abi.kept() & !abi.stack_pointer.mask()).map(|register| {
            match rule.saved(abi.dwarf_numbers[register.index()].into()) {
                None | Some(Saved::Unchanged) => Some((register, register.index())),
                Some(Saved::At(offset)) => Some((
                    register,
                    self.slot_at(i32::try_from(offset).ok()?.checked_add(body.call_depth())?)?,
                )),
                Some(_) => None,
            }
        });
        saved.collect()
    }
}

impl Frame {
    /// The registers that point into it.
    pub fn pointers(self, abi: &Abi) -> Set {
        abi.stack_pointer.mask() | self.pointer.map_or(0, |_| abi.frame_pointer.mask())
    }

    /// Whether the CFI in `state` finds the caller where this frame says that it is, and tells of nothing unusual.
    pub fn agrees_with(self, body: &Body, state: FrameState) -> bool {
        let (program, Some(rule)) = (body.function.program, state.rule.map(|rule| &body.rules[rule])) else {
            return false;
        };
        let machine = program.binary.machine;
        let from = |register, offset: i32| Cfa::Register(register, machine.call_depth - i64::from(offset));
        let is_usual = |&(number, saved): &(u16, Saved)| {
            let is_it = |it: Register| u16::from(program.abi.dwarf_numbers[it.index()]) == number;
            Register::all_in(program.abi.kept() & !program.abi.stack_pointer.mask()).any(is_it)
                || saved == Saved::Signed
                || (number, saved) == (machine.return_address, Saved::At(-machine.call_depth))
        };
        (rule.cfa == from(machine.stack_pointer, self.top)
            || self.pointer.is_some_and(|offset| rule.cfa == from(machine.frame_pointer, offset)))
            && rule.args_size == 0
            && (machine.call_depth == 0 || rule.saved(machine.return_address).is_some())
            && rule.registers.iter().all(is_usual)
    }
}

struct Reader<'b, 'f, 'a> {
    body: &'b Body<'f, 'a>,
    rename: &'static dyn Rename,
    steps: Steps,
    frame: Frame,
    /// Whether variables must stay in their slots, where a debugger looks for them.
    keeps_locals: bool,
    /// The register that was last loaded from the thread's storage. A stack protector stores that, and must go on to.
    canary: Option<Register>,
}

impl Reader<'_, '_, '_> {
    /// The steps of a block in which the stack, and the registers that a callee must keep, stay as they are.
    fn framed_block(&mut self, id: BlockId) -> Option<Vec<Step>> {
        let abi = self.body.function.program.abi;
        let steps = self.body.blocks[id].nodes.iter().map(|node| {
            let Some(instruction) = self.plain(node) else { return self.other_step(node) };
            let mut operands = self.rename.operands(instruction);
            operands.fixed |= (operands.reads | operands.writes) & abi.kept();
            let is_free = operands.writes & abi.kept() == 0 && operands.reads & abi.stack_pointer.mask() == 0;
            let action = register_move(instruction).filter(|_| is_free);
            self.step(action.unwrap_or(Action::Compute(operands, None)), instruction)
        });
        Some(steps.enumerate().map(|(node, step)| Step { node, ..step }).collect())
    }

    fn frameless_block(&mut self, id: BlockId) -> Option<Vec<Step>> {
        let (body, block) = (self.body, &self.body.blocks[id]);
        let is_described =
            |frame: Frame, state| frame.agrees_with(body, state) && body.original_pad(state).is_none();
        let leaves = matches!(block.exit.terminator, Terminator::Return | Terminator::Leave);
        let mut steps = Vec::with_capacity(block.nodes.len());
        for (position, node) in block.nodes.iter().enumerate() {
            (node.size == 0 || is_described(self.frame, node.frame)).then_some(())?;
            let own = match (self.plain(node), node.op) {
                (Some(instruction), _) => self.frameless_steps(instruction)?,
                // The call that is left out would have overwritten the link register.
                (_, Op::Discard(garbage)) => {
                    smallvec![Step {
                        kills: garbage | body.function.program.abi.link_register,
                        ..self.other_step(node)
                    }]
                }
                _ => smallvec![self.other_step(node)],
            };
            let is_last = leaves && position + 1 == block.nodes.len() && self.frame == Frame::default();
            (is_last || !matches!(own[0].action, Action::Barrier)).then_some(())?;
            steps.extend(own.into_iter().map(|step| Step { node: position, ..step }));
        }
        is_described(self.frame, block.exit.frame).then_some(steps)
    }

    /// The instruction of `node`, unless it must find all values at home.
    fn plain<'n>(&self, node: &'n Node) -> Option<&'n Instruction> {
        node.op
            .instruction()
            .filter(|it| it.is_plain() && !it.is_nop() && self.body.table_base_set_by(it).is_none())
    }

    fn other_step(&self, node: &Node) -> Step {
        let (action, kills) = match node.op {
            Op::Removed | Op::Nop => (Action::Keep, 0),
            Op::Discard(garbage) => (Action::Discard, garbage),
            _ => (Action::Barrier, 0),
        };
        Step { node: 0, action, reads: 0, writes: 0, kills, frame: self.frame }
    }

    fn step(&self, action: Action, instruction: &Instruction) -> Step {
        let (reads, writes) = match action {
            Action::Copy { to, from, .. } => (1 << from, 1 << to),
            Action::Set(to, _) => (0, to.mask()),
            Action::Compute(operands, _) => (operands.reads, operands.writes),
            _ => (0, 0),
        };
        let flags = instruction.effect_on_flags();
        Step {
            node: 0,
            action,
            reads: reads | flags.reads << FIRST_FLAG,
            writes: writes | flags.writes << FIRST_FLAG,
            kills: writes | flags.always_writes << FIRST_FLAG,
            frame: self.frame,
        }
    }

    fn frameless_steps(&mut self, instruction: &Instruction) -> Option<SmallVec<[Step; 2]>> {
        let (abi, before) = (self.body.function.program.abi, self.frame);
        let actions = match self.rename.frame_access(instruction).filter(|it| self.is_save_or_restore(it)) {
            Some(access) => self.saves_or_restores(access)?,
            None => smallvec![self.frameless_action(instruction)?],
        };
        let mut steps = SmallVec::new();
        for action in actions {
            let step = Step { frame: before, ..self.step(action, instruction) };
            if step.writes & abi.frame_pointer.mask() != 0 {
                self.frame.pointer =
                    if let Action::Set(_, Holder::StackAddress(at)) = action { Some(at) } else { None };
            }
            steps.push(step);
        }
        // What now lies below the red zone is lost.
        let floor = self.frame.top - self.rename.red_zone();
        if self.frame.top > before.top && self.steps.slots.iter().any(|&offset| offset < floor) {
            let frame = Frame { top: floor, ..self.frame };
            steps.push(Step { node: 0, action: Action::Discard, reads: 0, writes: 0, kills: 0, frame });
        }
        (self.frame.top <= 0 && self.frame.top % WORD == 0).then_some(steps)
    }

    /// The offset that `register` points to, if it is a pointer into the frame.
    fn pointee(&self, register: Register) -> Option<i32> {
        let abi = self.body.function.program.abi;
        if register == abi.stack_pointer {
            Some(self.frame.top)
        } else {
            self.frame.pointer.filter(|_| register == abi.frame_pointer)
        }
    }

    fn frameless_action(&mut self, instruction: &Instruction) -> Option<Action> {
        let (abi, mut operands) = (self.body.function.program.abi, self.rename.operands(instruction));
        let (stack_pointer, top) = (abi.stack_pointer, self.frame.top);
        let pointers = self.frame.pointers(abi);
        if operands.signs_return_address {
            operands.reads &= !stack_pointer.mask();
            return (top == 0).then_some(Action::Compute(operands, None));
        } else if operands.writes & abi.link_register != 0 {
            return None;
        } else if (operands.reads | operands.writes & stack_pointer.mask()) & pointers == 0 {
            let loaded = Register::all_in(operands.writes).next();
            self.canary =
                if operands.may_load_canary { loaded } else { self.canary.filter(|&it| Some(it) != loaded) };
            return Some(register_move(instruction).unwrap_or(Action::Compute(operands, None)));
        }
        let sum = |base: i32, addend: i64| {
            base.checked_add(addend.try_into().ok()?).filter(|sum| sum.unsigned_abs() < 1 << 24)
        };
        let offset =
            operands.plain_base.and_then(|base| sum(self.pointee(base)?, instruction.memory()?.displacement));
        let (to, address) = match instruction.operation() {
            _ if self.rename.drops_frame(instruction) => {
                let offset = self.frame.pointer?;
                self.frame.top = offset + WORD;
                return Some(Action::Copy {
                    to: abi.frame_pointer.index(),
                    from: self.slot(offset)?,
                    is_low: false,
                });
            }
            Operation::Add(Operand::Register(to, 8), Operand::Constant(it)) => {
                (to, sum(self.pointee(to)?, it as i64)?)
            }
            Operation::Subtract(Operand::Register(to, 8), Operand::Constant(it)) => {
                (to, sum(self.pointee(to)?, (it as i64).checked_neg()?)?)
            }
            Operation::Move(Operand::Register(to, 8), Operand::Register(from, 8)) => {
                (to, self.pointee(from)?)
            }
            Operation::LoadAddress(to) => {
                let memory = instruction.memory().filter(|memory| memory.index.is_none())?;
                (to, sum(self.pointee(memory.base?)?, memory.displacement)?)
            }
            operation => {
                let (offset, base) =
                    (offset.filter(|_| operands.has_plain_access)?, operands.plain_base?.mask());
                for set in [&mut operands.reads, &mut operands.wide_reads, &mut operands.fixed] {
                    *set &= !base;
                }
                ((operands.reads | operands.writes) & pointers == 0).then_some(())?;
                return self.access(operation, operands, offset, instruction.memory()?.size.into());
            }
        };
        if to == stack_pointer {
            self.frame.top = address;
            return Some(Action::Adjust);
        }
        // Any other register would let the address out.
        (to == abi.frame_pointer && self.frame.pointer.is_none() && address < 0)
            .then_some(Action::Set(to, Holder::StackAddress(address)))
    }

    /// Whether `access` saves or restores registers, as against reaching arguments or variables.
    fn is_save_or_restore(&self, access: &FrameAccess) -> bool {
        let registers = access.first.mask() | access.second.map_or(0, Register::mask);
        self.frame.top + access.offset < 0
            && (access.step != 0 || registers & !self.body.function.program.abi.kept() == 0)
    }

    fn saves_or_restores(&mut self, access: FrameAccess) -> Option<SmallVec<[Action; 2]>> {
        let (abi, offset) = (self.body.function.program.abi, self.frame.top + access.offset);
        let pointers = if access.is_load { abi.stack_pointer.mask() } else { self.frame.pointers(abi) };
        self.frame.top += access.step;
        let words =
            std::iter::once((access.first, offset)).chain(access.second.map(|it| (it, offset + WORD)));
        let copy = |(register, offset): (Register, i32)| {
            (register.mask() & pointers == 0 && offset % WORD == 0).then_some(())?;
            let (slot, register) = (self.slot(offset)?, register.index());
            let (to, from) = if access.is_load { (register, slot) } else { (slot, register) };
            Some(Action::Copy { to, from, is_low: false })
        };
        words.map(copy).collect()
    }

    /// What an instruction does that reaches `size` bytes at `offset` in the stack.
    fn access(&mut self, operation: Operation, operands: Operands, offset: i32, size: i32) -> Option<Action> {
        if offset >= 0 {
            return (offset >= self.body.call_depth()).then_some(Action::Compute(operands, Some(offset)));
        }
        // gdb finds the end of an unoptimized prologue, after which the arguments are in their slots, by its instructions.
        (!self.keeps_locals || self.frame.pointer.is_none()).then_some(())?;
        let is_word = offset % WORD == 0 && !self.keeps_locals;
        match operation {
            Operation::Move(Operand::Memory, Operand::Register(from, 8))
                if is_word && self.canary != Some(from) =>
            {
                return Some(Action::Copy { to: self.slot(offset)?, from: from.index(), is_low: false });
            }
            Operation::Move(Operand::Register(to, 8), Operand::Memory) if is_word => {
                return Some(Action::Copy { to: to.index(), from: self.slot(offset)?, is_low: false });
            }
            _ => {}
        }
        (offset >= -self.rename.red_zone() && size > 0).then_some(())?;
        for word in (offset & -WORD..offset + size).step_by(WORD as usize) {
            self.steps.addressed |= 1 << self.slot(word)?;
        }
        Some(Action::Compute(operands, Some(offset)))
    }

    /// The location of the slot at `offset`, which must lie in the function's own frame.
    fn slot(&mut self, offset: i32) -> Option<Location> {
        if self.steps.slot_at(offset).is_none()
            && offset < 0
            && FIRST_SLOT + self.steps.slots.len() < FIRST_FLAG
        {
            self.steps.slots.push(offset);
        }
        self.steps.slot_at(offset)
    }
}

/// What `instruction` does, if it only sets a register to a constant or to another.
fn register_move(instruction: &Instruction) -> Option<Action> {
    let Operation::Move(Operand::Register(to, size @ 4..), source) = instruction.operation() else {
        return None;
    };
    match source {
        Operand::Register(from, _) => {
            Some(Action::Copy { to: to.index(), from: from.index(), is_low: size == 4 })
        }
        Operand::Constant(value) if size == 4 => Some(Action::Set(to, Holder::Constant(value).low()?)),
        Operand::Constant(value) => Some(Action::Set(to, Holder::Constant(value))),
        _ => None,
    }
}

impl Step {
    /// Whether it can go if all that it writes is dead. `stored` holds the slots that stay in memory.
    pub fn is_removable(&self, stored: Set) -> bool {
        match self.action {
            Action::Compute(operands, _) => operands.is_pure,
            _ => locations(self.writes & stored).next().is_none(),
        }
    }
}
