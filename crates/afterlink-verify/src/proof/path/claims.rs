//! Claims: assumed where a path begins, and established where it ends.

use afterlink_elf::claims::{Claim, PendingCall, Place, Value};
use smallvec::{SmallVec, smallvec};

use super::{COPY, ORIGINAL, Pending, Prover};
use crate::analysis::{FlagVerdict, KnownTables};
use crate::fault::{Problem, require};
use crate::processor::{Control, Instruction, Processor, Register, RegisterSet, Target, members};
use crate::proof::findings::Clobber;
use crate::symbolic::{Slot, Term, WORD};

/// What arriving at an output address stands for.
pub(super) struct Goal {
    pub origin: u64,
    pub calls: SmallVec<[PendingCall; 2]>,
    claims: SmallVec<[Claim; 4]>,
}

/// A [`Place`] in the machine.
#[derive(Clone, Copy)]
pub(super) enum Location {
    Register(Register),
    Slot(i64),
}

/// Some locations.
#[derive(Default)]
struct Locations {
    registers: RegisterSet,
    slots: SmallVec<[i64; 8]>,
}

impl Locations {
    fn insert(&mut self, location: Location) {
        match location {
            Location::Register(register) => self.registers |= 1 << register,
            Location::Slot(offset) => self.slots.push(offset),
        }
    }
}

/// The locations that claims speak of.
#[derive(Default)]
pub(super) struct Named {
    /// Those of the copy, which need not be equal to the original's.
    differing: Locations,
    /// Those of the original. A claim keeps them alive, even if the original never reads them.
    pinned: Locations,
    /// The registers of the original that do not hold what is claimed of them.
    must_be_dead: RegisterSet,
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// `None` if control must not arrive at `address`.
    pub(super) fn goal(&self, address: u64) -> Option<Goal> {
        let pieces = &self.context.pieces;
        if let Some((origin, call)) = self.context.plain_origin(address) {
            let Some(address) = call else {
                return Some(Goal { origin, calls: SmallVec::new(), claims: SmallVec::new() });
            };
            let stack_pointer = Place::Register(P::STACK_POINTER as u16);
            let call = PendingCall { address, caller_stack: P::CALL_PUSH, return_address: P::RETURN_ADDRESS };
            let claim = Claim::Copy(stack_pointer, Value::Original(stack_pointer, P::CALL_PUSH.into()));
            return Some(Goal { origin, calls: smallvec![call], claims: smallvec![claim] });
        }
        let index = pieces.starting_at(address)?;
        let (origin, record) = (pieces.get(index).origin, pieces.record(index)?);
        Some(Goal { origin, calls: record.calls[..].into(), claims: record.claims[..].into() })
    }

    /// Where `place` is, if the stack pointer that it counts from is at `top`.
    pub(super) fn locate(place: Place, top: i64) -> Result<Location, Problem> {
        match place {
            Place::Register(number) if members(P::GENERAL).any(|it| it == number.into()) => {
                Ok(Location::Register(number.into()))
            }
            Place::Slot(offset) if top % WORD == 0 => Ok(Location::Slot(top + i64::from(offset))),
            _ => Err(Problem::Claim),
        }
    }

    fn read(&mut self, side: usize, location: Location) -> Term {
        match location {
            Location::Register(register) => self.machine.registers[side][register],
            Location::Slot(offset) => self.machine.stack.slot(&mut self.machine.terms, offset).values[side],
        }
    }

    pub(super) fn write(&mut self, side: usize, location: Location, value: Term) {
        match location {
            Location::Register(register) => self.machine.registers[side][register] = value,
            Location::Slot(offset) => {
                self.machine.stack.write(&mut self.machine.terms, side, offset, WORD as u8, value)
            }
        }
    }

    /// The term for `value`. The location that it is made from is added to `pinned`.
    fn evaluate(&mut self, value: Value, top: i64, pinned: &mut Locations) -> Result<Term, Problem> {
        let mut source = |prover: &mut Self, place| {
            let location = Self::locate(place, top)?;
            pinned.insert(location);
            Ok(prover.read(ORIGINAL, location))
        };
        Ok(match value {
            Value::Unknown => self.machine.terms.fresh(),
            Value::Constant(number) => self.machine.terms.constant(number),
            Value::Address(address) => self.machine.address(address),
            Value::Original(place, addend) => {
                let whole = source(self, place)?;
                self.machine.terms.offset(whole, addend as u64)
            }
            Value::Low(place, bits) => {
                let whole = source(self, place)?;
                self.machine.terms.low(whole, bits)
            }
            Value::Copy(..) => return Err(Problem::Claim),
        })
    }

