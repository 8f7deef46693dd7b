//! Fits transfers that another tool or another file saw to the edges of recovered functions.
//!
//! Others divide code differently: they drop padding, shortcut a jump to a jump, and know no junctions. So
//! one transfer may stand for a short route of edges.

use afterlink_analysis::function::{Block, BlockId};
use afterlink_analysis::{Function, Program};
use afterlink_arch::{Control, Instruction, instructions_at};
use afterlink_flow::Cfg;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Events;
use crate::Fitted;
use crate::model::counts::Share;
use crate::model::counts::accumulate;

/// The most edges that one transfer may stand for.
const LONGEST_ROUTE: usize = 4;
/// Addresses of other code fit by chance, but less often than this.
const CHANCE: f64 = 0.5;

type Branches = FxHashMap<(Option<u64>, Option<u64>), u64>;
type Route = SmallVec<[u32; LONGEST_ROUTE]>;

/// How often control went from one address to another. `None` is outside the binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Transfer {
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub count: u64,
}

/// What the source of a transfer names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sources {
    /// The instruction that made it.
    Instructions,
    /// Any place in the block that made it, which is all that an address map can tell.
    Blocks,
}

/// What a transfer means to the function that it leaves from.
pub(crate) enum EdgeMatch {
    Edges(Route),
    /// A call or an indirect tail call.
    Call {
        site: u64,
        is_indirect: bool,
    },
    /// A return, or a step within a block.
    Plain,
}

impl EdgeMatch {
    /// Returns `None` if the code cannot have made `transfer`.
    pub fn of(function: &Function, cfg: &Cfg, transfer: &Transfer, sources: Sources) -> Option<Self> {
        let from = transfer.from?;
        let id = function.block_containing(from)?;
        let block = function.block(id);
        let exact = function.instruction_at(from).map(|index| &function.instructions[index]);
        let to = transfer.to.or_else(|| match exact?.control() {
            Control::Jump(stub) | Control::Branch(stub) => Some(stub),
            _ => None,
        });
        let recurses = exact.is_some_and(|it| it.control().is_call()) && to == Some(function.address());
        let may_leave = sources == Sources::Blocks || last_effective(function, block) <= Some(from);
        if may_leave
            && !recurses
            && let Some(route) = to.and_then(|to| route(function, cfg, id, to, LONGEST_ROUTE))
        {
            return Some(Self::Edges(route));
        }
        let edge_match = |instruction| Self::of_instruction(instruction, to);
        exact.and_then(edge_match).or_else(|| {
            let mut others = function.body(block).iter().filter(|_| sources == Sources::Blocks);
            let calls_it = |it: &&Instruction| Some(it.control()) == to.map(Control::Call);
            others.clone().find(calls_it).and_then(edge_match).or_else(|| others.find_map(edge_match))
        })
    }

    fn of_instruction(instruction: &Instruction, to: Option<u64>) -> Option<Self> {
        let call = |is_indirect| Some(Self::Call { site: instruction.address(), is_indirect });
        match instruction.control() {
            Control::Call(callee) if to.is_none_or(|to| to == callee) => call(false),
            control if control.continues() && to == Some(instruction.end()) => Some(Self::Plain),
            Control::IndirectCall | Control::IndirectJump => call(true),
            Control::Return => Some(Self::Plain),
            _ => None,
        }
    }
}

/// The address of the last instruction of `block` that is not padding.
pub(crate) fn last_effective(function: &Function, block: &Block) -> Option<u64> {
    function.body(block).iter().rev().find(|it| !it.is_nop()).map(|it| it.address())
}

/// At most `length` edges from `block` to the code at `to`, through blocks that only jump.
fn route(function: &Function, cfg: &Cfg, block: BlockId, to: u64, length: usize) -> Option<Route> {
    let after_padding = |&block: &BlockId| {
        function.body(function.block(block)).iter().take_while(|it| it.address() < to).all(|it| it.is_nop())
    };
    let target = function.block_containing(to).filter(after_padding);
    let edge_to = |next| crate::attach::find_edge(cfg, block, next).map(|edge| edge as u32);
    // A table may have thousands of targets. Of those, only the one that is named is considered.
    let few = cfg.out_edges(block).filter(|_| cfg.successors(block).len() <= 2);
    let leaves = |&edge: &u32| target.is_none() && function.block(cfg.target(edge)).address == to;
    if let Some(edge) = target.and_then(edge_to).or_else(|| few.clone().find(leaves)) {
        return Some(Route::from_slice(&[edge]));
    }
    let only_jumps = |it: &Instruction| it.is_nop() || matches!(it.control(), Control::Jump(_));
    few.filter(|&edge| length > 1 && function.body(function.block(cfg.target(edge))).iter().all(only_jumps))
        .find_map(|edge| {
            let mut rest = route(function, cfg, cfg.target(edge), to, length - 1)?;
            rest.insert(0, edge);
            Some(rest)
        })
}

