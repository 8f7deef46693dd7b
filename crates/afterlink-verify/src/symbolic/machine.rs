//! The states of the original and the copy, and the operations that instructions are made of.
//!
//! Registers and the stack are state. All else that an instruction does is an *event*. The copy runs first and
//! offers its events, and the original must then take the same ones in the same order.

use smallvec::SmallVec;

use super::facts::{Facts, Image};
use super::stack::{Stack, WORD};
use super::term::{MAX_REGISTERS, Op, Term, Terms};

pub type Registers = [Term; MAX_REGISTERS];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Original = 0,
    Copy = 1,
}

/// What an address counts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Segment {
    Flat,
    /// The thread's own storage.
    Thread,
    /// The base that selects a thread's share of the counters.
    Shard,
}

/// A place in memory.
#[derive(Clone, Copy)]
pub struct Access {
    pub segment: Segment,
    pub address: Term,
    /// At most eight bytes.
    pub size: u8,
    /// Whether the instruction adds an index to the address.
    pub is_indexed: bool,
}

/// Something that the world outside the thread may see, or that may fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Load {
        address: Term,
        size: u8,
    },
    Store {
        address: Term,
        size: u8,
        value: Term,
    },
    /// An instruction that may do anything, as a function of what it reads.
    Effect {
        operation: Term,
        uses_stack: bool,
    },
}

pub struct Machine<'a> {
    pub terms: Terms,
    pub facts: Facts<'a>,
    /// By [`Side`].
    pub registers: [Registers; 2],
    /// By [`Side`]: a bit for each register that an instruction has written.
    pub written: [u64; 2],
    pub stack: Stack,
    /// Whose instruction runs.
    pub side: Side,
    /// By [`Side`]: the value and the size of the last entry that was loaded from a table in constant memory.
    pub entries: [Option<(Term, u8)>; 2],
    /// The copy's events that the original has not taken yet, each with its result.
    pub offered: SmallVec<[(Event, Term); 2]>,
    /// Whether the original had an event other than the next one offered.
    pub diverged: bool,
    /// If that was a load from a register's initial value plus an index: the register.
    pub unknown_base: Option<usize>,
    /// Whether it was a load from a table at an unknown base, where the copy reads another table at that base.
    pub reads_other_table: bool,
}

impl<'a> Machine<'a> {
    pub fn new(image: &'a dyn Image) -> Self {
        Self {
            terms: Terms::new(),
            facts: Facts::new(image),
            registers: [[Term::ZERO; MAX_REGISTERS]; 2],
            written: [0; 2],
            stack: Stack::default(),
            side: Side::Original,
            entries: [None; 2],
            offered: SmallVec::new(),
            diverged: false,
            unknown_base: None,
            reads_other_table: false,
        }
    }

    /// Starts both sides in one state, of which nothing is known.
    pub fn reset(&mut self, stack_pointer: usize, red_zone: i64) {
        self.terms.truncate(Terms::PERMANENT);
        self.facts.clear();
        self.registers = [std::array::from_fn(Term::initial); 2];
        self.written = [0; 2];
        self.stack.slots.clear();
        (self.stack.base, self.stack.floors) = (Term::initial(stack_pointer), [-red_zone; 2]);
        self.offered.clear();
        self.entries = [None; 2];
        (self.diverged, self.unknown_base, self.reads_other_table) = (false, None, false);
    }

    pub fn get(&self, register: usize) -> Term {
        self.registers[self.side as usize][register]
    }

    pub fn set(&mut self, register: usize, value: Term) {
        self.registers[self.side as usize][register] = value;
        self.written[self.side as usize] |= 1 << register;
    }

    /// Where an address of the file is in memory.
    pub fn address(&mut self, address: u64) -> Term {
        self.terms.offset(self.facts.origin, address)
    }

    /// The address in the file that `term` equals on this path, if there is one.
    pub fn as_address(&mut self, term: Term) -> Option<u64> {
        let term = self.simplify(term);
        self.facts.as_address(&self.terms, term)
    }

    pub fn simplify(&mut self, term: Term) -> Term {
        self.facts.simplify(&mut self.terms, term)
    }

