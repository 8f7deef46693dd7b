//! From a profile of a binary to `.fdata`.

use afterlink_analysis::function::Terminator;
use afterlink_analysis::{Function, Program};
use afterlink_arch::Control;
use afterlink_flow::{Cfg, Flow};
use rayon::prelude::*;

use super::{Counts, Fdata, Location, Record};
use crate::formats::symbols::{self, Alias};
use crate::samples::edge_matching::{Transfer, last_effective};
use crate::stale::sketch::outline::is_second_jump;
use crate::{Error, FunctionProfile, Profile, attach};

const UNKNOWN: &[u8] = b"[unknown]";
/// BOLT divides the samples of an event of this name by the length of their block.
const SAMPLE_EVENT: &[u8] = b"instructions";

impl Fdata {
    /// The branches of `profile`, which is of `program`.
    pub fn of_branches(profile: &Profile, program: &Program) -> Result<Self, Error> {
        let mut transfers = describe(profile, program, branches);
        // BOLT takes a function's count from its callers, and some of those are in other files.
        let mut unexplained: Vec<_> =
            profile.functions.iter().map(|it| (it.address, main_entries(it))).collect();
        let owner = |address: Option<u64>| program.function_at(address?);
        for transfer in &transfers {
            if let Ok(index) = unexplained.binary_search_by_key(&transfer.to, |&(address, _)| Some(address))
                && owner(transfer.from) != owner(transfer.to)
            {
                unexplained[index].1 = unexplained[index].1.saturating_sub(transfer.count);
            }
        }
        transfers.extend(unexplained.into_iter().map(|(to, count)| Transfer {
            from: None,
            to: Some(to),
            count,
        }));
        Self { holds_samples: Some(false), ..Self::default() }.filled(program, &transfers)
    }

    /// The blocks of `profile`, which is of `program`, as one sample for each instruction that ran.
    pub fn of_samples(profile: &Profile, program: &Program) -> Result<Self, Error> {
        let samples = describe(profile, program, |function, _, flow, _| {
            let blocks = function.blocks.iter().zip(&flow.blocks);
            let sample = |at, count| Transfer { from: Some(at), to: Some(at), count };
            blocks
                .map(|(it, runs)| sample(it.address, runs.saturating_mul(it.instructions.len() as u64)))
                .collect()
        });
        let event_names = [SAMPLE_EVENT.to_vec()].into();
        Self { holds_samples: Some(true), event_names, ..Self::default() }.filled(program, &samples)
    }

    fn filled(mut self, program: &Program, transfers: &[Transfer]) -> Result<Self, Error> {
        let mut functions: Vec<Alias> = symbols::aliases(program.binary);
        functions.retain(|alias| alias.is_function);
        functions.dedup_by_key(|alias| alias.address);
        let mut ids = vec![None; functions.len()];
        let unknown = Location { name: self.intern(UNKNOWN), offset: 0, is_symbol: false };
        for transfer in transfers.iter().filter(|transfer| transfer.count > 0) {
            let mut locate = |address: Option<u64>| {
                let index =
                    functions.partition_point(|alias| Some(alias.address) <= address).checked_sub(1)?;
                let Alias { name, address: start, .. } = &functions[index];
                (*start >= program.region_at(address?)?.range.start).then_some(())?;
                let name = *ids[index].get_or_insert_with(|| self.intern(name));
                Some(Location { name, offset: address? - start, is_symbol: true })
            };
            let [from, to] = [transfer.from, transfer.to].map(|end| locate(end).unwrap_or(unknown));
            if from.is_symbol || to.is_symbol {
                let counts = Counts { mispredictions: 0, count: transfer.count };
                self.add(Record { is_memory: false, from, to }, counts, 1);
            }
        }
        if self.records().next().is_none() { Err(Error::NoSymbols) } else { Ok(self) }
    }
}

fn main_entries(function: &FunctionProfile) -> u64 {
    function.edges.iter().find(|edge| (edge.from, edge.to) == (None, Some(0))).map_or(0, |edge| edge.count)
}

fn describe(
    profile: &Profile,
    program: &Program,
    transfers: impl Fn(&Function, &Cfg, &Flow, &FunctionProfile) -> Vec<Transfer> + Sync,
) -> Vec<Transfer> {
    let described = profile.functions.par_iter().filter_map(|counts| {
        let (function, cfg, flow) = attach::recovered(counts, program)?;
        Some(transfers(&function, &cfg, &flow, counts))
    });
    described.flatten_iter().collect()
}

fn branches(function: &Function, cfg: &Cfg, flow: &Flow, counts: &FunctionProfile) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    let mut push = |from, to, count| transfers.push(Transfer { from: Some(from), to, count });
    let out_of = |block| cfg.out_edges(block).map(|edge| (cfg.target(edge), flow.edges[edge as usize]));
    for (id, block) in cfg.blocks().zip(&function.blocks).filter(|&(id, _)| flow.blocks[id as usize] > 0) {
        let count = flow.blocks[id as usize];
        for instruction in function.body(block) {
            if let Control::Call(callee) = instruction.control() {
                push(instruction.address(), Some(callee), count);
            }
        }
        let Some(last) = last_effective(function, block) else { continue };
        match &block.terminator {
            // How the jumps of one table share its targets is not recorded.
            Terminator::Dispatch(dispatch) => {
                let total = u128::from(flow.blocks[dispatch.junction as usize].max(1));
                for (target, arrivals) in out_of(dispatch.junction) {
                    let share = (u128::from(arrivals) * u128::from(count) + total / 2) / total;
                    push(last, Some(function.block(target).address), share as u64);
                }
            }
            // A block that nothing else leads to is no block to BOLT, which would reject the whole function.
            &Terminator::Fall(next) if cfg.in_edges(next).len() == 1 && !cfg.entries().contains(&next) => {}
            _ => out_of(id)
                .filter(|&(next, _)| !is_second_jump(function, next))
                .for_each(|(next, count)| push(last, Some(function.block(next).address), count)),
        }
    }
    let dispatches = |site| {
        let block = function.block_containing(site).map(|block| function.block(block));
        block.is_some_and(|it| {
            matches!(it.terminator, Terminator::Dispatch(_)) && last_effective(function, it) == Some(site)
        })
    };
    counts
        .indirect
        .iter()
        .filter(|it| !dispatches(it.site))
        .for_each(|it| push(it.site, it.target, it.count));
    transfers
}
