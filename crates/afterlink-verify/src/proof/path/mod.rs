//! The proof of one piece: every path through it, beside the original's.
//!
//! While the two states are equal and the instructions are the same, [`lockstep`] just compares them. Anything else
//! runs symbolically. A branch whose outcome is open is a choice, and the piece is run once for each set of choices.

mod calls;
mod claims;
mod edges;
mod events;
mod execution;
mod lockstep;
mod pairing;
mod privacy;
mod tables;
mod unwinding;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use self::edges::{Exit, Source};
use super::cfi::Cfi;
use super::constants::Constants;
use super::findings::{Failure, Findings};
use crate::analysis::{Callers, Escapes, Liveness, Original};
use crate::context::Context;
use crate::fault::{Problem, require};
use crate::processor::{Instruction, Processor, Register, RegisterSet};
use crate::symbolic::{Event, Machine, Registers, Side, Stack, Term};

/// The most paths through one piece, and the most open branches on one path.
const MAX_PATHS: usize = 256;
const MAX_CHOICES: usize = 32;

const ORIGINAL: usize = Side::Original as usize;
const COPY: usize = Side::Copy as usize;

/// What is taken for granted besides the map's claims. See [`super::inference`].
#[derive(Clone, Default)]
pub struct Hypotheses {
    /// The addresses that registers hold at the starts of pieces.
    pub bases: FxHashMap<usize, Vec<(Register, u64)>>,
    pub transparent: FxHashSet<usize>,
}

/// A call that the original has made and the copy has not.
#[derive(Clone, Copy)]
struct Pending {
    address: u64,
    return_address: u64,
    /// The stack pointer before it, as an offset into the machine's stack.
    caller_stack: i64,
}

/// The original's transfer to a target that is not constant.
#[derive(Clone, Copy)]
struct Departure {
    target: Term,
    is_return: bool,
    /// How many calls were pending before it.
    depth: usize,
}

/// Where the original is.
#[derive(Clone, Default)]
struct Position {
    /// Its next instruction, or the one by which it departed.
    address: u64,
    /// Outermost first.
    calls: SmallVec<[Pending; 2]>,
    departure: Option<Departure>,
    /// The last instruction on this path that did work, or the outermost call that was pending then.
    last_work: Option<u64>,
    /// No pointer reaches the stack below this offset.
    private_below: Option<i64>,
    /// The registers that hold only what an inlined callee has returned as garbage.
    garbage: RegisterSet,
}

/// The original's side of a path, to go back to.
struct Checkpoint {
    position: Position,
    registers: Registers,
    stack: Stack,
}

/// Where one path stands.
#[derive(Default)]
struct Path {
    /// The piece in which it began, and the one that it is in now.
    root: usize,
    piece: usize,
    /// The copy's current instruction, and its next.
    at: u64,
    next: u64,
    /// Where a branch within the piece leads. Another path proves the code there.
    resumes: u64,
    /// Where the original's last computed jump went.
    case: Option<Term>,
    old: Position,
    /// A load that the copy has made ahead of the original's indirect branch, and its value.
    peeked: Option<(Event, Term)>,
    /// Whether the copy's stack differed when the path began.
    has_slot_claims: bool,
    steps: usize,
    choices_made: usize,
}

/// Whether a path goes on after an instruction.
#[derive(PartialEq, Eq)]
enum Flow {
    Continues,
    Ends,
}

/// One thread's means to prove pieces.
pub struct Prover<'a, P> {
    pub context: &'a Context<'a>,
    pub hypotheses: Hypotheses,
    pub findings: Findings,
    callers: &'a Callers,
    constants: &'a Constants<'a>,
    original: Original<'a, P>,
    copy: P,
    cfi: Cfi<'a>,
    liveness: Liveness<'a>,
    escapes: Escapes,
    machine: Machine<'a>,
    /// Whether the whole path runs symbolically, so that nothing that it establishes is forgotten.
    is_thorough: bool,
    /// The outcomes of the open branches on the current path.
    choices: Vec<bool>,
    path: Path,
    pairing: pairing::Pairing,
    /// The caller states that the copy's CFI has given and the original's has not yet, each with an address.
    unmatched_views: Vec<(Term, u64)>,
    /// The end of the last instruction that is counted in the findings.
    counted: u64,
    /// What the copy's registers held when the path began.
    first_registers: Registers,
    /// Where the original was when its registers had their initial terms.
    start: Position,
    /// The ways out of the piece, if they were asked for.
    exits: Option<Vec<Exit>>,
}