    /// The term for a `value` that the original's place is claimed to hold, which may come from the copy.
    fn evaluate_held(&mut self, value: Value, top: i64, pinned: &mut Locations) -> Result<Term, Problem> {
        let Value::Copy(place, bits) = value else { return self.evaluate(value, top, pinned) };
        let holder = Self::locate(place, top)?;
        if let Location::Slot(_) = holder {
            pinned.insert(holder);
        }
        let whole = self.read(COPY, holder);
        Ok(self.machine.terms.low(whole, bits))
    }

    /// The set that holds a register which a claim calls garbage.
    fn garbage_register(number: u16) -> Result<RegisterSet, Problem> {
        1u64.checked_shl(number.into()).filter(|set| set & P::DISPOSABLE != 0).ok_or(Problem::Claim)
    }

    /// Notes a claim that the stacks differ at `place`. CFI that is not understood could read a slot there.
    fn note_difference(&mut self, place: Place) {
        self.path.has_slot_claims |=
            matches!(place, Place::Slot(offset) if !self.is_unreached(offset.into()));
    }

    /// Turns two equal states into what is claimed of the path's first piece.
    pub(super) fn assume_claims(&mut self) -> Result<(), Problem> {
        let goal = self.goal(self.path.at).ok_or(Problem::Claim)?;
        for &(register, base) in self.hypotheses.bases.get(&self.path.root).into_iter().flatten() {
            // What is known of the copy's register says nothing of the original's, if a claim lets them differ.
            let place = Place::Register(register as u16);
            let differs =
                |claim: &Claim| matches!(*claim, Claim::Copy(it, _) | Claim::Original(it, _) if it == place);
            require(!goal.claims.iter().any(differs), Problem::TableBase)?;
            let base = self.machine.address(base);
            (self.machine.registers[ORIGINAL][register], self.machine.registers[COPY][register]) =
                (base, base);
        }
        let mut pinned = Locations::default();
        for &claim in &goal.claims {
            if let Claim::Private(end) = claim {
                self.make_private_below(end.into());
            } else if let Claim::Original(place, value) = claim {
                let (location, value) = (Self::locate(place, 0)?, self.evaluate(value, 0, &mut pinned)?);
                pinned.insert(location);
                self.write(ORIGINAL, location, value);
                self.write(COPY, location, value);
            }
        }
        require(self.stack_top(ORIGINAL) == Ok(0), Problem::Claim)?;
        for claimed in &goal.calls {
            let call = self.original.at(claimed.address);
            require(call.control().is_call(), Problem::Map)?;
            let (address, caller_stack) = (claimed.address, claimed.caller_stack.into());
            self.path.old.calls.push(Pending { address, return_address: call.end(), caller_stack });
            let location = Self::locate(claimed.return_address, 0)?;
            let (return_address, unknown) = (self.machine.address(call.end()), self.machine.terms.fresh());
            self.write(ORIGINAL, location, return_address);
            self.write(COPY, location, unknown);
        }
        for &claim in &goal.claims {
            match claim {
                Claim::Original(..) | Claim::Held(..) | Claim::Private(_) => {}
                Claim::Garbage(number) => {
                    self.path.old.garbage |= Self::garbage_register(number)?;
                    self.machine.registers[ORIGINAL][usize::from(number)] = self.machine.terms.fresh();
                }
                Claim::Copy(Place::Flags, Value::Unknown) => {
                    for flag in members(P::FLAGS) {
                        self.machine.registers[COPY][flag] = self.machine.terms.fresh();
                    }
                }
                Claim::Copy(place, value) => {
                    self.note_difference(place);
                    let value = self.evaluate(value, 0, &mut pinned)?;
                    self.write(COPY, Self::locate(place, 0)?, value);
                }
            }
        }
        for &claim in &goal.claims {
            if let Claim::Held(place, value) = claim {
                self.note_difference(place);
                let value = self.evaluate_held(value, 0, &mut pinned)?;
                self.write(ORIGINAL, Self::locate(place, 0)?, value);
            }
        }
        require(self.stack_top(ORIGINAL) == Ok(0), Problem::Claim)?;
        // Where the copy's stack pointer is higher, a signal may have overwritten some of the original's red zone.
        let floor = self.stack_top(COPY)? - P::RED_ZONE;
        self.machine.stack.floors[ORIGINAL] = floor.max(-P::RED_ZONE);
        self.machine.stack.raise_floor(&mut self.machine.terms, COPY, floor);

        // Another thread could change a shared slot, and so end a loop that has kept its value in a register.
        if !pinned.slots.iter().all(|&offset| self.is_unreached(offset)) {
            let registers = self.machine.registers[ORIGINAL];
            let layout = self.layout(&registers, goal.origin, goal.calls.len()).ok_or(Problem::Inlined)?;
            require(
                pinned.slots.iter().all(|&offset| self.is_private(&layout, offset)),
                Problem::SharedSlot,
            )?;
        }
        Ok(())
    }

