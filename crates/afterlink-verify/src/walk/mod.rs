//! Walks each piece in lockstep with the original.
//!
//! The walk takes one instruction of the copy at a time and offers it to each of the accepted forms, listed in
//! [`Walker::offer`]. The form that recognises it checks it, and moves the [`State`] on. To accept a new
//! transformation, add a form, and to `State` whatever the form must remember.

mod branches;
mod dispatch;
mod frames;
mod inlined;
mod inserted;
mod own_address;
mod place;
mod plain;
mod promotion;
mod propagation;

use std::ops::Range;

use iced_x86::Instruction;
use rayon::prelude::*;

use self::dispatch::{Guard, Pending};
use self::frames::Frames;
pub use self::promotion::is_spill;
use self::propagation::Stale;
use crate::calls::{Held, return_address};
use crate::decode::{Reader, Shape};
use crate::facts::Facts;
use crate::fault::{Fault, Problem, require};
use crate::liveness::{Flags, KnownTables, Liveness};
use crate::original::{MAX_CHAIN, Original, Position, Site};
use crate::progress::first_work;
use crate::tables::{Case, Dispatch, Edge, PadEdge};
use crate::walk_context::Context;

/// How many pieces one task walks.
const TASK_PIECES: usize = 4096;

/// What the walk found, and what it leaves to be proved over the whole copy.
#[derive(Default)]
pub struct Walked {
    pub faults: Vec<Fault>,
    pub instructions: usize,
    pub dispatches: Vec<Dispatch>,
    pub cases: Vec<Case>,
    /// The jumps between pieces.
    pub edges: Vec<Edge>,
    pub pad_edges: Vec<PadEdge>,
    /// Flags that are dead unless they are read behind a jump table.
    pub clobbers: Vec<Clobber>,
}

/// New code at `address`, in a piece for `origin`, changes `flags` when the original is at `point`.
pub struct Clobber {
    pub address: u64,
    pub origin: u64,
    pub point: u64,
    pub flags: u32,
}

pub fn run(context: &Context) -> Walked {
    let _phase = tracing::info_span!("verify new code").entered();
    let count = context.pieces.len();
    let tasks = (0..count.div_ceil(TASK_PIECES)).into_par_iter();
    let parts =
        tasks.map(|task| Walker::new(context).walk(task * TASK_PIECES..count.min((task + 1) * TASK_PIECES)));
    parts.collect::<Vec<_>>().into_iter().fold(Walked::default(), |mut all, part| {
        all.faults.extend(part.faults);
        all.instructions += part.instructions;
        all.dispatches.extend(part.dispatches);
        all.cases.extend(part.cases);
        all.edges.extend(part.edges);
        all.pad_edges.extend(part.pad_edges);
        all.clobbers.extend(part.clobbers);
        all
    })
}

/// Where the walk of one piece stands.
#[derive(Default)]
struct State {
    /// The piece's index.
    piece: usize,
    /// The next address in the copy.
    new: u64,
    /// The position in the original that `new` is equivalent to.
    old: Position,
    /// The original instruction that was matched last, or its pending call.
    executed: Option<u64>,
    /// A bounds check that waits for its load.
    guard: Option<Guard>,
    /// A load from a private table that waits for its jump.
    pending: Option<Pending>,
    stale: Stale,
}

/// What a form makes of an instruction.
#[derive(PartialEq, Eq)]
enum Outcome {
    /// It is not of this form.
    Declined,
    /// The walk goes on from the state.
    Continues,
    /// Control never passes it.
    Ends,
}

type Step = Result<Outcome, Problem>;

struct Walker<'a> {
    context: &'a Context<'a>,
    original: Original<'a>,
    copy: Reader<'a>,
    frames: Frames<'a>,
    liveness: Liveness,
    facts: Facts,
    /// Whether the loader writes to the input's code.
    has_text_relocations: bool,
    state: State,
    found: Walked,
}

