//! Sorts events by function, and ties them to blocks and edges.

use afterlink_analysis::function::{BlockId, Terminator};
use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_arch::Control;
use afterlink_flow::Cfg;
use rayon::prelude::*;

use super::Events;
use crate::IndirectCount;

/// One event, as one function sees it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Sample(u64),
    Range(u64, u64),
    /// A branch from the function to anywhere.
    Departure(u64, Option<u64>),
    /// A branch to the function from elsewhere.
    Arrival(u64),
}

/// An event and its count, in the function of this extent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Located {
    pub function: FunctionId,
    event: Event,
    count: u64,
}

/// The events that lie in functions, sorted.
pub fn locate(events: Events, program: &Program) -> Vec<Located> {
    let at = |address, event, count| Some(Located { function: program.function_at(address)?, event, count });
    let samples = events.samples.into_par_iter().filter_map(|(it, count)| at(it, Event::Sample(it), count));
    let ranges = events.ranges.into_par_iter();
    let ranges = ranges.filter_map(|((first, last), count)| at(first, Event::Range(first, last), count));
    let branches = events.branches.into_par_iter().flat_map_iter(|((from, to), count)| {
        let departure = from.and_then(|from| at(from, Event::Departure(from, to), count));
        let arrival = to.and_then(|to| at(to, Event::Arrival(to), count));
        [departure, arrival.filter(|it| departure.is_none_or(|from| from.function != it.function))]
    });
    let mut located: Vec<_> =
        samples.chain(ranges).chain(branches.flatten()).filter(|it| it.count > 0).collect();
    located.par_sort_unstable();
    located
}

/// What was seen of one function.
pub struct Evidence {
    /// The plain samples in each block.
    pub samples: Vec<u64>,
    /// How often each edge was seen to be taken.
    pub edges: Vec<u64>,
    /// How often each entry was seen to be entered.
    pub entries: Vec<u64>,
    /// Where indirect branches went, by rising site and target.
    pub indirect: Vec<IndirectCount>,
}

impl Evidence {
    /// Events that do not fit the function's graph are ignored.
    pub fn gather(function: &Function, cfg: &Cfg, events: &[Located]) -> Self {
        let mut evidence = Self {
            samples: vec![0; cfg.block_count()],
            edges: vec![0; cfg.edge_count()],
            entries: vec![0; cfg.entries().len()],
            indirect: Vec::new(),
        };
        for &Located { event, count, .. } in events {
            match event {
                Event::Sample(address) => {
                    function.block_containing(address).map(|block| add(&mut evidence.samples, block, count))
                }
                Event::Range(first, last) => evidence.range(function, cfg, first, last, count),
                Event::Departure(from, to) => evidence.departure(function, cfg, from, to, count),
                Event::Arrival(address) => evidence.arrival(function, cfg, address, count),
            };
        }
        evidence
    }

    fn arrival(&mut self, function: &Function, cfg: &Cfg, address: u64, count: u64) -> Option<()> {
        let entry = cfg.entries().binary_search(&function.block_at(address)?).ok()?;
        add(&mut self.entries, entry as u32, count);
        Some(())
    }

    fn range(&mut self, function: &Function, cfg: &Cfg, first: u64, last: u64, count: u64) -> Option<()> {
        let blocks = function.block_containing(first)?..function.block_containing(last)?;
        let falls = blocks.map(|block| fall_through(function, cfg, block));
        // Hardware loses records at interrupts, which gives ranges that cannot have run.
        falls.clone().all(|edge| edge.is_some()).then_some(())?;
        falls.flatten().for_each(|edge| add(&mut self.edges, edge, count));
        Some(())
    }

    fn departure(
        &mut self,
        function: &Function,
        cfg: &Cfg,
        from: u64,
        to: Option<u64>,
        count: u64,
    ) -> Option<()> {
        let block = function.block_containing(from)?;
        let (body, first_edge) = (function.body(function.block(block)), cfg.out_edges(block).start);
        let instruction = &body[body.binary_search_by_key(&from, |it| it.address()).ok()?];
        match (instruction.control(), &function.block(block).terminator) {
            (
                Control::Jump(target) | Control::Branch(target),
                Terminator::Jump(_) | Terminator::Branch { .. },
            ) if to.is_none_or(|to| to == target) => {
                add(&mut self.edges, first_edge, count);
            }
            (Control::IndirectJump, Terminator::Dispatch(dispatch)) => {
                add(&mut self.edges, first_edge, count);
                add(&mut self.edges, cfg.find_edge(dispatch.junction, function.block_at(to?)?)?, count);
            }
            (control @ (Control::IndirectCall | Control::IndirectJump | Control::Call(_)), _) => {
                if !matches!(control, Control::Call(_)) {
                    self.indirect.push(IndirectCount { site: from, target: to, count });
                }
                // Recursion arrives like any other call.
                self.arrival(function, cfg, to?, count);
            }
            (Control::Return, _) => {}
            _ => {
                let edge = fall_through(function, cfg, block)?;
                (Some(function.block(block + 1).address) == to).then(|| add(&mut self.edges, edge, count));
            }
        }
        Some(())
    }
}

/// The edge by which `block` runs into the one after it.
fn fall_through(function: &Function, cfg: &Cfg, block: BlockId) -> Option<u32> {
    match function.block(block).terminator {
        Terminator::Fall(next) | Terminator::Branch { fall: next, .. } if next == block + 1 => {
            Some(cfg.out_edges(block).end - 1)
        }
        _ => None,
    }
}

fn add(counts: &mut [u64], index: u32, count: u64) {
    counts[index as usize] = counts[index as usize].saturating_add(count);
}
