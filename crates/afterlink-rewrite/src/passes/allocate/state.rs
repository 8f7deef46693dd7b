//! What holds the value of each of the source's registers and slots.

use afterlink_arch::{Abi, Mask, Register};
use smallvec::SmallVec;

use super::steps::Steps;
use crate::ir::{Difference, Holder, Place};

/// A register by its number, or a slot from [`FIRST_SLOT`] on.
pub(super) type Location = usize;
/// One bit for each location, and then one for each flag.
pub(super) type Set = u64;

pub(super) const FIRST_SLOT: Location = Register::LIMIT;
pub(super) const FIRST_FLAG: usize = 56;
pub(super) const REGISTERS: Set = (1 << FIRST_SLOT) - 1;
pub(super) const FLAGS: Set = Set::MAX << FIRST_FLAG;
pub(super) const SLOTS: Set = !(REGISTERS | FLAGS);

/// The locations in `set`.
pub(super) fn locations(set: Set) -> impl Iterator<Item = Location> {
    let mut rest = set & !FLAGS;
    std::iter::from_fn(move || {
        let lowest = (rest != 0).then(|| rest.trailing_zeros() as Location)?;
        rest &= rest - 1;
        Some(lowest)
    })
}

/// The register that a location is, if it is one.
pub(super) fn register_at(location: Location) -> Option<Register> {
    Register::all_in(1 << location & REGISTERS).next()
}

/// Offsets count from the stack pointer at the start of the region.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    /// By location.
    pub holders: Vec<Holder>,
    /// The callee-saved registers that the new code has saved, each with its slot. It may write only these.
    pub saves: SmallVec<[(Register, i32); 4]>,
    /// The flags that do not have the source's values.
    pub other_flags: Set,
}

impl State {
    /// The source's own state.
    pub fn new(steps: &Steps) -> Self {
        let holders = (0..FIRST_SLOT + steps.slots.len()).map(|location| steps.place(location).home());
        Self { holders: holders.collect(), saves: SmallVec::new(), other_flags: 0 }
    }

    /// The locations of `set`, which may name slots that the region lacks, with their holders.
    pub fn holders_of(&self, set: Set) -> impl Iterator<Item = (Location, Holder)> {
        locations(set).map_while(|location| Some((location, *self.holders.get(location)?)))
    }

    /// The registers that hold the locations of `set`.
    pub fn registers_of(&self, set: Set) -> Mask {
        self.holders_of(set).filter_map(|(_, holder)| holder.register()).fold(0, |all, it| all | it.mask())
    }

    /// The locations of `set` that `register` holds.
    pub fn held_by(&self, register: Register, set: Set) -> Set {
        let held = self.holders_of(set).filter(|(_, holder)| holder.register() == Some(register));
        held.fold(0, |all, (location, _)| all | 1 << location)
    }

    /// The registers that the new code may write.
    pub fn writable(&self, abi: &Abi) -> Mask {
        let volatile = ((1 << abi.register_names.len()) - 1) & !abi.kept();
        self.saves.iter().fold(volatile, |all, save| all | save.0.mask())
    }

    /// Notes that `register` gets a new value.
    pub fn overwrite(&mut self, register: Register) {
        for holder in self.holders.iter_mut().filter(|holder| holder.register() == Some(register)) {
            *holder = Holder::Nothing;
        }
    }

    /// Notes that the values of `set`, which registers hold, are now in the registers that `moved` gives for those.
    pub fn relocate(&mut self, set: Set, moved: impl Fn(Register) -> Register) {
        for location in locations(set) {
            if let Some(Holder::Register(register) | Holder::Low(register)) = self.holders.get_mut(location) {
                *register = moved(*register);
            }
        }
    }

    /// Forgets the values that are not `live`, unless they are at home.
    pub fn forget_dead(&mut self, steps: &Steps, live: Set) {
        for (location, holder) in self.holders.iter_mut().enumerate() {
            if live >> location & 1 == 0 && *holder != steps.place(location).home() {
                *holder = Holder::Nothing;
            }
        }
    }

    /// How the new code differs from the original, where the source differs by `old` and has its stack pointer at `top`.
    pub fn compose(&self, steps: &Steps, abi: &Abi, old: &Difference, top: i32) -> Difference {
        let old = old.shifted(top);
        let through = |place: Place| match old.holder(place) {
            Holder::Register(register) => match self.holders[register.index()] {
                Holder::Garbage if place != Place::Register(register) => Holder::Nothing,
                holder => holder,
            },
            Holder::Low(register) => self.holders[register.index()].low().unwrap_or(Holder::Nothing),
            Holder::Slot(offset) if let Some(location) = steps.slot_at(offset) => self.holders[location],
            other => other,
        };
        let registers = Register::all_in((1 << abi.register_names.len()) - 1).map(Place::Register);
        let own_slots = steps.slots.iter().map(|&offset| Place::Slot(offset));
        let is_other_slot =
            |place: &Place| matches!(*place, Place::Slot(offset) if steps.slot_at(offset).is_none());
        let places = registers.chain(own_slots).chain(old.places.iter().map(|it| it.0).filter(is_other_slot));
        let places =
            places.map(|place| (place, through(place))).filter(|(place, holder)| *holder != place.home());
        Difference {
            places: places.collect(),
            has_other_flags: old.has_other_flags || self.other_flags != 0,
            calls: old.calls.clone(),
            ..old
        }
    }
}
