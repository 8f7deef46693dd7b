//! Positions in the input's code, and the relation that all checks rest on: which output addresses stand for
//! which positions.

use std::num::NonZeroU64;
use std::ops::{Deref, Range};

use afterlink_elf::map::Piece;
use iced_x86::{Code, Instruction};

use crate::decode::{Reader, Shape};
use crate::walk_context::Context;

/// The longest chain that is followed. A page of one-byte `nop`s fits.
pub const MAX_CHAIN: usize = 5000;

/// Where the original is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Position {
    pub address: u64,
    /// The pending call: the original has made it, but the output has no return address on the stack for it.
    pub call: Option<NonZeroU64>,
}

impl Position {
    /// The input address whose frame the output has here.
    pub fn frame(self) -> u64 {
        self.call.map_or(self.address, NonZeroU64::get)
    }
}

impl From<u64> for Position {
    fn from(address: u64) -> Self {
        Self { address, call: None }
    }
}

impl From<Piece> for Position {
    fn from(piece: Piece) -> Self {
        Self { address: piece.origin, call: piece.inlined_at }
    }
}

/// An original instruction, and the call that is pending when it runs.
#[derive(Clone, Copy)]
pub struct Site {
    instruction: Instruction,
    pub call: Option<NonZeroU64>,
}

impl Site {
    pub fn position(&self) -> Position {
        self.going_to(self.ip())
    }

    /// The position after a jump from here to `address`.
    pub fn going_to(&self, address: u64) -> Position {
        Position { address, call: self.call }
    }
}

impl Deref for Site {
    type Target = Instruction;

    fn deref(&self) -> &Instruction {
        &self.instruction
    }
}

/// One thread's view of the input's code.
pub struct Original<'a> {
    pub context: &'a Context<'a>,
    pub code: Reader<'a>,
    /// The bytes of the call that was looked at last.
    last_call: Range<u64>,
}

impl<'a> Original<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, code: Reader::new(context.input), last_call: 0..0 }
    }

    #[inline]
    pub fn at(&mut self, position: Position) -> Site {
        Site { instruction: self.code.at(position.address), call: position.call }
    }

    /// The bytes of a pending call.
    pub fn call_bytes(&mut self, call: NonZeroU64) -> Range<u64> {
        if self.last_call.start != call.get() {
            self.last_call = self.code.at(call.get()).extent();
        }
        self.last_call.clone()
    }

    /// The next position, if the output may get there without doing anything.
    #[inline]
    pub fn pass(&mut self, site: &Site) -> Option<Position> {
        match site.call {
            None if site.is_near_call() => {
                let address = self.context.known_target(self.context.input, site)?;
                self.last_call = site.extent();
                Some(Position { address, call: Some(NonZeroU64::new(site.ip())?) })
            }
            Some(call) if site.code() == Code::Retnq => Some(self.call_bytes(call).end.into()),
            _ => self.context.skip(self.context.input, site).map(|next| site.going_to(next)),
        }
    }

    /// The instructions from `position` on that can be passed, and then the first one that does work.
    pub fn chain(&mut self, position: Position) -> impl Iterator<Item = Site> {
        let mut next = Some(position);
        let steps = std::iter::from_fn(move || {
            let site = self.at(next?);
            next = self.pass(&site);
            Some(site)
        });
        steps.take(MAX_CHAIN)
    }

    /// The first instruction from `position` on that does work; `None` if the original spins.
    #[inline]
    pub fn settle(&mut self, mut position: Position) -> Option<Site> {
        for _ in 0..MAX_CHAIN {
            let site = self.at(position);
            match self.pass(&site) {
                Some(next) => position = next,
                None => return Some(site),
            }
        }
        None
    }

    /// Whether arriving at the output's `new` means the same as being at `old`.
    #[inline]
    pub fn is_equivalent(&mut self, new: u64, old: impl Into<Position>) -> bool {
        let old = old.into();
        self.context.position_of(new).is_some_and(|origin| origin == old || self.chains_meet(origin, old))
    }

    fn chains_meet(&mut self, first: Position, second: Position) -> bool {
        // If a chain is a cycle, its last step lies on the cycle, and so on any chain that joins it.
        let end = self.follow(second, first);
        let other = self.follow(first, end);
        other == end || self.are_twins(other, end)
    }

    /// Follows the chain from `position` to `goal`, or else to its end.
    fn follow(&mut self, mut position: Position, goal: Position) -> Position {
        for _ in 0..MAX_CHAIN {
            if position == goal {
                break;
            }
            let site = self.at(position);
            let Some(next) = self.pass(&site) else { break };
            position = next;
        }
        position
    }

    fn are_twins(&mut self, first: Position, second: Position) -> bool {
        let Context { twins, input, .. } = self.context;
        let mut same = |a: u64, b: u64| a == b || twins.correspond(input, &mut self.code, a, b);
        first.call.is_some() == second.call.is_some()
            && same(first.address, second.address)
            && first.call.zip(second.call).is_none_or(|(a, b)| same(a.get(), b.get()))
    }
}
