//! Walks each piece in lockstep with the original.
//!
//! The walk takes one instruction of the copy at a time and offers it to each of the accepted forms, listed in
//! [`Walker::step`]. The form that recognises it checks it, and moves the [`State`] on. To accept a new
//! transformation, add a form, and to `State` whatever the form must remember.

mod branches;
mod dispatch;
mod frames;
mod inserted;
mod plain;

use std::ops::Range;

use iced_x86::Instruction;
use rayon::prelude::*;

use self::dispatch::{Guard, Pending};
use self::frames::Frames;
use crate::context::{Context, Original};
use crate::decode::{Reader, Shape};
use crate::fault::{Fault, Problem, require};
use crate::liveness::{Flags, KnownTables, Liveness};
use crate::progress::first_work;
use crate::tables::{Dispatch, Edge, PadEdge};

/// How many pieces one task walks.
const TASK_PIECES: usize = 4096;

/// What the walk found, and what it leaves to be proved over the whole copy.
#[derive(Default)]
pub struct Walked {
    pub faults: Vec<Fault>,
    pub instructions: usize,
    pub dispatches: Vec<Dispatch>,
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
    /// The address in the original that `new` is equivalent to.
    old: u64,
    /// The original instruction that was matched last.
    executed: Option<u64>,
    /// A bounds check that waits for its load.
    guard: Option<Guard>,
    /// A load from a private table that waits for its jump.
    pending: Option<Pending>,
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
            has_text_relocations: code.any(|section| !input.relocations_in(section.range()).is_empty()),
            state: State::default(),
            found: Walked::default(),
        }
    }

    fn walk(mut self, pieces: Range<usize>) -> Walked {
        for index in pieces {
            let piece = self.context.pieces.get(index);
            self.state = State { piece: index, new: piece.start, old: piece.origin, ..State::default() };
            if let Err(fault) = self.walk_piece() {
                self.found.faults.push(fault);
            }
        }
        Walked { pad_edges: self.frames.pad_edges, ..self.found }
    }

    fn walk_piece(&mut self) -> Result<(), Fault> {
        let (start, origin) = (self.state.new, self.state.old);
        let end = self.context.pieces.end(self.state.piece);
        let mut outcome = Outcome::Continues;
        while self.state.new < end {
            let copy = self.copy.at(self.state.new);
            let fault = |problem: Problem| problem.between(copy.ip(), origin);
            self.state.new = copy.next_ip();
            if outcome == Outcome::Ends {
                require(copy.is_filler(), fault(Problem::Filler))?;
            } else {
                outcome = self.step(&copy).map_err(fault)?;
                require(self.state.new <= end, fault(Problem::Instruction))?;
            }
        }
        let fault = |problem: Problem| problem.between(start, origin);
        require(self.state.pending.is_none(), fault(Problem::LiveEntry))?;
        require(self.state.guard.is_none(), fault(Problem::NoProgress))?;
        if outcome == Outcome::Continues {
            let joins =
                end < self.context.pieces.code.end && self.original.is_equivalent(end, self.state.old);
            require(joins, fault(Problem::FallThrough))?;
        }
        // A piece that only falls through leads upwards, so every cycle holds one that jumps.
        let may_spin = self.state.executed.is_none() && outcome == Outcome::Ends;
        let spins = may_spin && first_work(self.context, &mut self.copy, start).is_none();
        require(!spins || self.original.settle(origin).is_none(), fault(Problem::NoProgress))
    }

    /// The accepted forms, in the order in which they are tried.
    fn step(&mut self, copy: &Instruction) -> Step {
        require(!copy.is_invalid(), Problem::Instruction)?;
        let forms = [
            Self::probe,
            Self::idle,
            Self::jump,
            Self::conditional_jump,
            Self::call,
            Self::plain,
            Self::table_guard,
            Self::table_load,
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
    fn expected(&mut self) -> Result<Instruction, Problem> {
        self.original.settle(self.state.old).ok_or(Problem::Instruction)
    }

    /// Records that `copy` does the work of the original instruction at `old`, and moves on to `next`.
    fn matched(&mut self, copy: &Instruction, old: Range<u64>, next: u64) -> Result<(), Problem> {
        let is_relocated =
            self.has_text_relocations && !self.context.input.relocations_in(old.clone()).is_empty();
        require(!is_relocated, Problem::Relocated)?;
        self.found.instructions += 1;
        (self.state.executed, self.state.old, self.state.guard) = (Some(old.start), next, None);
        self.follow_dispatch(copy, old.start)?;
        self.frames.check_copied(&mut self.original, copy.ip()..copy.next_ip(), old)
    }

    /// Checks the frame rule of an instruction that stands for none of the original's.
    fn added(&mut self, address: u64, stack_depth: i64) -> Result<(), Problem> {
        let State { old, executed, .. } = self.state;
        let mut fits = |old| self.frames.has_rule_of(address, old, stack_depth);
        let found =
            fits(old) || executed.is_some_and(&mut fits) || self.original.chain(old).any(|it| fits(it.ip()));
        require(found, Problem::FrameRule)
    }

    /// Checks that `branch`, on its way to `new`, stands for going to the original's `old`.
    fn leave(&mut self, branch: &Instruction, new: u64, old: u64) -> Result<(), Problem> {
        require(self.state.pending.is_none(), Problem::LiveEntry)?;
        require(self.original.is_equivalent(new, old), Problem::Target)?;
        self.found.edges.extend(Edge::new(&self.context.pieces, branch.ip(), new));
        Ok(())
    }

    /// Checks that `copy` may change `flags` when the original is at `point`.
    fn clobber(&mut self, copy: &Instruction, point: u64, flags: u32) -> Result<(), Problem> {
        let verdict = self.liveness.flags(&mut self.original, &KnownTables::default(), point, flags);
        if verdict == Flags::DeadUpToUnknownJump {
            let origin = self.context.pieces.get(self.state.piece).origin;
            self.found.clobbers.push(Clobber { address: copy.ip(), origin, point, flags });
        }
        require(verdict != Flags::Live, Problem::LiveFlags)
    }
}

/// The addresses of an instruction's bytes.
fn extent(instruction: &Instruction) -> Range<u64> {
    instruction.ip()..instruction.next_ip()
}
