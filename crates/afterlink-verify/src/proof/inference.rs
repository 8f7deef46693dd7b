//! A second chance for pieces that rely on more than the map claims of them.
//!
//! A piece that needs the base of a jump table gets it as a hypothesis, which is then proved on every way there.
//! Any other becomes *transparent*: it has no proof of its own, and the paths of its predecessors run on through it.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::findings::{Edge, Failure, Findings};
use super::path::{Exit, Hypotheses, Prover, Source};
use crate::fault::{Fault, Problem};
use crate::processor::{Processor, Register};

/// The most transparent pieces that are tried in a row.
const MAX_DEPTH: usize = 4;
/// The most hypotheses of one piece.
const MAX_BASES: usize = 4;
/// Into how many tasks the proof of the hypotheses is divided, at most. Each needs a copy of them all.
const TASKS: usize = 16;

/// Retries the failures among `findings`, and brings the rest of them up to date. Returns the faults that remain.
pub fn retry<'a, P: Processor<'a>>(
    new_prover: impl Fn() -> Prover<'a, P> + Sync,
    findings: &mut Findings,
) -> Vec<Fault> {
    if findings.failures.is_empty() {
        return Vec::new();
    }
    let prover = new_prover();
    let mut inference = Inference {
        ways: Ways {
            predecessors: Predecessors::new(prover.context.pieces.len(), std::mem::take(&mut findings.edges)),
            failures: findings.failures.drain(..).map(|failure| (failure.piece, failure)).collect(),
        },
        causes: FxHashMap::default(),
        redone: BTreeMap::new(),
        tracer: Tracer::new(prover),
    };
    while inference.round() {}
    let mut faults = inference.remaining_faults();

    let Inference { ways, redone, tracer: Tracer { prover, .. }, .. } = inference;
    faults.extend(prove_bases(&ways, &prover.hypotheses, new_prover));
    let is_current = |piece| !redone.contains_key(&piece) && !prover.hypotheses.transparent.contains(&piece);
    findings.idle_edges.retain(|edge| is_current(edge.piece));
    findings.clobbers.retain(|clobber| is_current(clobber.piece));
    for (piece, later) in redone {
        if !prover.hypotheses.transparent.contains(&piece) {
            findings.append(later);
        }
    }
    faults
}

const NONE: u32 = u32::MAX;

/// For each piece, a linked list of those that lead to it.
struct Predecessors {
    latest: Vec<u32>,
    /// A predecessor, and the index of the next link.
    links: Vec<(u32, u32)>,
}

impl Predecessors {
    fn new(pieces: usize, edges: Vec<Edge>) -> Self {
        let mut latest = vec![NONE; pieces];
        // A link is as large as an edge, so this reuses their memory.
        let links =
            edges.into_iter().enumerate().map(|(index, edge)| Self::link(&mut latest, edge, index as u32));
        Self { links: links.collect(), latest }
    }

    fn add(&mut self, edges: &[Edge]) {
        for &edge in edges {
            self.links.push(Self::link(&mut self.latest, edge, self.links.len() as u32));
        }
    }

    fn link(latest: &mut [u32], edge: Edge, index: u32) -> (u32, u32) {
        (edge.from, std::mem::replace(&mut latest[edge.to as usize], index))
    }

    fn of(&self, piece: usize) -> impl Iterator<Item = usize> {
        let link = |index: u32| self.links.get(index as usize);
        std::iter::successors(link(self.latest[piece]), move |it| link(it.1)).map(|it| it.0 as usize)
    }
}

/// A register at the start of a piece, and what is added to it later, as the second half of an address is.
type Point = (usize, Register, u64);