/// Calls `work` for each function that `branches` touch, with those that leave from it and those that arrive
/// in it. Also returns how well the rest fit: sources that lie in no function do not.
pub(crate) fn by_function<T: Send>(
    program: &Program,
    branches: &Branches,
    work: impl Fn(&Function, &Cfg, &[Transfer], &[Transfer]) -> T + Sync,
) -> (Vec<T>, Share) {
    let mut ends = vec![[Vec::new(), Vec::new()]; program.functions.len()];
    let mut strays = Share::default();
    for (&(from, to), &count) in branches {
        let [source, target] = [from, to].map(|end| program.function_at(end?));
        source.into_iter().for_each(|index| ends[index][0].push(Transfer { from, to, count }));
        target.into_iter().for_each(|index| ends[index][1].push(Transfer { from, to, count }));
        match (from, source) {
            (None, _) => strays.add(count, target.is_some()),
            (Some(_), None) => strays.add(count, false),
            (Some(_), Some(_)) => {}
        }
    }
    let touched =
        ends.par_iter().zip(&program.functions).filter(|(ends, _)| ends.iter().any(|it| !it.is_empty()));
    let results = touched.filter_map(|([leaving, arriving], extent)| {
        let function = Function::recover(program, extent).ok()?;
        Some(work(&function, &function.cfg(), leaving, arriving))
    });
    (results.collect(), strays)
}

/// Infers a profile from the sampled `events` that `program` can have caused.
pub(crate) fn fit(program: &Program, mut events: Events, sources: Sources) -> Fitted {
    let (results, mut matched) = by_function(program, &events.branches, |function, cfg, leaving, _| {
        restate(function, cfg, leaving, sources)
    });
    events.branches.retain(|&(from, _), _| from.is_none());
    for (transfers, share) in results {
        matched += share;
        for Transfer { from, to, count } in transfers {
            accumulate(events.branches.entry((from, to)).or_default(), count, 1);
        }
    }
    let range_ends = events.ranges.iter().map(|((_, last), count)| (last, count));
    matched += share_on_instructions(program, events.samples.iter().chain(range_ends));
    if matched.ratio() >= CHANCE {
        Fitted { profile: events.into_profile(program), matched: matched.ratio() }
    } else {
        Fitted { profile: Events::default().into_profile(program), matched: 0.0 }
    }
}

/// The transfers that fit, each from the instruction that made it to the very next block.
fn restate(function: &Function, cfg: &Cfg, leaving: &[Transfer], sources: Sources) -> (Vec<Transfer>, Share) {
    let (mut transfers, mut matched) = (Vec::new(), Share::default());
    for transfer in leaving {
        let edge_match = EdgeMatch::of(function, cfg, transfer, sources);
        matched.add(transfer.count, edge_match.is_some());
        match edge_match {
            Some(EdgeMatch::Edges(route)) => {
                let mut from = None;
                for (index, &edge) in route.iter().enumerate() {
                    let [source, target] = [cfg.source(edge), cfg.target(edge)].map(|it| function.block(it));
                    from = function.body(source).last().map(|it| it.address()).or(from);
                    if target.is_code() || index + 1 == route.len() {
                        transfers.push(Transfer { from, to: Some(target.address), ..*transfer });
                    }
                }
            }
            Some(EdgeMatch::Call { site, .. }) => transfers.push(Transfer { from: Some(site), ..*transfer }),
            Some(EdgeMatch::Plain) if sources == Sources::Instructions => transfers.push(*transfer),
            Some(EdgeMatch::Plain) | None => {}
        }
    }
    (transfers, matched)
}

/// How many of the counts lie at the start of an instruction.
fn share_on_instructions<'a>(program: &Program, counts: impl Iterator<Item = (&'a u64, &'a u64)>) -> Share {
    let mut counts: Vec<_> = counts.map(|(&address, &count)| (address, count)).collect();
    counts.sort_unstable();
    let (mut share, mut next) = (Share::default(), 0);
    for (address, count) in counts {
        let start = program.region_at(address).map_or(u64::MAX, |region| region.range.start.max(next));
        let mut starts = instructions_at(program.binary, start).map(|it| it.address());
        let found = starts.find(|&it| it >= address).filter(|_| start != u64::MAX);
        share.add(count, found == Some(address));
        next = found.unwrap_or(next);
    }
    share
}