    /// Checks that the states are as `goal` claims. Its pending calls are the innermost of the original's.
    pub(super) fn establish(&mut self, goal: &Goal) -> Result<(), Problem> {
        let (top, mut named) = (self.stack_top(ORIGINAL)?, Named::default());
        let (outer, mut private_end) = (self.path.old.calls.len() - goal.calls.len(), None);
        for (index, claimed) in goal.calls.iter().enumerate() {
            let (call, location) =
                (self.path.old.calls[outer + index], Self::locate(claimed.return_address, top)?);
            let held = self.read(ORIGINAL, location);
            require(call.caller_stack == top + i64::from(claimed.caller_stack), Problem::Claim)?;
            require(self.machine.as_address(held) == Some(call.return_address), Problem::Inlined)?;
            named.differing.insert(location);
        }
        for &claim in &goal.claims {
            let (side, place, value) = match claim {
                Claim::Copy(Place::Flags, Value::Unknown) => {
                    named.differing.registers |= P::FLAGS;
                    continue;
                }
                Claim::Garbage(number) => {
                    let register = Self::garbage_register(number)?;
                    named.must_be_dead |= register;
                    continue;
                }
                Claim::Private(end) => {
                    self.note_entry(self.path.old.address);
                    require(self.is_unreached(top + i64::from(end) - 1), Problem::SharedSlot)?;
                    private_end = Some(top + i64::from(end));
                    continue;
                }
                Claim::Held(place, value) => {
                    let location = Self::locate(place, top)?;
                    let claimed = self.evaluate_held(value, top, &mut named.pinned)?;
                    let held = self.read(ORIGINAL, location);
                    // A value that is dead may be claimed to be anything.
                    match location {
                        _ if self.machine.same(held, claimed) => {}
                        Location::Register(register) => named.must_be_dead |= 1 << register,
                        Location::Slot(_) => return Err(Problem::Claim),
                    }
                    named.differing.insert(location);
                    continue;
                }
                Claim::Original(place, value) => (ORIGINAL, place, value),
                Claim::Copy(place, value) => (COPY, place, value),
            };
            let location = Self::locate(place, top)?;
            if side == COPY { &mut named.differing } else { &mut named.pinned }.insert(location);
            let (held, claimed) = (self.read(side, location), self.evaluate(value, top, &mut named.pinned)?);
            require(
                (side, value) == (COPY, Value::Unknown) || self.machine.same(held, claimed),
                Problem::Claim,
            )?;
        }
        // The next piece would take a frame pointer that no claim names for a pointer to something else.
        let known = named.differing.registers | named.pinned.registers | 1 << P::STACK_POINTER;
        let pointer = self
            .machine
            .stack
            .offset_of(&self.machine.terms, self.machine.registers[ORIGINAL][P::FRAME_POINTER]);
        let hides_pointer = known >> P::FRAME_POINTER & 1 == 0 && pointer.is_some() && pointer < private_end;
        require(!hides_pointer, Problem::SharedSlot)?;
        self.compare_states(&named)
    }

