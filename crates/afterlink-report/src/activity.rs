//! The functions that ran, and how often each of their blocks did.

use std::cmp::Reverse;

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::Cfg;
use afterlink_profile::attach::{self, Counts};
use afterlink_profile::{FunctionProfile, Profile};
use rayon::prelude::*;

use crate::quality::{Gauge, Measurements, Pairs};

/// What a profile says about a whole program.
pub(crate) struct Activity<'a> {
    pub program: &'a Program<'a>,
    records: Vec<Vec<&'a FunctionProfile>>,
    pub gauge: Gauge,
    /// Hottest first. A function's position here is its *rank*.
    pub functions: Vec<Active>,
    /// The rank of each function of the program, if it ran.
    ranks: Vec<Option<u32>>,
    /// How many instructions ran in all.
    pub instructions: u64,
}

/// A function that ran.
#[derive(Default)]
pub(crate) struct Active {
    pub index: FunctionId,
    pub address: u64,
    /// How many instructions it executed.
    pub executed: u64,
    pub calls: u64,
    /// Its blocks that ran.
    pub runs: Vec<Run>,
    /// The callee and the count of its calls through pointers that can change.
    pub indirect_calls: Vec<(u64, u64)>,
    pub pairs: Pairs,
}

/// Straight-line code that ran `count` times.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub address: u64,
    pub size: u32,
    pub count: u64,
}

/// A function in full, with its counts.
pub(crate) struct Counted<'a> {
    pub function: Function<'a>,
    pub cfg: Cfg,
    pub counts: Counts,
}

impl<'a> Activity<'a> {
    pub fn new(program: &'a Program<'a>, profile: &'a Profile, measurements: Measurements) -> Self {
        let mut activity = Self {
            program,
            records: attach::by_function(profile, program),
            gauge: Gauge::new(measurements, program),
            functions: Vec::new(),
            ranks: vec![None; program.functions.len()],
            instructions: 0,
        };
        let ran = program.par_function_ids().filter(|&it| !activity.records[it].is_empty());
        let mut functions: Vec<Active> = ran.map(|index| activity.sum_up(index)).collect();
        functions.sort_by_key(|function| Reverse(function.executed));
        for (function, rank) in functions.iter().zip(0..) {
            activity.ranks[function.index] = Some(rank);
            activity.instructions = activity.instructions.saturating_add(function.executed);
        }
        Self { functions, ..activity }
    }

    /// The rank of the function that holds `address`.
    pub fn rank_at(&self, address: u64) -> Option<u32> {
        self.ranks[self.program.function_at(address)?]
    }

    /// The name that the function at `index` had when it was profiled, perhaps before it was stripped.
    pub fn recorded_name(&self, index: FunctionId) -> Option<&str> {
        let address = self.program.functions[index].address;
        self.records[index].iter().find(|record| record.address == address)?.name.as_deref()
    }

    /// Recovers the function at `index`. Only a few are ever in memory.
    pub fn counted(&self, index: FunctionId) -> Option<Counted<'a>> {
        let function = Function::recover(self.program, &self.program.functions[index]).ok()?;
        let cfg = function.cfg();
        let mut counts = Counts::new(&function, &cfg, &self.records[index]).ok()?;
        self.gauge.restate(index, &function, &cfg, &mut counts.measured);
        Some(Counted { function, cfg, counts })
    }

    fn sum_up(&self, index: FunctionId) -> Active {
        let records = &self.records[index];
        let bare = Active {
            index,
            address: self.program.functions[index].address,
            executed: records.iter().map(|it| it.executed_instructions()).fold(0, u64::saturating_add),
            ..Active::default()
        };
        let Some(counted) = self.counted(index) else { return bare };
        let Counted { function, counts, .. } = &counted;
        let blocks = function.blocks.iter().zip(&counts.inferred.blocks);
        let runs = blocks.filter(|&(block, &count)| block.is_code() && count > 0);
        let is_variable = |site| {
            let call = function.instruction_at(site).map(|at| &function.instructions[at]);
            call.is_some_and(|call| self.program.constant_callee(call).is_none())
        };
        let indirect = records.iter().flat_map(|record| &record.indirect).filter(|it| is_variable(it.site));
        Active {
            calls: counts.calls,
            runs: runs
                .map(|(block, &count)| Run { address: block.address, size: block.size, count })
                .collect(),
            indirect_calls: indirect.filter_map(|it| Some((it.target?, it.count))).collect(),
            pairs: self.gauge.pairs(function, counts),
            ..bare
        }
    }
}