/// Returns a fault for each base that its register may not hold on every way to its piece.
fn prove_bases<'a, P: Processor<'a>>(
    ways: &Ways,
    hypotheses: &Hypotheses,
    new_prover: impl Fn() -> Prover<'a, P> + Sync,
) -> Vec<Fault> {
    let each =
        hypotheses.bases.iter().flat_map(|(&piece, bases)| bases.iter().map(move |it| (it.1, piece, it.0)));
    let mut each: Vec<(u64, usize, Register)> = each.collect();
    each.sort_unstable();
    let by_base: Vec<_> = each.chunk_by(|a, b| a.0 == b.0).collect();
    let run_task = |task: &[&[(u64, usize, Register)]]| {
        let (mut tracer, mut faults) = (Tracer::new(new_prover()), Vec::new());
        tracer.prover.hypotheses = hypotheses.clone();
        let pieces = &tracer.prover.context.pieces;
        for &sharers in task {
            let mut proved = FxHashSet::default();
            for &(base, piece, register) in sharers {
                if tracer
                    .search(ways, (piece, register, 0), &mut proved, |it| it != Source::Address(base))
                    .is_some()
                {
                    proved = FxHashSet::default();
                    faults.push(Problem::TableBase.between(pieces.get(piece).start, pieces.culprit(piece)));
                }
            }
        }
        faults
    };
    by_base.par_chunks(by_base.len().div_ceil(TASKS).max(1)).flat_map_iter(run_task).collect()
}

/// The ways between the pieces.
struct Ways {
    predecessors: Predecessors,
    failures: BTreeMap<usize, Failure>,
}

struct Inference<'a, P> {
    ways: Ways,
    tracer: Tracer<'a, P>,
    /// For each piece that runs through transparent ones: how many in a row, and the fault that began it.
    causes: FxHashMap<usize, (usize, Fault)>,
    /// The findings of the latest proof of each piece that had more than one.
    redone: BTreeMap<usize, Findings>,
}

impl<'a, P: Processor<'a>> Inference<'a, P> {
    /// Tries one more thing for each failure. Returns whether there was any to try.
    fn round(&mut self) -> bool {
        let mut again = BTreeSet::new();
        // A piece that fails on its way into the next may be right once that is transparent, so the next comes first.
        let failed: Vec<_> =
            self.ways.failures.values().rev().map(|it| (it.piece, it.unknown_base)).collect();
        for (piece, unknown_base) in failed {
            if again.contains(&piece) {
                continue;
            }
            match unknown_base.map(|register| (register, self.guess((piece, register, 0)))) {
                // Nothing is known to lead here yet.
                Some((_, None)) => {}
                Some((register, Some(Source::Address(base)))) if self.bases_of(piece) < MAX_BASES => {
                    self.tracer.prover.hypotheses.bases.entry(piece).or_default().push((register, base));
                    again.insert(piece);
                }
                _ => again.extend(self.make_transparent(piece)),
            }
        }
        again.retain(|piece| !self.tracer.prover.hypotheses.transparent.contains(piece));
        for &piece in &again {
            self.tracer.prover.prove_again(piece);
            let mut findings = std::mem::take(&mut self.tracer.prover.findings);
            self.ways.predecessors.add(&std::mem::take(&mut findings.edges));
            match findings.failures.pop() {
                Some(failure) => self.ways.failures.insert(piece, failure),
                None => self.ways.failures.remove(&piece),
            };
            self.tracer.exits.remove(&piece);
            self.redone.insert(piece, findings);
        }
        !again.is_empty()
    }

    fn bases_of(&self, piece: usize) -> usize {
        self.tracer.prover.hypotheses.bases.get(&piece).map_or(0, Vec::len)
    }

    /// The number of transparent pieces behind a failed one, and the fault to report for it.
    fn cause(&self, failure: &Failure) -> (usize, Fault) {
        let mut fault = failure.fault.clone();
        if let (Some(_), Some(address), Some(origin)) = (failure.unknown_base, fault.address, fault.origin) {
            fault = Problem::TableBase.between(address, origin);
        }
        // The latest fault knows most, unless it only echoes the earlier one.
        let is_echo = matches!(fault.problem, Problem::Unproved | Problem::TooComplex);
        match self.causes.get(&failure.piece) {
            Some((depth, earlier)) if is_echo => (*depth, earlier.clone()),
            cause => (cause.map_or(0, |cause| cause.0), fault),
        }
    }

    /// Returns the pieces that must then be proved again; none if the piece cannot be transparent.
    fn make_transparent(&mut self, piece: usize) -> BTreeSet<usize> {
        let (predecessors, (depth, fault)) =
            (self.tracer.opaque_predecessors(&self.ways, piece), self.cause(&self.ways.failures[&piece]));
        if depth >= MAX_DEPTH
            || self.tracer.is_entry(piece)
            || predecessors.is_empty()
            || predecessors.contains(&piece)
        {
            return BTreeSet::new();
        }
        self.tracer.prover.hypotheses.transparent.insert(piece);
        self.tracer.prover.hypotheses.bases.remove(&piece);
        self.ways.failures.remove(&piece);
        for &from in &predecessors {
            self.causes.insert(from, (depth + 1, fault.clone()));
        }
        predecessors
    }

    /// The faults of all pieces that can run.
    fn remaining_faults(&mut self) -> Vec<Fault> {
        let mut faults = Vec::new();
        let failed: Vec<_> =
            self.ways.failures.values().map(|it| (it.piece, it.unknown_base, self.cause(it).1)).collect();
        for (piece, unknown_base, fault) in failed {
            if unknown_base.is_none_or(|register| self.guess((piece, register, 0)).is_some()) {
                faults.push(fault);
            }
        }
        faults
    }

    /// What the register holds on some way to `point`; `None` if no way is known to lead there.
    fn guess(&mut self, point: Point) -> Option<Source> {
        self.tracer.search(&self.ways, point, &mut FxHashSet::default(), |_| true)
    }
}

