//! How the machine state of a copy differs from the original's at one place.
//!
//! The checker gets the difference at the start of each block as *claims*, and proves them. Debug information gets it
//! at each node. All offsets count from the copy's stack pointer.

use std::borrow::Cow;

use afterlink_arch::Register;
use afterlink_elf::claims::{self, Claim, PendingCall, Record, Value};
use smallvec::SmallVec;

use super::{Body, Origin};

/// The bytes of a stack slot.
pub(crate) const WORD: i32 = 8;

/// A register or a stack slot of the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Register(Register),
    Slot(i32),
}

/// Where the copy has the value of a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Register(Register),
    /// In the low four bytes of this register. The rest of the value is zero.
    Low(Register),
    Slot(i32),
    Constant(u64),
    /// Nowhere, since it is the stack address at this offset.
    StackAddress(i32),
    /// Nowhere, since it is what an inlined call would have left in the link register. The innermost call has number 0.
    ReturnAddress(usize),
    /// Nowhere, since it is garbage that an inlined callee has returned.
    Garbage,
    /// Nowhere, since it is dead.
    Nothing,
}

impl Place {
    /// Its holder in equal states.
    pub fn home(self) -> Holder {
        match self {
            Self::Register(register) => Holder::Register(register),
            Self::Slot(offset) => Holder::Slot(offset),
        }
    }

    pub fn shifted(self, distance: i32) -> Self {
        if let Self::Slot(offset) = self { Self::Slot(offset + distance) } else { self }
    }
}

impl Holder {
    /// The copy's register that it takes up.
    pub fn register(self) -> Option<Register> {
        if let Self::Register(register) | Self::Low(register) = self { Some(register) } else { None }
    }

    /// The holder of its low four bytes, if they have one.
    pub fn low(self) -> Option<Self> {
        match self {
            Self::Constant(value) => Some(Self::Constant((value as u32).into())),
            other => other.register().map(Self::Low),
        }
    }

    pub fn shifted(self, distance: i32) -> Self {
        match self {
            Self::Slot(offset) => Self::Slot(offset + distance),
            Self::StackAddress(offset) => Self::StackAddress(offset + distance),
            other => other,
        }
    }
}

/// All that differs. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Difference {
    /// Where the original's stack pointer is.
    pub top: i32,
    /// Where it was before each call that is inlined here, outermost first.
    pub calls: SmallVec<[i32; 2]>,
    /// The places whose values are not at home.
    pub places: Vec<(Place, Holder)>,
    pub has_other_flags: bool,
    /// No pointer reaches the stack below this offset.
    pub private_below: Option<i32>,
}

impl Difference {
    pub fn holder(&self, place: Place) -> Holder {
        self.places.iter().find(|it| it.0 == place).map_or(place.home(), |it| it.1)
    }

    /// The same difference, with all offsets counted from a place that lies `distance` lower.
    pub fn shifted(&self, distance: i32) -> Self {
        Self {
            top: self.top + distance,
            calls: self.calls.iter().map(|call| call + distance).collect(),
            places: self.places.iter().map(|it| (it.0.shifted(distance), it.1.shifted(distance))).collect(),
            has_other_flags: self.has_other_flags,
            private_below: self.private_below.map(|end| end + distance),
        }
    }
}

impl Body<'_, '_> {
    /// How far a call lowers the stack pointer.
    pub fn call_depth(&self) -> i32 {
        self.function.program.binary.machine.call_depth as i32
    }

    /// What a callee's `difference` becomes when the callee is inlined.
    pub fn under_call(&self, difference: &Difference) -> Difference {
        let mut inlined = difference.shifted(-self.call_depth());
        if let Some(link) = Register::all_in(self.function.program.abi.link_register).next() {
            let (place, address) = (Place::Register(link), Holder::ReturnAddress(inlined.calls.len()));
            if inlined.holder(place) == place.home() {
                inlined.places.push((place, address));
            }
            inlined.places.iter_mut().filter(|it| it.1 == place.home()).for_each(|it| it.1 = address);
        }
        inlined.calls.insert(0, 0);
        inlined
    }

