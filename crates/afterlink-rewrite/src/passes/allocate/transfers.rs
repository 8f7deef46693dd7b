//! Writes the instructions that move values: into registers as nodes need them, and into place on edges.

use std::borrow::Cow;

use afterlink_arch::{Abi, Mask, Register, Transfer};
use afterlink_elf::unwind::{Cfa, Saved};
use smallvec::SmallVec;

use super::needs::{at_exit, origin_of};
use super::state::{FLAGS, Location, REGISTERS, SLOTS, Set, State, locations};
use super::{Context, Failure};
use crate::ir::{
    Block, BlockId, Body, Difference, Exit, FrameState, Holder, Node, Op, Origin, Place, Target, WORD,
};

/// A store of two registers reaches this far from the stack pointer.
const MAX_PAIRED_FRAME: i32 = 512;

impl Context<'_> {
    /// One of the `free` registers for `location`: its own, or else one that the source leaves alone.
    pub(super) fn choose(
        &self,
        abi: &Abi,
        state: &State,
        location: Location,
        free: Mask,
        live: Set,
    ) -> Result<Register, Failure> {
        // Profilers walk the chain of frame pointers.
        let others = free & !(abi.frame_pointer.mask() | abi.platform_register);
        let choices = [free & 1 << location, others & !self.steps.written, others];
        choices
            .into_iter()
            .find_map(|set| Register::all_in(set).last())
            .ok_or_else(|| self.shortage(abi, state, location, live))
    }

    /// Names a slot whose store would free a register, if possible that of `location`.
    fn shortage(&self, abi: &Abi, state: &State, location: Location, live: Set) -> Failure {
        let candidates = state.holders_of(live & SLOTS & !self.stored).filter_map(|(slot, holder)| {
            let (Place::Slot(offset), register) = (self.steps.place(slot), holder.register()?) else {
                return None;
            };
            let is_own = register.index() == location;
            let is_alone = state.held_by(register, live & REGISTERS) & !(1 << location) == 0;
            let helps = offset >= -self.rename.red_zone() && (is_own || register != abi.frame_pointer);
            helps.then_some(((is_own, is_alone, offset), slot))
        });
        candidates.max().map_or(Failure::Block, |(_, slot)| Failure::NeedsMemory(slot))
    }
}

/// Makes the nodes of one block or one edge.
pub(super) struct Writer<'w, 'r, 'f, 'a> {
    pub body: &'w mut Body<'f, 'a>,
    pub context: &'w Context<'r>,
    pub source: BlockId,
    pub state: State,
    pub nodes: Vec<Node>,
    /// What is live at the source's current place.
    pub live: Set,
    /// That place, with its frame state and its stack pointer.
    place: (Origin, FrameState, i32),
    /// Where the new code's stack pointer is. Only a stub moves it.
    depth: i32,
}

impl<'w, 'r, 'f, 'a> Writer<'w, 'r, 'f, 'a> {
    pub fn new(body: &'w mut Body<'f, 'a>, context: &'w Context<'r>, source: BlockId, state: State) -> Self {
        Self { body, context, source, state, nodes: Vec::new(), live: 0, place: Default::default(), depth: 0 }
    }

