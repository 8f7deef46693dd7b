//! Joins regions into functions by control flow, and finds those that never return.

use afterlink_flow::components::Components;
use afterlink_flow::{Cfg, Graph};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::regions::{self, Region};
use super::scan::{Findings, Reference};
use super::{PinReason, Targets};
use std::ops::{Index, IndexMut};

use afterlink_elf::Binary;

/// A position in [`Program::functions`](super::Program::functions), and in any list that has an item for each of those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

impl FunctionId {
    /// The id of the function at this position.
    pub fn new(index: usize) -> Self {
        Self(index as u32)
    }

    /// Its position.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

macro_rules! index_by_function {
    ($($list:ty),*) => {$(
        impl<T> Index<FunctionId> for $list {
            type Output = T;

            fn index(&self, id: FunctionId) -> &T {
                &self[id.index()]
            }
        }

        impl<T> IndexMut<FunctionId> for $list {
            fn index_mut(&mut self, id: FunctionId) -> &mut T {
                &mut self[id.index()]
            }
        }
    )*};
}
index_by_function!([T], Vec<T>);

/// Where a function lies.
#[derive(Clone, Debug)]
pub struct FunctionExtent {
    /// The address of its main entry.
    pub address: u64,
    /// Its regions, the one with the main entry first.
    pub regions: SmallVec<[u32; 2]>,
    /// The bytes in all its regions.
    pub size: u64,
    /// Why it must stay, as far as the scan can tell. Recovery may find another reason.
    pub pin: Option<PinReason>,
}

/// A jump from one region to an address in another.
#[derive(Clone, Copy)]
pub(super) struct Crossing {
    pub from: u32,
    pub to: u32,
    pub target: u64,
}

pub(super) fn crossings(regions: &[Region], found: &Findings) -> Vec<Crossing> {
    let region = |address| regions::containing(regions, address).map(|index| index as u32);
    let jumps = found.branches.par_iter().filter(|branch| !branch.is_call);
    jumps
        .filter_map(|jump| {
            Some(Crossing { from: region(jump.site)?, to: region(jump.target)?, target: jump.target })
        })
        .collect()
}

/// Regions as a graph, from a list of edges sorted by source.
struct Links {
    count: usize,
    edges: Vec<(u32, u32)>,
}

/// The graph of `count` regions that has these edges.
pub(super) fn graph(count: usize, mut edges: Vec<(u32, u32)>) -> Cfg {
    edges.par_sort_unstable();
    edges.dedup();
    Cfg::new(&Links { count, edges })
}

impl Graph for Links {
    fn block_count(&self) -> usize {
        self.count
    }

    fn entries(&self) -> impl Iterator<Item = u32> {
        std::iter::empty()
    }

    fn successors(&self, region: u32) -> impl Iterator<Item = u32> {
        let rest = &self.edges[self.edges.partition_point(|&(from, _)| from < region)..];
        rest.iter().take_while(move |&&(from, _)| from == region).map(|&(_, to)| to)
    }
}

/// Whether the stack at the start of `region` is as a call leaves it. True if nothing says otherwise.
fn starts_frameless(binary: &Binary, region: &Region) -> bool {
    let rule = region.fde.and_then(|fde| binary.unwind.first_rule(&binary.unwind.fdes[fde as usize]));
    rule.is_none_or(|rule| rule.is_frameless())
}

/// Returns the functions by rising address, and the function that owns each region.
///
/// A jump joins two regions unless it looks like a tail call: one to a frameless start that something else
/// refers to as well. Pinned regions join nothing.
pub(super) fn join(
    binary: &Binary,
    regions: &[Region],
    crossings: &[Crossing],
    table_targets: &[Reference],
    targets @ Targets { entered, taken, .. }: &Targets,
) -> (Vec<FunctionExtent>, Vec<FunctionId>) {
    let through_tables = table_targets.par_iter().filter_map(|&Reference { region: from, target }| {
        let own = &regions[from as usize];
        let to = regions::containing(regions, target).filter(|_| !own.range.contains(&target))?;
        // Words that only look like offsets lead anywhere, but seldom to a part that lacks a frame of its own.
        (!starts_frameless(binary, &regions[to])).then_some(Crossing { from, to: to as u32, target })
    });
    let jumpers = graph(regions.len(), crossings.iter().map(|jump| (jump.to, jump.from)).collect());
    let links =
        crossings.par_iter().copied().chain(through_tables).filter(|&Crossing { from, to, target }| {
            let is_shared =
                jumpers.successors(to).len() > 1 || taken.contains(target) || targets.may_be_detoured(target);
            let (from, to) = (&regions[from as usize], &regions[to as usize]);
            let is_tail_call = entered.contains(target)
                || (target == to.range.start && is_shared && starts_frameless(binary, to));
            from.pin.is_none() && to.pin.is_none() && from.fde.is_some() == to.fde.is_some() && !is_tail_call
        });
    let links = links.flat_map_iter(|link| [(link.from, link.to), (link.to, link.from)]).collect();
    let groups = Components::new(&graph(regions.len(), links));

    let mut members: Vec<u32> = (0..regions.len() as u32).collect();
    members.sort_by_key(|&region| groups.of(region));
    let mut functions: Vec<FunctionExtent> = members
        .chunk_by(|&a, &b| groups.of(a) == groups.of(b))
        .map(|group| {
            let mut parts = SmallVec::from_slice(group);
            if parts.len() > 1 {
                // GCC puts a cold part before its parent, so among equals the last is the better guess.
                let rank = |&at: &usize| {
                    let region = &regions[group[at] as usize];
                    let start = region.range.start;
                    (
                        starts_frameless(binary, region),
                        entered.contains(start),
                        jumpers.successors(group[at]).is_empty(),
                    )
                };
                parts[..=(0..group.len()).max_by_key(rank).unwrap_or(0)].rotate_right(1);
            }
            let ranges = parts.iter().map(|&part: &u32| &regions[part as usize].range);
            let size = ranges.map(|range| range.end - range.start).sum();
            FunctionExtent {
                address: regions[parts[0] as usize].range.start,
                regions: parts,
                size,
                pin: None,
            }
        })
        .collect();
    functions.sort_unstable_by_key(|extent| extent.address);
    let mut owners = vec![FunctionId::default(); regions.len()];
    for (extent, index) in functions.iter().zip((0..).map(FunctionId)) {
        extent.regions.iter().for_each(|&region| owners[region as usize] = index);
    }
    (functions, owners)
}

/// For each region, whether neither it nor any region that it jumps to has a way back to the caller.
pub(super) fn never_returning(found: &Findings, crossings: &[Crossing]) -> Vec<bool> {
    let jumpers = graph(found.facts.len(), crossings.iter().map(|jump| (jump.to, jump.from)).collect());
    let mut never: Vec<bool> = found.facts.iter().map(|facts| !facts.leaves).collect();
    let mut pending: Vec<u32> = (0..never.len() as u32).filter(|&region| !never[region as usize]).collect();
    while let Some(region) = pending.pop() {
        let newly =
            jumpers.successors(region).iter().filter(|&&jumper| std::mem::take(&mut never[jumper as usize]));
        pending.extend(newly);
    }
    never
}