    pub fn difference_at(&self, origin: Origin) -> Cow<'_, Difference> {
        match (origin.difference, origin.inlined) {
            (Some(id), _) => Cow::Borrowed(&self.differences[id]),
            (None, Some(_)) => Cow::Owned(self.under_call(&Difference::default())),
            (None, None) => Cow::Owned(Difference::default()),
        }
    }

    /// `origin` with this `difference`.
    pub fn with_difference(&mut self, origin: Origin, difference: Difference) -> Origin {
        let plain = Origin { difference: None, ..origin };
        if difference == *self.difference_at(plain) {
            return plain;
        }
        if self.differences.last() != Some(&difference) {
            self.differences.push(difference);
        }
        Origin { difference: self.differences.ids().next_back(), ..origin }
    }

    /// The calls that are inlined at `origin`, innermost first.
    pub fn inlined_calls(&self, origin: Origin) -> impl Iterator<Item = Origin> {
        let outer = |origin: &Origin| origin.inlined.map(|site| self.inlines[site].call);
        std::iter::successors(outer(&origin), outer)
    }

    /// What the checker must be told of a piece that has this `origin`, and lies at `start`.
    pub fn claims_at(&self, origin: Origin, start: u64) -> Option<Record> {
        let program = self.function.program;
        // Claims count from the original's stack pointer.
        let own = &self.differences[origin.difference?];
        let difference = own.shifted(-own.top);
        let number = |register: Register| u16::from(program.abi.dwarf_numbers[register.index()]);
        let in_register = |register| claims::Place::Register(number(register));
        let stack_pointer = in_register(program.abi.stack_pointer);

        let mut record = Record { start, ..Record::default() };
        let claimed = |place| match place {
            Place::Register(register) => in_register(register),
            Place::Slot(offset) => claims::Place::Slot(offset),
        };
        let calls = self.inlined_calls(origin).zip(difference.calls.iter().rev());
        for (index, (call, &caller_stack)) in calls.enumerate() {
            let holding = difference.places.iter().find(|it| it.1 == Holder::ReturnAddress(index));
            let return_address =
                holding.map_or(claims::Place::Slot(caller_stack - self.call_depth()), |it| claimed(it.0));
            record.calls.insert(0, PendingCall { address: call.address.0, caller_stack, return_address });
        }
        let Record { claims, calls, .. } = &mut record;
        claims.extend(difference.private_below.map(Claim::Private));
        if own.top != 0 {
            claims.push(Claim::Copy(stack_pointer, Value::Original(stack_pointer, (-own.top).into())));
        }
        if difference.has_other_flags {
            claims.push(Claim::Copy(claims::Place::Flags, Value::Unknown));
        }
        for &(own, holder) in &difference.places {
            let place = claimed(own);
            claims.push(match (holder, own) {
                (Holder::ReturnAddress(_), _) if calls.iter().any(|call| call.return_address == place) => {
                    continue;
                }
                (Holder::ReturnAddress(index), _) => Claim::Held(
                    place,
                    Value::Address(self.inlined_calls(origin).nth(index)?.following().address.0),
                ),
                (Holder::Register(register), _) => Claim::Held(place, Value::Copy(in_register(register), 64)),
                (Holder::Low(register), _) => Claim::Held(place, Value::Copy(in_register(register), 32)),
                (Holder::Slot(offset), _) => Claim::Held(place, Value::Copy(claims::Place::Slot(offset), 64)),
                (Holder::Constant(value), _) => Claim::Held(place, Value::Constant(value)),
                (Holder::StackAddress(offset), _) => {
                    Claim::Held(place, Value::Original(stack_pointer, offset.into()))
                }
                (Holder::Garbage, Place::Register(register)) => Claim::Garbage(number(register)),
                (Holder::Garbage | Holder::Nothing, _) => Claim::Copy(place, Value::Unknown),
            });
        }
        Some(record)
    }
}