    /// Checks that all that is not `named` is equal on both sides, or dead in the original.
    pub(super) fn compare_states(&mut self, named: &Named) -> Result<(), Problem> {
        let differing = self.differing_registers(P::ALL & !named.differing.registers) | named.must_be_dead;
        let differing = differing & !self.path.old.garbage;
        require(differing & 1 << P::STACK_POINTER == 0, Problem::Stack)?;
        require(
            differing & (named.pinned.registers | !(P::GENERAL | P::FLAGS)) == 0,
            Problem::StaleRegister,
        )?;

        let (floors, top) = (self.machine.stack.floors, self.stack_top(ORIGINAL)?);
        require(floors[COPY] <= floors[ORIGINAL], Problem::RedZone)?;
        for index in 0..self.machine.stack.slots.len() {
            let slot = self.machine.stack.slots[index];
            let fits = self.machine.same(slot.values[ORIGINAL], slot.values[COPY])
                || named.differing.slots.contains(&slot.offset)
                || !named.pinned.slots.contains(&slot.offset)
                    && self.is_dead(&slot, top, self.path.old.address);
            require(fits, Problem::Stack)?;
        }
        if differing == 0 {
            return Ok(());
        }

        let old = &self.path.old;
        let calls: SmallVec<[Pending; 2]> =
            old.calls[..old.departure.map_or(old.calls.len(), |it| it.depth)].into();
        let returns: SmallVec<[u64; 2]> = calls.iter().map(|call| call.return_address).collect();
        let unused = self.unused_registers(old.address, &calls, differing);
        for register in members(differing & P::GENERAL & !unused) {
            let is_dead = self.is_left_by_dispatch(register)
                || self.liveness.is_dead(&mut self.original, self.path.old.address, &returns, 1 << register)
                || self.was_unused_at_start(register);
            require(is_dead, Problem::StaleRegister)?;
        }
        self.check_dead_flags(differing & P::FLAGS, &calls)
    }

    fn unused_registers(&mut self, address: u64, calls: &[Pending], among: RegisterSet) -> RegisterSet {
        let owner = self.context.pieces.get(self.path.root).frame();
        let sites: SmallVec<[u64; 2]> = calls.iter().map(|call| call.address).collect();
        self.original.unused_registers(address, &sites, owner, among)
    }

    /// Whether the original still has a value in `register` that was of no use when the path began. The code there may
    /// show that better than the code here, as before a call that a test has since resolved.
    fn was_unused_at_start(&mut self, register: Register) -> bool {
        let start = self.start.clone();
        self.machine.registers[ORIGINAL][register] == Term::initial(register)
            && self.machine.written[ORIGINAL] >> register & 1 == 0
            && self.unused_registers(start.address, &start.calls, 1 << register) != 0
    }

    pub(super) fn differing_registers(&mut self, among: RegisterSet) -> RegisterSet {
        let mut differing = 0;
        for register in members(among) {
            let [original, copy] = [ORIGINAL, COPY].map(|side| self.machine.registers[side][register]);
            differing |= u64::from(!self.machine.same(original, copy)) << register;
        }
        differing
    }

    /// Whether the original will not read `slot` when it is at `address`, with its stack pointer at `top`.
    pub(super) fn is_dead(&mut self, slot: &Slot, top: i64, address: u64) -> bool {
        if slot.is_abandoned || slot.offset + WORD > top {
            return slot.is_abandoned;
        }
        if self.context.input.unwind.has_start_at(address) && self.original.starts_function(address)
            || matches!(self.original.at(address).control(), Control::Jump(Target::Slot(_)))
        {
            return true;
        }
        self.original.settle(address).is_some_and(|next| {
            let leaves_frame = match next.control() {
                Control::Call(_) | Control::Return(_) | Control::Jump(Target::Slot(_)) => true,
                Control::Jump(Target::Computed) => {
                    self.escapes.at(&mut self.original, next.address()).makes_calls
                }
                _ => false,
            };
            leaves_frame && !self.original.code.usage(&next).uses_red_zone
        })
    }

    pub(super) fn check_dead_flags(
        &mut self,
        mut flags: RegisterSet,
        calls: &[Pending],
    ) -> Result<(), Problem> {
        let mut position = self.path.old.address;
        for call in calls.iter().rev() {
            if flags != 0 {
                flags = self
                    .liveness
                    .flags_at_return(&mut self.original, position, flags)
                    .ok_or(Problem::LiveFlags)?;
            }
            let call = self.original.at(call.address);
            let Some(next) = self.original.return_address(&call) else { return Ok(()) };
            position = next;
        }
        if flags == 0 {
            return Ok(());
        }
        let verdict = self.liveness.flags(&mut self.original, &KnownTables::default(), position, flags);
        if verdict == FlagVerdict::DeadUpToUnknownJump {
            self.findings.clobbers.push(Clobber {
                piece: self.path.root,
                address: self.path.at,
                position,
                flags,
            });
        }
        require(verdict != FlagVerdict::Live, Problem::LiveFlags)
    }
}