impl<'a> Walker<'a> {
    fn new(context: &'a Context<'a>) -> Self {
        let input = context.input;
        let mut code = input.sections.iter().filter(|section| section.is_code());
        Self {
            context,
            original: Original::new(context),
            copy: Reader::new(context.output),
            frames: Frames::new(context),
            liveness: Liveness::new(),
            facts: Facts::default(),
            has_text_relocations: code.any(|section| !input.relocations_in(section.range()).is_empty()),
            state: State::default(),
            found: Walked::default(),
        }
    }

    fn walk(mut self, pieces: Range<usize>) -> Walked {
        for index in pieces {
            let piece = self.context.pieces.get(index);
            self.state = State { piece: index, new: piece.start, old: piece.into(), ..State::default() };
            self.facts.forget();
            if let Err(fault) = self.walk_piece() {
                self.found.faults.push(fault);
            }
        }
        Walked { pad_edges: self.frames.pad_edges, ..self.found }
    }

    /// The input address to blame for a fault in the current piece.
    fn culprit(&self) -> u64 {
        Position::from(self.context.pieces.get(self.state.piece)).frame()
    }

    fn walk_piece(&mut self) -> Result<(), Fault> {
        let (start, origin) = (self.state.new, self.state.old);
        let end = self.context.pieces.end(self.state.piece);
        let fault = |problem: Problem| problem.between(start, origin.frame());
        let is_call = origin.call.is_none_or(|call| self.original.code.at(call.get()).is_near_call());
        require(is_call, fault(Problem::Map))?;
        let mut outcome = Outcome::Continues;
        while self.state.new < end {
            let copy = self.copy.at(self.state.new);
            let fault = |problem: Problem| problem.between(copy.ip(), origin.frame());
            self.state.new = copy.next_ip();
            require(!copy.is_invalid(), fault(Problem::Instruction))?;
            if outcome == Outcome::Ends {
                require(copy.is_filler(), fault(Problem::Filler))?;
                continue;
            }
            outcome = self.leaving_out(|walker| walker.offer(&copy)).map_err(fault)?;
            require(self.state.new <= end, fault(Problem::Instruction))?;
            if !self.state.stale.is_empty() {
                self.follow_stale(&copy).map_err(fault)?;
            }
        }
        if outcome == Outcome::Continues {
            require(end < self.context.pieces.code.end, fault(Problem::FallThrough))?;
            let joins = |walker: &mut Self| {
                require(walker.original.is_equivalent(end, walker.state.old), Problem::FallThrough)
            };
            self.leaving_out(joins).map_err(fault)?;
        } else if self.state.executed.is_none() {
            // A piece that only falls through leads upwards, so every cycle holds one that jumps.
            self.check_progress(start, origin).map_err(fault)?;
        }
        require(self.state.pending.is_none(), fault(Problem::LiveEntry))?;
        require(self.state.guard.is_none(), fault(Problem::NoProgress))?;
        require(self.state.stale.is_empty(), fault(Problem::StaleRegister))
    }

    /// Runs `attempt`. While it finds that the copy does not match, passes what the copy may have left out.
    #[inline]
    fn leaving_out<T>(&mut self, attempt: impl Fn(&mut Self) -> Result<T, Problem>) -> Result<T, Problem> {
        let new = self.state.new;
        for _ in 0..MAX_CHAIN {
            match attempt(self) {
                // Only a form of several instructions can find a mismatch after it has moved the state on.
                Err(Problem::Instruction | Problem::Target | Problem::FallThrough)
                    if self.state.new == new && self.leave_out()? => {}
                result => return result,
            }
        }
        Err(Problem::NoProgress)
    }

    /// The accepted forms, in the order in which they are tried.
    #[inline]
    fn offer(&mut self, copy: &Instruction) -> Step {
        let forms = [
            Self::probe,
            Self::idle,
            Self::jump,
            Self::conditional_jump,
            Self::call,
            Self::plain,
            Self::table_guard,
            Self::table_load,
            Self::promoted_call,
            Self::promoted_case,
            Self::propagated,
        ];
        for form in forms {
            match form(self, copy)? {
                Outcome::Declined => {}
                outcome => return Ok(outcome),
            }
        }
        Err(Problem::Instruction)
    }