    pub fn abi(&self) -> &'static Abi {
        self.body.function.program.abi
    }

    pub fn move_to(&mut self, origin: Origin, frame: FrameState, top: i32) {
        self.place = (origin, frame, top);
    }

    pub fn writable(&self) -> Mask {
        self.state.writable(self.abi())
    }

    fn difference(&self) -> Difference {
        let (origin, _, top) = self.place;
        let mut difference =
            self.state.compose(&self.context.steps, self.abi(), &self.body.difference_at(origin), top);
        if self.context.region.is_frameless {
            difference.private_below = Some(0);
        }
        difference.shifted(-self.depth)
    }

    /// The origin of a block that starts here, at `position` in the region.
    pub fn origin_of_block(&mut self, position: usize) -> Origin {
        if self.context.region.is_start[position] {
            self.place.0
        } else {
            self.body.with_difference(self.place.0, self.difference())
        }
    }

    /// The origin of a node here. Only debug information needs its difference.
    pub fn origin(&mut self) -> Origin {
        if !self.context.plan.options.is_debuggable {
            return Origin { difference: None, ..self.place.0 };
        }
        self.body.with_difference(self.place.0, Difference { private_below: None, ..self.difference() })
    }

    /// The frame state of a node here.
    pub fn frame(&mut self) -> FrameState {
        let (frame, abi) = (self.place.1, self.abi());
        let Some(entry) = self.body.frame_at_entry().rule.filter(|_| self.context.region.is_frameless) else {
            return frame;
        };
        let mut rule = Cow::Borrowed(&*self.body.rules[entry]);
        if self.depth != 0 {
            rule.to_mut().cfa =
                Cfa::Register(rule.machine.stack_pointer, rule.machine.call_depth - i64::from(self.depth));
        }
        for &(register, offset) in &self.state.saves {
            let saved = Saved::At(i64::from(offset) - rule.machine.call_depth);
            rule.to_mut().set(abi.dwarf_numbers[register.index()].into(), saved);
        }
        let source = frame.rule.iter().flat_map(|&it| &self.body.rules[it].registers);
        for &(number, saved) in source {
            if saved == Saved::Signed {
                rule.to_mut().set(number, saved);
            } else if frame.part != 0 && rule.saved(number).is_none() {
                // The CIE of a cold part may hold the rules of the whole frame.
                rule.to_mut().set(number, Saved::Unchanged);
            }
        }
        let rule = if let Cow::Owned(rule) = rule { self.body.add_rule(rule) } else { entry };
        FrameState { rule: Some(rule), ..frame }
    }

    /// Fails unless an unwinder would find the same registers of the caller here as the source's CFI gives.
    pub fn check_saves(&self) -> Result<(), Failure> {
        if !self.context.region.is_frameless {
            return Ok(());
        }
        let saved = self.context.steps.saved_values(self.body, self.place.1).ok_or(Failure::Block)?;
        let agrees = |&(register, location): &(Register, Location)| match self.state.holders[location] {
            Holder::Slot(offset) => self.state.saves.contains(&(register, offset)),
            holder => holder == Holder::Register(register) && self.writable() & register.mask() == 0,
        };
        if saved.iter().all(agrees) { Ok(()) } else { Err(Failure::Block) }
    }

    pub fn push(&mut self, op: Op) -> Result<(), Failure> {
        let (origin, frame) = (self.origin(), self.frame());
        let node = self.body.node(op, origin, frame);
        self.nodes.push(node);
        if node.size == 0 && !matches!(op, Op::Removed) { Err(Failure::Block) } else { Ok(()) }
    }

    /// Adds the instruction for `transfer`, whose offsets count from the start of the region.
    pub fn add(&mut self, mut transfer: Transfer) -> Result<(), Failure> {
        if let Transfer::Load { offset, .. }
        | Transfer::Store { offset, .. }
        | Transfer::StorePair { offset, moves_stack: false, .. } = transfer
            && offset - self.depth < -self.context.rename.red_zone()
        {
            return Err(Failure::Block);
        }
        if let Transfer::Load { offset, .. }
        | Transfer::Store { offset, .. }
        | Transfer::StorePair { offset, .. }
        | Transfer::StackAddress { offset, .. } = &mut transfer
        {
            *offset -= self.depth;
        }
        self.push(Op::Changed(self.context.rename.transfer(transfer).ok_or(Failure::Block)?))?;
        self.nodes.last_mut().into_iter().for_each(|node| node.origin.is_synthetic = true);
        match transfer {
            Transfer::StackAddress { to, offset } if to == self.abi().stack_pointer => self.depth += offset,
            Transfer::Move { to, .. }
            | Transfer::Constant { to, .. }
            | Transfer::StackAddress { to, .. }
            | Transfer::Load { to, .. } => self.state.overwrite(to),
            Transfer::Exchange(a, b) => self.state.relocate(!FLAGS, |it| {
                if it == a {
                    b
                } else if it == b {
                    a
                } else {
                    it
                }
            }),
            Transfer::Push(_) => self.depth -= WORD,
            Transfer::StorePair { offset, moves_stack: true, .. } => self.depth += offset,
            Transfer::Store { .. } | Transfer::StorePair { .. } => {}
        }
        Ok(())
    }

    /// Lets the last node count as the source's `node`, whose work it does.
    pub fn stand_for(&mut self, node: &Node) {
        self.nodes
            .last_mut()
            .into_iter()
            .for_each(|last| last.origin.is_synthetic = node.origin.is_synthetic);
    }

    /// Puts the value of `holder` in the register `to`.
    pub fn load(&mut self, to: Register, holder: Holder) -> Result<(), Failure> {
        let keeps_flags = self.live & FLAGS != 0;
        self.add(match holder {
            Holder::Register(from) => Transfer::Move { to, from, bytes: 8 },
            Holder::Low(from) => Transfer::Move { to, from, bytes: 4 },
            Holder::Slot(offset) => Transfer::Load { to, offset },
            Holder::Constant(value) => Transfer::Constant { to, value, keeps_flags },
            Holder::StackAddress(offset) => Transfer::StackAddress { to, offset },
            Holder::ReturnAddress(_) | Holder::Garbage | Holder::Nothing => return Err(Failure::Block),
        })?;
        if holder == Holder::Constant(0) && !keeps_flags {
            self.state.other_flags = FLAGS;
        }
        Ok(())
    }

    /// Writes the slot `location`, which lies at `offset`. That saves `from`, if it still has the caller's value.
    pub fn store(&mut self, location: Location, from: Register, offset: i32) -> Result<(), Failure> {
        self.add(Transfer::Store { from, offset })?;
        self.state.holders[location] = Holder::Slot(offset);
        if from.mask() & self.writable() == 0 && self.state.held_by(from, self.live & SLOTS) == 0 {
            self.state.saves.push((from, offset));
        }
        Ok(())
    }

    /// A register that may be written and holds nothing of `live`, for `location`. It is none of `reserved`.
    pub fn free_register(&self, location: Location, live: Set, reserved: Mask) -> Result<Register, Failure> {
        let free = self.writable() & !(self.state.registers_of(live) | reserved);
        self.context.choose(self.abi(), &self.state, location, free, self.live)
    }

    /// Moves all that is `live` out of `register`, but for `location`, which is to be written there.
    pub fn vacate(
        &mut self,
        register: Register,
        location: Location,
        live: Set,
        reserved: Mask,
    ) -> Result<Register, Failure> {
        if self.context.region.is_frameless && register.mask() & self.writable() == 0 {
            return Err(self.context.shortage(self.abi(), &self.state, register.index(), self.live));
        }
        let others = self.state.held_by(register, live & !(1 << location));
        if let Some(first) = locations(others).next() {
            let to = self.free_register(first, self.live, reserved | register.mask())?;
            self.add(Transfer::Move { to, from: register, bytes: 8 })?;
            self.state.relocate(others, |_| to);
        }
        Ok(register)
    }

    /// The register that holds `location`, which gets one if it has none. Unless `is_wide`, the low half is enough.
    pub fn in_register(
        &mut self,
        location: Location,
        is_wide: bool,
        reserved: Mask,
    ) -> Result<Register, Failure> {
        match self.state.holders[location] {
            Holder::Register(register) => Ok(register),
            Holder::Low(register) if !is_wide => Ok(register),
            holder => {
                let register = self.free_register(location, self.live & !(1 << location), reserved)?;
                self.load(register, holder)?;
                self.state.holders[location] = Holder::Register(register);
                Ok(register)
            }
        }
    }

    /// Puts the registers of `set` where the source has them, with no frame.
    pub fn go_home(&mut self, set: Set) -> Result<(), Failure> {
        if !self.state.saves.is_empty() {
            return Err(Failure::Block);
        }
        self.shuffle(&State::new(&self.context.steps), set & REGISTERS).map_err(|_| Failure::Block)
    }

    /// The code for the edge from the block at `position` to `target`. An inner one has that block's position and
    /// state as its `goal`.
    pub fn write_edge(
        mut self,
        position: usize,
        target: Target,
        goal: Option<(usize, &State)>,
    ) -> Result<Block, Failure> {
        let (context, end) = (self.context, self.context.steps.blocks[position].1);
        if let Target::Entry(_) = target {
            return Ok(Block::default());
        }
        let origin = origin_of(self.body, target).ok_or(Failure::Block)?;
        let frame = match target {
            Target::Block(id) => self.body.blocks[id].first_frame(),
            _ => self.body.frame_of(origin.address).ok_or(Failure::Block)?,
        };
        self.move_to(origin, frame, end.top);
        self.live = match goal {
            Some((next, _)) => context.liveness.blocks[next][0].live,
            None => at_exit(self.body, context.region, &context.steps, target, end.top).live,
        };
        if self.state.other_flags != 0 && self.live & FLAGS != 0 {
            return Err(Failure::Block);
        }
        context.forget_dead(&mut self.state, self.live);
        let start = self.state.clone();

        if let Some((next, goal)) = goal {
            self.store_slots(goal)?;
            if self.state.saves.len() != goal.saves.len()
                || self.state.saves.iter().any(|it| !goal.saves.contains(it))
            {
                return Err(Failure::Block);
            }
            self.shuffle(goal, self.live)
                .map_err(|set| set.map_or(Failure::Block, |set| Failure::Varying(next, set)))?;
            // A dead value too must be where the goal says, unless that says nothing of it.
            let dead = goal
                .holders_of(!self.live)
                .filter(|&(at, it)| it != Holder::Nothing && it != self.state.holders[at]);
            match dead.fold(0, |set, (location, _)| set | 1 << location) {
                0 => {}
                set => return Err(Failure::Varying(next, set)),
            }
        } else {
            if context.region.is_frameless {
                end.agrees_with(self.body, frame).then_some(()).ok_or(Failure::Block)?;
                self.check_saves()?;
                self.build_frame(end.top)?;
            }
            self.shuffle(&State::new(&context.steps), self.live & REGISTERS).map_err(|_| Failure::Block)?;
        }
        if self.nodes.is_empty() {
            return Ok(Block::default());
        }
        let exit = Exit { origin: self.origin().synthetic(), frame: self.frame(), ..Exit::default() };
        (self.state, self.depth) = (start, 0);
        let mut block = Block::new(self.body.with_difference(origin, self.difference()), 0);
        (block.nodes, block.exit) = (self.nodes, exit);
        Ok(block)
    }

    /// The live slots whose values are in registers although `goal` has them in memory, from the highest down.
    fn unstored_slots(&self, goal: &State) -> Result<Vec<(i32, Location, Register)>, Failure> {
        let mut slots = Vec::new();
        for (location, holder) in self.state.holders_of(self.live & SLOTS) {
            match (goal.holders[location], holder) {
                (Holder::Slot(offset), Holder::Register(register)) => {
                    slots.push((offset, location, register))
                }
                (wanted @ Holder::Slot(_), _) if wanted != holder => return Err(Failure::Block),
                _ => {}
            }
        }
        slots.sort_unstable_by_key(|slot| std::cmp::Reverse(slot.0));
        Ok(slots)
    }

    fn store_slots(&mut self, goal: &State) -> Result<(), Failure> {
        for (offset, location, from) in self.unstored_slots(goal)? {
            self.add(Transfer::Store { from, offset })?;
            self.state.holders[location] = Holder::Slot(offset);
        }
        Ok(())
    }

    /// Writes the slots as the source has them, and lowers the stack pointer to its `top`.
    fn build_frame(&mut self, top: i32) -> Result<(), Failure> {
        let mut slots = self.unstored_slots(&State::new(&self.context.steps))?;
        // Pushes go down from the highest slot. Pairs go up, since the lowest can also move the stack pointer.
        let stores_pairs = self.context.rename.stores_pairs();
        if stores_pairs {
            slots.reverse();
        }
        let mut rest = &slots[..];
        while let Some(&(offset, _, from)) = rest.first() {
            let partner = rest.get(1).filter(|it| it.0 == offset + WORD && top >= -MAX_PAIRED_FRAME);
            let (transfer, moves_stack) = match partner {
                Some(&(_, _, high)) => {
                    let moves_stack = offset == top && self.depth != top;
                    (Transfer::StorePair { from: [from, high], offset, moves_stack }, moves_stack)
                }
                // Once a slot is skipped, pushes would need more instructions than stores.
                None if !stores_pairs && offset == self.depth - WORD && offset >= top => {
                    (Transfer::Push(from), true)
                }
                None => (Transfer::Store { from, offset }, false),
            };
            if !moves_stack {
                self.lower_stack(top)?;
            }
            self.add(transfer)?;
            for &(offset, location, from) in
                rest.split_off(..1 + usize::from(partner.is_some())).unwrap_or_default()
            {
                self.state.holders[location] = Holder::Slot(offset);
                if from.mask() & self.writable() == 0 {
                    self.state.saves.push((from, offset));
                }
            }
        }
        self.lower_stack(top)
    }

    fn lower_stack(&mut self, offset: i32) -> Result<(), Failure> {
        if offset < self.depth {
            self.add(Transfer::StackAddress { to: self.abi().stack_pointer, offset })
        } else {
            Ok(())
        }
    }

    /// Brings the values of `set` into the registers that `goal` has them in, all at once. If no moves can do that,
    /// it fails with the locations that would need registers of their own.
    fn shuffle(&mut self, goal: &State, set: Set) -> Result<(), Option<Set>> {
        loop {
            let moves = self.missing_values(goal, set).map_err(Some)?;
            let is_source = |register, index| {
                moves
                    .iter()
                    .enumerate()
                    .any(|(other, it)| other != index && it.1.register() == Some(register))
            };
            let ready = moves.iter().enumerate().find(|&(index, it)| !is_source(it.0, index));
            match (ready, moves.iter().find(|it| it.1.register() != Some(it.0))) {
                (Some((_, &(to, holder))), _) if to.mask() & self.writable() != 0 => {
                    self.load(to, holder).map_err(|_| None)?;
                    for location in locations(goal.held_by(to, set)) {
                        self.state.holders[location] = goal.holders[location];
                    }
                }
                // What is left are cycles.
                (None, Some(&(to, holder))) => {
                    let from =
                        holder.register().filter(|from| (from.mask() | to.mask()) & !self.writable() == 0);
                    self.add(Transfer::Exchange(to, from.ok_or(None)?)).map_err(|_| None)?;
                }
                _ if moves.is_empty() => return Ok(()),
                _ => return Err(None),
            }
        }
    }

    /// Each register that lacks the value that `goal` has there, with that value's holder.
    fn missing_values(&self, goal: &State, set: Set) -> Result<SmallVec<[(Register, Holder); 8]>, Set> {
        let mut values = SmallVec::<[(Register, Holder); 8]>::new();
        for (location, wanted) in goal.holders_of(set) {
            let (to, source) = match (wanted, self.state.holders[location]) {
                (Holder::Register(_), Holder::Garbage) => continue,
                (Holder::Register(to), holder) => (to, holder),
                (Holder::Low(to), Holder::Low(from)) => (to, Holder::Register(from)),
                (wanted, holder) if wanted == holder => continue,
                _ => return Err(1 << location),
            };
            match values.iter().find(|value| value.0 == to) {
                Some(value) if value.1 != source => return Err(goal.held_by(to, set & !SLOTS)),
                Some(_) => {}
                None => values.push((to, source)),
            }
        }
        values.retain(|value| value.1 != Holder::Register(value.0));
        Ok(values)
    }
}