impl<'a, P: Processor<'a>> Prover<'a, P> {
    pub fn new(context: &'a Context<'a>, callers: &'a Callers, constants: &'a Constants<'a>) -> Self {
        Self {
            context,
            hypotheses: Hypotheses::default(),
            findings: Findings::default(),
            callers,
            constants,
            original: Original::new(context),
            copy: P::new(context.output),
            cfi: Cfi::new(context.input, context.output),
            liveness: Liveness::new(callers),
            escapes: Escapes::default(),
            machine: Machine::new(constants),
            is_thorough: false,
            choices: Vec::new(),
            path: Path::default(),
            pairing: Default::default(),
            unmatched_views: Vec::new(),
            counted: 0,
            first_registers: std::array::from_fn(Term::initial),
            start: Position::default(),
            exits: None,
        }
    }

    /// Proves a piece, or adds its failure to the findings. Pieces must come in rising order.
    pub fn prove(&mut self, piece: usize) {
        if self.explore(piece, false).is_err() {
            self.findings.retract(piece);
            self.prove_thoroughly(piece);
        }
    }

    /// Proves a piece under the hypotheses.
    pub fn prove_again(&mut self, piece: usize) {
        self.counted = u64::MAX;
        self.prove_thoroughly(piece);
    }

    fn prove_thoroughly(&mut self, piece: usize) {
        if let Err(problem) = self.explore_pairings(piece) {
            self.findings.retract(piece);
            let fault = problem.between(self.path.at, self.context.pieces.culprit(self.path.piece));
            self.findings.failures.push(Failure { piece, fault, unknown_base: self.machine.unknown_base });
        }
    }

    /// What a piece that is proved leaves in the registers on each way out.
    pub fn exits_of(&mut self, piece: usize) -> Option<Vec<Exit>> {
        self.exits = Some(Vec::new());
        self.prove_again(piece);
        let is_proved = std::mem::take(&mut self.findings).failures.is_empty();
        self.exits.take().filter(|_| is_proved)
    }

    fn explore(&mut self, piece: usize, is_thorough: bool) -> Result<(), Problem> {
        self.is_thorough = is_thorough;
        self.choices.clear();
        for _ in 0..MAX_PATHS {
            self.pairing.made.clear();
            self.run_path(piece)?;
            while self.choices.pop_if(|&mut choice| choice).is_some() {}
            let Some(last) = self.choices.last_mut() else { return Ok(()) };
            *last = true;
        }
        Err(Problem::TooComplex)
    }

    /// The outcome of `condition` on this path.
    fn decide(&mut self, condition: Term) -> Result<bool, Problem> {
        let condition = self.machine.simplify(condition);
        if let Some(value) = self.machine.terms.as_constant(condition) {
            return Ok(value != 0);
        }
        if self.path.choices_made == self.choices.len() {
            require(self.choices.len() < MAX_CHOICES, Problem::TooComplex)?;
            self.choices.push(false);
        }
        let holds = self.choices[self.path.choices_made];
        self.path.choices_made += 1;
        self.machine.facts.assume(&mut self.machine.terms, condition, holds);
        Ok(holds)
    }

    fn run_path(&mut self, index: usize) -> Result<(), Problem> {
        let pieces = &self.context.pieces;
        let piece = pieces.get(index);
        let old = Position { address: piece.origin, ..Position::default() };
        self.path =
            Path { root: index, piece: index, at: piece.start, next: piece.start, old, ..Path::default() };
        let mut is_symbolic =
            self.is_thorough || piece.inlined_at.is_some() || pieces.record(index).is_some();
        if is_symbolic {
            self.begin_symbolic();
            self.assume_claims()?;
            self.start.clone_from(&self.path.old);
            self.first_registers = self.machine.registers[COPY];
        }
        loop {
            let (address, end) = (self.path.next, pieces.end(self.path.piece));
            if address == end {
                require(end < pieces.code.end, Problem::FallThrough)?;
                if !is_symbolic && self.fall_in_lockstep(end)? {
                    return Ok(());
                }
                if !std::mem::replace(&mut is_symbolic, true) {
                    self.begin_symbolic();
                }
                let to_fall_through = |it| if it == Problem::Target { Problem::FallThrough } else { it };
                if self.jump(end).map_err(to_fall_through)? == Flow::Ends {
                    return Ok(());
                }
                continue;
            }
            let instruction = self.copy.decode(address);
            (self.path.at, self.path.next) = (address, instruction.end());
            require(instruction.is_valid() && instruction.end() <= end, Problem::Instruction)?;
            if address >= self.counted {
                (self.findings.instructions, self.counted) =
                    (self.findings.instructions + 1, instruction.end());
            }
            let flow = if !is_symbolic && let Some(flow) = self.step_in_lockstep(&instruction)? {
                flow
            } else {
                if !is_symbolic {
                    self.begin_symbolic();
                }
                let flow = self.execute_copy(&instruction)?;
                is_symbolic = self.is_thorough || flow == Flow::Ends || !self.is_in_step();
                flow
            };
            if flow == Flow::Ends {
                return if instruction.control().is_final() { self.check_padding(end) } else { Ok(()) };
            }
        }
    }

    fn begin_symbolic(&mut self) {
        self.machine.reset(P::STACK_POINTER, P::RED_ZONE);
        self.unmatched_views.clear();
        (self.path.peeked, self.path.old.private_below, self.path.old.garbage) = (None, None, 0);
        self.start.clone_from(&self.path.old);
    }

    fn check_padding(&mut self, end: u64) -> Result<(), Problem> {
        while self.path.next < end && self.path.next != self.path.resumes {
            let instruction = self.copy.decode(self.path.next);
            (self.path.at, self.path.next) = (self.path.next, instruction.end());
            require(instruction.is_padding(), Problem::Filler)?;
        }
        Ok(())
    }

    fn checkpoint(&self) -> Checkpoint {
        let (position, stack) = (self.path.old.clone(), self.machine.stack.clone());
        Checkpoint { position, registers: self.machine.registers[ORIGINAL], stack }
    }

    fn go_back(&mut self, checkpoint: &Checkpoint) {
        self.path.old.clone_from(&checkpoint.position);
        self.machine.registers[ORIGINAL] = checkpoint.registers;
        self.machine.stack.clone_from(&checkpoint.stack);
    }

    /// Where a stack pointer points in the machine's stack.
    fn stack_offset(&self, registers: &Registers) -> Result<i64, Problem> {
        self.machine.stack.offset_of(&self.machine.terms, registers[P::STACK_POINTER]).ok_or(Problem::Stack)
    }

    fn stack_top(&self, side: usize) -> Result<i64, Problem> {
        self.stack_offset(&self.machine.registers[side])
    }
}