    /// Whether two terms are known to be equal on this path.
    #[inline]
    pub fn same(&mut self, first: Term, second: Term) -> bool {
        first == second || self.simplify(first) == self.simplify(second)
    }

    /// The offset of `access`, if it is one to the stack.
    pub fn stack_offset(&self, access: Access) -> Option<i64> {
        self.stack.offset_of(&self.terms, access.address).filter(|_| access.segment == Segment::Flat)
    }

    pub fn load(&mut self, access: Access) -> Term {
        let size = access.size;
        if let Some(offset) = self.stack_offset(access) {
            return self.stack.read(&mut self.terms, self.side as usize, offset, size);
        }
        let Some(address) = self.visible_address(access) else { return self.terms.fresh() };
        let is_named = !access.is_indexed && self.facts.as_address(&self.terms, access.address).is_some();
        if let Some(value) = self.facts.load(&mut self.terms, address, size, is_named) {
            if access.is_indexed {
                self.entries[self.side as usize] = Some((value, size));
            }
            return value;
        }
        let value = self.event(Event::Load { address, size });
        if self.diverged {
            // A known index has been folded into the constant part of the address.
            let without_index = access.is_indexed.then(|| self.terms.split(access.address).0);
            let base = self.indexed_base(access.address).or(without_index);
            let is_shifted = |other| self.terms.split(other).0 == self.terms.split(address).0;
            self.reads_other_table = base.is_some_and(|base| base != self.facts.origin)
                && matches!(self.offered[..], [(Event::Load { address, .. }, _)] if is_shifted(address));
            self.unknown_base = base.and_then(Term::as_initial);
        }
        self.terms.low(value, 8 * size)
    }

    /// What a scaled index is added to.
    fn indexed_base(&self, address: Term) -> Option<Term> {
        let (Op::Add, [base, index, _]) = self.terms.node(self.terms.split(address).0) else { return None };
        let is_scaled = |term| self.terms.node(term).0 == Op::Multiply;
        if is_scaled(index) { Some(base) } else { is_scaled(base).then_some(index) }
    }

    pub fn store(&mut self, access: Access, value: Term) {
        let (size, value) = (access.size, self.terms.low(value, 8 * access.size));
        if let Some(offset) = self.stack_offset(access) {
            self.stack.write(&mut self.terms, self.side as usize, offset, size, value);
        } else if let Some(address) = self.visible_address(access) {
            self.event(Event::Store { address, size, value });
        }
    }

    /// Runs an instruction that must keep its place among the events. Returns a term for all that it yields.
    pub fn effect(&mut self, operation: Term, uses_stack: bool) -> Term {
        self.event(Event::Effect { operation, uses_stack })
    }

    /// The address as one term.
    pub fn linear_address(&mut self, segment: Segment, address: Term) -> Term {
        if segment == Segment::Flat {
            address
        } else {
            self.terms.with_constant(Op::Apply, address, segment as u64)
        }
    }

    /// The simplified address, unless the copy reaches a counter there.
    fn visible_address(&mut self, access: Access) -> Option<Term> {
        let address = self.simplify(access.address);
        let is_counter = self.side == Side::Copy
            && access.segment != Segment::Thread
            && i64::from(access.size) == WORD
            && self.facts.as_address(&self.terms, address).is_some_and(|it| self.facts.image.is_counter(it));
        (!is_counter).then(|| self.linear_address(access.segment, address))
    }

    fn event(&mut self, event: Event) -> Term {
        if self.side == Side::Copy {
            let result = self.terms.fresh();
            self.offered.push((event, result));
            return result;
        }
        if let Some(&(offered, result)) = self.offered.first()
            && (offered == event || self.simplify_event(offered) == self.simplify_event(event))
        {
            self.offered.remove(0);
            return result;
        }
        self.diverged = true;
        self.terms.fresh()
    }

    fn simplify_event(&mut self, event: Event) -> Event {
        match event {
            Event::Load { address, size } => Event::Load { address: self.simplify(address), size },
            Event::Store { address, size, value } => {
                Event::Store { address: self.simplify(address), size, value: self.simplify(value) }
            }
            Event::Effect { operation, uses_stack } => {
                Event::Effect { operation: self.simplify(operation), uses_stack }
            }
        }
    }
}
