//! Where the optimizer's counts come from.

use afterlink_analysis::function::Terminator;
use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::{Cfg, Flow};
use afterlink_profile::{FunctionProfile, IndirectCount, Profile, attach};
use fastrand::Rng;
use smallvec::SmallVec;

/// A function that ran, with conserved counts.
pub(crate) struct Weighted<'a> {
    pub function: Function<'a>,
    pub cfg: Cfg,
    pub flow: Flow,
    /// The targets of its indirect branches, by rising site.
    pub indirect: Vec<IndirectCount>,
}

impl Weighted<'_> {
    /// How many instructions the original executes.
    pub fn executed(&self) -> u64 {
        let blocks = self.function.blocks.iter().zip(&self.flow.blocks);
        blocks
            .map(|(block, count)| count.saturating_mul(block.instructions.len() as u64))
            .fold(0, u64::saturating_add)
    }

    /// How often the original takes its direct jumps.
    pub fn taken_branches(&self) -> u64 {
        let jumping = self.cfg.blocks().filter(|&it| {
            matches!(self.function.block(it).terminator, Terminator::Jump(_) | Terminator::Branch { .. })
        });
        jumping
            .map(|block| self.flow.edges[self.cfg.out_edges(block).start as usize])
            .fold(0, u64::saturating_add)
    }
}

/// Counts for the functions of one program.
pub(crate) trait CountSource: Sync {
    /// How many instructions ran in all.
    fn instructions(&self) -> f64;
    /// Whether a block with no count may well have run.
    fn is_estimate(&self) -> bool;
    /// Whether a function ran.
    fn has_run(&self, id: FunctionId) -> bool;
    /// How many instructions a function is known to have executed.
    fn executed(&self, id: FunctionId) -> u64;
    /// About how often a function was called.
    fn calls(&self, id: FunctionId) -> u64;
    /// The counts of a function, or `None` if no block of it ran.
    fn weigh<'a>(&self, id: FunctionId, function: Function<'a>) -> Option<Weighted<'a>>;
    /// If layout is to be random rather than good, a generator that depends only on `key`.
    fn scrambler(&self, _key: u64) -> Option<Rng> {
        None
    }
}

/// The counts of a profile.
pub(crate) struct Measured<'p> {
    records: Vec<SmallVec<[&'p FunctionProfile; 1]>>,
    executed: Vec<u64>,
    instructions: f64,
    is_estimate: bool,
}

impl<'p> Measured<'p> {
    pub fn new(program: &Program, profile: &'p Profile) -> Self {
        let count = program.functions.len();
        let mut measured = Self {
            records: vec![SmallVec::new(); count],
            executed: vec![0; count],
            instructions: 0.0,
            is_estimate: profile.is_estimate,
        };
        for record in &profile.functions {
            let executed = record.executed_instructions();
            measured.instructions += executed as f64;
            if let Some(id) = program.function_at(record.address) {
                measured.records[id].push(record);
                measured.executed[id] = measured.executed[id].saturating_add(executed);
            }
        }
        measured
    }
}

impl CountSource for Measured<'_> {
    fn instructions(&self) -> f64 {
        self.instructions
    }

    fn is_estimate(&self) -> bool {
        self.is_estimate
    }

    fn has_run(&self, id: FunctionId) -> bool {
        !self.records[id].is_empty()
    }

    fn executed(&self, id: FunctionId) -> u64 {
        self.executed[id]
    }

    fn calls(&self, id: FunctionId) -> u64 {
        let entries =
            self.records[id].iter().flat_map(|record| &record.edges).filter(|edge| edge.from.is_none());
        entries.map(|edge| edge.count).fold(0, u64::saturating_add)
    }

    fn weigh<'a>(&self, id: FunctionId, function: Function<'a>) -> Option<Weighted<'a>> {
        let (cfg, records) = (function.cfg(), &self.records[id]);
        let flow = attach::conserved(&cfg, &attach::measured(&function, &cfg, records)).ok()?;
        let mut indirect: Vec<IndirectCount> =
            records.iter().flat_map(|record| &record.indirect).cloned().collect();
        indirect.sort_by_key(|record| record.site);
        flow.blocks.iter().any(|&count| count > 0).then_some(Weighted { function, cfg, flow, indirect })
    }
}

/// `count * numerator / denominator`, without overflow.
pub(crate) fn scale(count: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(count) * u128::from(numerator) / u128::from(denominator.max(1)))
        .try_into()
        .unwrap_or(u64::MAX)
}