    /// The original's next instruction that does work.
    fn expected(&mut self) -> Result<Site, Problem> {
        self.original.settle(self.state.old).ok_or(Problem::Instruction)
    }

    /// Records that `copy` does the work of `old`, which goes on at `next`.
    fn matched(&mut self, copy: &Instruction, old: &Site, next: u64) -> Result<(), Problem> {
        self.check_inlined(old)?;
        self.ran(old.extent())?;
        let frame = old.call.map_or(old.extent(), |call| self.original.call_bytes(call));
        self.stands_for(copy, frame, old.going_to(next))?;
        Ok(())
    }

    /// Records that the copy has had the effect of the original instruction in these bytes.
    #[inline]
    fn ran(&mut self, old: Range<u64>) -> Result<(), Problem> {
        self.facts.note(old.start);
        let is_relocated = self.has_text_relocations && !self.context.input.relocations_in(old).is_empty();
        require(!is_relocated, Problem::Relocated)
    }

    /// Checks that an unwinder sees `copy` as the original instruction at `frame`, and moves on to `next`.
    #[inline]
    fn stands_for(&mut self, copy: &Instruction, frame: Range<u64>, next: Position) -> Result<(), Problem> {
        self.found.instructions += 1;
        (self.state.executed, self.state.old, self.state.guard) = (Some(frame.start), next, None);
        self.follow_dispatch(copy, frame.start)?;
        self.frames.check_copied(&mut self.original, copy.extent(), frame)
    }

    /// Checks the frame rule of an instruction that stands for none of the original's.
    fn added(&mut self, address: u64, stack_depth: i64) -> Result<(), Problem> {
        let State { old, executed, .. } = self.state;
        let mut fits = |old| self.frames.has_rule_of(address, old, stack_depth);
        let found = fits(old.frame())
            || executed.is_some_and(&mut fits)
            || old.call.is_some_and(|call| fits(self.original.call_bytes(call).end))
            || self.original.chain(old).any(|it| fits(it.position().frame()));
        require(found, Problem::FrameRule)
    }

    /// Checks that `branch`, on its way to `new`, stands for the original's going to `old`.
    fn leave(&mut self, branch: &Instruction, new: u64, old: Position) -> Result<(), Problem> {
        require(self.state.pending.is_none(), Problem::LiveEntry)?;
        require(self.original.is_equivalent(new, old), Problem::Target)?;
        self.found.edges.extend(Edge::new(&self.context.pieces, branch.ip(), new));
        Ok(())
    }

    /// Checks that the output gets to work from `new`, if the original does from `old`.
    fn check_progress(&mut self, new: u64, old: Position) -> Result<(), Problem> {
        let works = first_work(self.context, &mut self.copy, new).is_some();
        require(works || self.original.settle(old).is_none(), Problem::NoProgress)
    }

    /// Like [`Self::clobber`], at a position whose return address may be known.
    fn clobber_at(&mut self, address: u64, position: Position, flags: u32) -> Result<(), Problem> {
        let Some(call) = position.call else { return self.clobber(address, position.address, flags) };
        let callee = self.liveness.callees.at(&mut self.original, position.address, Held::Flags(flags));
        require(!callee.is_seen(), Problem::LiveFlags)?;
        let call = self.original.code.at(call.get());
        match return_address(self.context.input, &call) {
            Some(next) if callee.kept != 0 => self.clobber(address, next, callee.kept),
            _ => Ok(()),
        }
    }

    /// Checks that the new code at `address` may get `flags` wrong when the original is at `point`.
    fn clobber(&mut self, address: u64, point: u64, flags: u32) -> Result<(), Problem> {
        let verdict = self.liveness.flags(&mut self.original, &KnownTables::default(), point, flags);
        if verdict == Flags::DeadUpToUnknownJump {
            self.found.clobbers.push(Clobber { address, origin: self.culprit(), point, flags });
        }
        require(verdict != Flags::Live, Problem::LiveFlags)
    }
}
