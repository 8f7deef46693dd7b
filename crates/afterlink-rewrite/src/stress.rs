//! The stress transform: the optimizer on made-up counts, with a random layout, and with the passes run twice on some
//! functions.
//!
//! No counts and no order should change what a program does, so any difference in behaviour is a fault.

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_arch::Control;
use afterlink_flow::Flow;
use afterlink_profile::IndirectCount;
use fastrand::Rng;

use crate::counts::{CountSource, Weighted};
use crate::optimize;
use crate::{Error, Options, Output};

/// Counts go up to 2 to this power. Against [`INSTRUCTIONS`], each pass finds some of them hot.
const MAX_MAGNITUDE: u32 = 24;
const INSTRUCTIONS: f64 = 1e11;

/// Moves every function that can move. The same `seed` gives the same bytes.
pub fn stress(program: &Program, seed: u64, options: &Options) -> Result<Output, Error> {
    let pins = options.pins(program, |_| true)?;
    let (mut output, _) = optimize::run(program, &MadeUp { seed }, options, pins, false)?;
    output.summary.taken_branches = None;
    Ok(output)
}

struct MadeUp {
    seed: u64,
}

impl MadeUp {
    fn generator(&self, key: u64) -> Rng {
        Rng::with_seed(self.seed ^ key.rotate_left(32))
    }
}

impl CountSource for MadeUp {
    fn instructions(&self) -> f64 {
        INSTRUCTIONS
    }

    fn is_estimate(&self) -> bool {
        false
    }

    fn has_run(&self, _: FunctionId) -> bool {
        true
    }

    fn executed(&self, _: FunctionId) -> u64 {
        0
    }

    fn calls(&self, _: FunctionId) -> u64 {
        1 << MAX_MAGNITUDE
    }

    /// Every block that can run gets a count. The counts are not conserved, which no pass may depend on for
    /// more than speed.
    fn weigh<'a>(&self, _: FunctionId, function: Function<'a>) -> Option<Weighted<'a>> {
        let (cfg, mut random) = (function.cfg(), self.generator(function.address()));
        let mut blocks = vec![0; cfg.block_count()];
        for block in cfg.reverse_postorder() {
            blocks[block as usize] = 1 << random.u32(..=MAX_MAGNITUDE);
        }
        let share = |edge| {
            blocks[cfg.source(edge) as usize]
                >> random.u32(..cfg.successors(cfg.source(edge)).len().min(8) as u32)
        };
        let edges = cfg.edges().map(share).collect();
        let entries = cfg.entries().iter().map(|&entry| blocks[entry as usize]).collect();

        // A function whose address is taken nearby is a guess that is sometimes right.
        let program = function.program;
        let taken =
            function.instructions.iter().filter_map(|it| it.loaded_address(program.binary.fixed_address));
        let taken: Vec<u64> = taken
            .map(|(_, address)| address)
            .filter(|&it| program.function_at(it).is_some())
            .take(16)
            .collect();
        let calls = function.instructions.iter().filter(|it| it.control() == Control::IndirectCall);
        let indirect = calls.map(|call| {
            let any = program.functions[random.usize(..program.functions.len())].address;
            IndirectCount {
                site: call.address(),
                target: Some(*random.choice(&taken).unwrap_or(&any)),
                count: 1 << MAX_MAGNITUDE,
            }
        });
        let mut indirect: Vec<IndirectCount> = indirect.collect();
        indirect.sort_by_key(|record| record.site);
        Some(Weighted { function, cfg, flow: Flow { blocks, edges, entries }, indirect })
    }

    fn scrambler(&self, key: u64) -> Option<Rng> {
        Some(self.generator(!key))
    }
}
