//! The transform that makes a program faster: copies the code that ran, and lays it out by its profile.

mod block_order;
mod function_order;
mod lower;

use afterlink_binary::function::End;
use afterlink_binary::{Function, Program};
use afterlink_flow::{Cfg, Flow};
use afterlink_profile::{FunctionProfile, IndirectCount, Profile, attach};
use rayon::prelude::*;
use smallvec::SmallVec;

use self::function_order::Caller;
use crate::assemble::{self, Assembled};
use crate::link::{self, Link};
use crate::{Error, Options, Output, Pass, Summary};

/// A function that ran, with conserved counts.
pub(crate) struct Weighted<'a> {
    pub function: Function<'a>,
    pub cfg: Cfg,
    pub flow: Flow,
    /// The targets of its indirect branches, by rising site and falling count.
    pub indirect: Vec<IndirectCount>,
}

/// How many places each pass has changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally([u64; Pass::ALL.len()]);

impl Tally {
    pub fn add(&mut self, pass: Pass, places: u64) {
        self.0[pass as usize] += places;
    }
}

/// Copies and optimizes the functions that `profile` has seen run. No profile can change what the program does.
pub fn optimize(program: &Program, profile: &Profile, options: &Options) -> Result<Output, Error> {
    let mut records = vec![SmallVec::<[&FunctionProfile; 1]>::new(); program.outlines.len()];
    for record in &profile.functions {
        program.outline_at(record.address).into_iter().for_each(|index| records[index].push(record));
    }
    let ran = |index: usize| !records[index].is_empty();
    let mut pins = options.pins(program, ran)?;
    let phase = tracing::info_span!("recover").entered();
    let weighted = crate::recover_each(program, &mut pins, ran, |index, function| {
        Weighted::new(function, &records[index])
    });
    let weighted: Vec<Weighted> = weighted.into_iter().flatten().collect();
    drop(phase);

    let phase = tracing::info_span!("optimize").entered();
    let before = weighted.iter().map(Weighted::taken_branches).fold(0, u64::saturating_add);
    let results: Vec<_> = weighted.par_iter().map(|weighted| optimize_one(weighted, options)).collect();
    let (mut copies, mut callers, mut tally) = (Vec::new(), Vec::new(), Tally::default());
    for (copy, caller, own) in results {
        copies.push(copy);
        callers.push(caller);
        Pass::ALL.iter().for_each(|&pass| tally.add(pass, own.0[pass as usize]));
    }
    let order = link::by_temperature(&copies, &function_order::rank(&copies, &callers, options, &mut tally));
    weighted.into_par_iter().for_each(drop);
    drop(phase);

    let executed = |index: usize| {
        records[index].iter().map(|it| it.executed_instructions()).fold(0, u64::saturating_add)
    };
    let total: f64 = profile.functions.iter().map(|record| record.executed_instructions() as f64).sum();
    let moved: f64 =
        copies.iter().filter_map(|copy| program.outline_at(copy.address)).map(|it| executed(it) as f64).sum();
    let summary = Summary {
        coverage: Some(if total > 0.0 { (moved / total).min(1.0) } else { 0.0 }),
        taken_branches: Some((
            before,
            copies.iter().map(|copy| copy.taken_branches).fold(0, u64::saturating_add),
        )),
        passes: Pass::ALL.iter().map(|&pass| (pass, tally.0[pass as usize])).collect(),
        ..Summary::new(program, &copies, &pins, executed)?
    };
    let bytes = Link { program, pins: &pins, copies: &copies, order: &order, runtime: None }.run()?;
    Ok(Output { bytes, summary })
}

fn optimize_one(weighted: &Weighted, options: &Options) -> (Assembled, Caller, Tally) {
    let mut tally = Tally::default();
    let (draft, pieces) = lower::draft(weighted, options, &mut tally);
    let sequences = block_order::arrange(&draft, pieces, options, &mut tally);
    let caller = Caller::new(weighted, &draft, &sequences[0]);
    (assemble::assemble(draft, &sequences), caller, tally)
}

impl<'a> Weighted<'a> {
    /// Returns `None` if the records leave no block running.
    fn new(function: Function<'a>, records: &[&FunctionProfile]) -> Option<Self> {
        let cfg = function.cfg();
        let flow = attach::conserved(&cfg, &attach::measured(&function, &cfg, records)).ok()?;
        let mut indirect: Vec<IndirectCount> =
            records.iter().flat_map(|record| &record.indirect).cloned().collect();
        indirect.sort_by_key(|it| (it.site, std::cmp::Reverse(it.count), it.target));
        flow.blocks.iter().any(|&count| count > 0).then_some(Self { function, cfg, flow, indirect })
    }

    /// How often the original takes its direct jumps.
    fn taken_branches(&self) -> u64 {
        let jumping = self
            .cfg
            .blocks()
            .filter(|&it| matches!(self.function.block(it).end, End::Jump(_) | End::Branch { .. }));
        jumping
            .map(|block| self.flow.edges[self.cfg.out_edges(block).start as usize])
            .fold(0, u64::saturating_add)
    }
}
