//! The decisions that span functions, which are made before any is rewritten.

use afterlink_analysis::{FunctionId, PinReason, Program};
use afterlink_elf::InputAddress;
use rustc_hash::{FxHashMap, FxHashSet};

use super::fold::Folding;
use super::inline::Template;
use crate::counts::CountSource;
use crate::{Error, Options, Pass};

/// What the passes share.
pub(crate) struct Plan<'a> {
    pub program: &'a Program<'a>,
    pub options: &'a Options,
    pub counts: &'a dyn CountSource,
    /// Whether each function is to get a copy or share one.
    pub moves: Vec<bool>,
    pub folding: Folding,
    /// The code to run in place of a call, by the callee's address.
    pub(super) templates: FxHashMap<u64, Template>,
    /// For each function that may be inlined, by its address: the level of the templates that it must not hold.
    pub(super) levels: FxHashMap<u64, u8>,
    /// The functions whose pointers will lead to their copies.
    pub redirected: FxHashSet<u64>,
    /// The functions whose IR is to be shown.
    pub printed: FxHashSet<u64>,
}

impl<'a> Plan<'a> {
    pub fn new(
        program: &'a Program<'a>,
        counts: &'a dyn CountSource,
        options: &'a Options,
        pins: &[Option<PinReason>],
    ) -> Result<Self, Error> {
        let _phase = tracing::info_span!("plan").entered();
        let moves =
            program.function_ids().zip(pins).map(|(id, pin)| pin.is_none() && counts.has_run(id)).collect();
        let (folding, templates, levels, redirected, printed) = Default::default();
        let mut plan =
            Self { program, options, counts, moves, folding, templates, levels, redirected, printed };
        program.survey_registers();
        if plan.runs(Pass::Fold) {
            plan.folding = Folding::find(program, &plan.moves);
        }
        for selector in &options.print_ir {
            let keepers = selector.resolve(program)?.into_iter().map(|id| plan.folding.keeper(id));
            plan.printed.extend(keepers.map(|id| program.functions[id].address));
        }
        if plan.runs(Pass::RedirectPointers) {
            plan.redirected = plan.redirectable();
        }
        Ok(plan)
    }

    /// Frees the memory of the templates, once all copies are made.
    pub fn drop_templates(&mut self) {
        self.templates = FxHashMap::default();
    }

    pub fn runs(&self, pass: Pass) -> bool {
        self.options.runs(pass)
    }

    /// Whether `count` is at least this many parts per million of all executed instructions. Thresholds are
    /// relative, so that the length of the training run does not matter.
    pub fn is_hot(&self, count: u64, parts_per_million: f64) -> bool {
        count > 0 && count as f64 * 1e6 >= parts_per_million * self.counts.instructions()
    }

    /// Whether the function `id` gets a copy that is made from its own code.
    pub fn has_own_copy(&self, id: FunctionId) -> bool {
        self.moves[id] && self.folding.keeper(id) == id
    }

    /// Whether debug information starts a statement at `address`, or at the same place of a function that shares its copy.
    pub fn starts_statement(&self, address: InputAddress) -> bool {
        let Some(statements) = &self.options.statements else { return false };
        let Some(keeper) = self.program.function_at(address.0) else { return false };
        let entry = |id: FunctionId| InputAddress(self.program.functions[id].address);
        let mut sharers = self.folding.twins(keeper).iter().chain([&keeper]);
        sharers.any(|&id| statements.contains(address.shifted(entry(keeper).distance_to(entry(id))).0))
    }

    /// Twins keep their old addresses, which must stay distinct.
    fn redirectable(&self) -> FxHashSet<u64> {
        let functions = self.program.function_ids().zip(&self.program.functions);
        let own = functions.filter(|&(id, _)| self.moves[id] && !self.folding.is_shared(id));
        self.program.redirectable(own.map(|(_, extent)| extent.address)).into_iter().collect()
    }
}