/// Traces the values of registers back through the pieces.
struct Tracer<'a, P> {
    prover: Prover<'a, P>,
    /// What each piece leaves in the registers; `None` if that is not known.
    exits: FxHashMap<usize, Option<Vec<Exit>>>,
}

impl<'a, P: Processor<'a>> Tracer<'a, P> {
    fn new(prover: Prover<'a, P>) -> Self {
        Self { prover, exits: FxHashMap::default() }
    }

    fn is_entry(&self, piece: usize) -> bool {
        let context = self.prover.context;
        context.entries.contains(context.pieces.get(piece).start)
    }

    fn opaque_predecessors(&self, ways: &Ways, piece: usize) -> BTreeSet<usize> {
        ways.predecessors
            .of(piece)
            .filter(|from| !self.prover.hypotheses.transparent.contains(from))
            .collect()
    }

    /// Goes backwards from `start` to the first source of its value that is `wanted`, not passing those `seen`.
    fn search(
        &mut self,
        ways: &Ways,
        start: Point,
        seen: &mut FxHashSet<Point>,
        wanted: impl Fn(Source) -> bool,
    ) -> Option<Source> {
        let mut pending = vec![start];
        while let Some(point @ (piece, register, addend)) = pending.pop() {
            if !seen.insert(point) {
                continue;
            }
            if self.is_entry(piece) {
                return Some(Source::Unknown);
            }
            for from in self.opaque_predecessors(ways, piece) {
                // A failed piece has a fault of its own, or never runs.
                if ways.failures.contains_key(&from) {
                    continue;
                }
                let Some(exits) = self.exits.entry(from).or_insert_with(|| self.prover.exits_of(from)) else {
                    return Some(Source::Unknown);
                };
                for exit in exits.iter().filter(|exit| exit.to == piece) {
                    let source = match exit.source_of(register) {
                        Source::Register(earlier, more) if addend == 0 || more == 0 => {
                            pending.push((from, earlier, addend | more));
                            continue;
                        }
                        Source::Address(address) => Source::Address(address.wrapping_add(addend)),
                        _ => Source::Unknown,
                    };
                    if wanted(source) {
                        return Some(source);
                    }
                }
            }
        }
        None
    }
}
