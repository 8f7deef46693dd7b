//! From a profile of a binary to YAML.

use std::collections::BTreeMap;
use std::sync::Arc;

use afterlink_analysis::Program;
use afterlink_flow::Flow;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Block, Call, Counts, Function, Header, Yaml};
use crate::formats::symbols;
use crate::stale::sketch::outline::{Outline, Stretch};
use crate::{Error, FunctionProfile, Profile, attach};

/// The bits of a block's hash that hold its offset.
const OFFSET: u64 = 0xffff;

impl Yaml {
    /// The branches of `profile`, which is of `program`, the file called `binary_name`.
    pub fn of_branches(profile: &Profile, program: &Program, binary_name: &str) -> Result<Self, Error> {
        let mut names = FxHashMap::<u64, Arc<str>>::default();
        for alias in symbols::aliases(program.binary).into_iter().filter(|alias| alias.is_function) {
            names
                .entry(alias.address)
                .or_insert_with(|| String::from_utf8_lossy(&symbols::unescape(&alias.name)).into());
        }
        let described = profile.functions.par_iter().filter_map(|counts| {
            let (function, cfg, flow) = attach::recovered(counts, program)?;
            let parts = function.parts.iter().filter_map(|part| {
                let start = part.region.range.start;
                let describer = Describer {
                    outline: Outline::new(&function, &cfg, start)?,
                    flow: &flow,
                    counts,
                    names: &names,
                };
                Some((names.get(&start)?.clone(), describer.function()))
                    .filter(|(_, it)| !it.blocks.is_empty())
            });
            Some(parts.collect::<Vec<_>>())
        });
        let functions: BTreeMap<_, _> = described.flatten_iter().collect();
        if functions.is_empty() && !profile.is_empty() {
            return Err(Error::NoSymbols);
        }
        let header = Header {
            binary_name: binary_name.into(),
            build_id: program
                .binary
                .build_id()
                .unwrap_or_default()
                .iter()
                .map(|it| format!("{it:02x}"))
                .collect(),
            hash_function: "xxh3".into(),
            ..Header::default()
        };
        Ok(Self { header: Some(header), functions })
    }
}

struct Describer<'a> {
    outline: Outline,
    flow: &'a Flow,
    counts: &'a FunctionProfile,
    names: &'a FxHashMap<u64, Arc<str>>,
}

impl Describer<'_> {
    fn function(&self) -> Function {
        let stretches = &self.outline.stretches[..self.outline.len()];
        let runs = |stretch: &Stretch| self.flow.blocks[stretch.first as usize];
        let exits = stretches[0].predecessors.iter().flat_map(|&from| &self.outline.stretches[from].exits);
        let repeats =
            exits.filter(|exit| exit.to == Some(0)).map(|exit| self.flow.edges[exit.edges[0] as usize]);
        let calls = repeats.fold(runs(&stretches[0]), u64::saturating_sub);
        let ran = stretches.iter().enumerate().filter(|(_, stretch)| !stretch.is_gap() && runs(stretch) > 0);
        let blocks = ran.map(|(index, stretch)| {
            let block = Block {
                instructions: stretch.instructions,
                hash: (stretch.address - stretches[0].address) & OFFSET,
                entries: if index == 0 { calls } else { 0 },
                samples: 0,
                calls: self.calls(stretch),
                successors: self.successors(index),
            };
            (index as u64, block)
        });
        Function {
            calls,
            block_count: stretches.len() as u64,
            blocks: blocks.collect(),
            ..Function::default()
        }
    }

    fn calls(&self, stretch: &Stretch) -> Vec<(Call, Counts)> {
        let mut calls = Vec::new();
        let mut add = |site: u64, callee: Option<u64>, count| {
            let callee = callee.and_then(|address| self.names.get(&address)).cloned();
            let call = Call { offset: site - stretch.address, callee, entry: 0 };
            calls.extend((count > 0).then_some((call, Counts { count, mispredictions: 0 })));
        };
        for &(block, site, callee) in &stretch.calls {
            if callee.is_some() {
                // A branch that leaves the symbol is a call only when it is taken.
                let side = stretch.exits.first().filter(|it| it.to.is_none() && !it.falls);
                let taken = side.filter(|_| site == stretch.address + stretch.span).map(|it| it.edges[0]);
                add(
                    site,
                    callee,
                    taken.map_or(self.flow.blocks[block as usize], |it| self.flow.edges[it as usize]),
                );
            }
            let indirect = &self.counts.indirect[self.counts.indirect.partition_point(|it| it.site < site)..];
            indirect.iter().take_while(|it| it.site == site).for_each(|it| add(site, it.target, it.count));
        }
        calls
    }

    fn successors(&self, index: usize) -> Vec<(u64, Counts)> {
        let stretch = &self.outline.stretches[index];
        // How the jumps of one table share its targets is not recorded.
        let source = self.outline.junction_after(index).unwrap_or(stretch);
        let [runs, total] =
            [stretch, source].map(|it| u128::from(self.flow.blocks[it.first as usize].max(1)));
        let counted = source.exits.iter().filter_map(|exit| {
            let count = (u128::from(self.flow.edges[exit.edges[0] as usize]) * runs + total / 2) / total;
            Some((exit.to? as u64, Counts { count: count as u64, mispredictions: 0 }))
        });
        counted.collect()
    }
}
