//! Chooses the copies to keep. A function stays where it is unless its copy is predicted to pay for the jump at its old
//! entry, and for the places that its blocks lose. Calls to a dropped copy go to the original.

use afterlink_analysis::{FunctionId, Program};
use afterlink_arch::Control;
use afterlink_elf::InputAddress;
use rustc_hash::FxHashMap;

use super::Plan;
use super::cost::Gain;
use crate::counts::Weighted;
use crate::emit::Emitted;
use crate::remarks::Remarks;

/// The share of the executed instructions whose code is the working set.
const WORKING_SHARE: f64 = 0.99;
/// A working set of the first size fits in the instruction cache. One of the second misses as the model assumes.
const CACHED: f64 = 32.0 * 1024.0;
const THRASHING: f64 = 256.0 * 1024.0;
/// Losses that add up to less than this share of the run, or this many instructions, show nothing either way.
const NEGLIGIBLE_SHARE: f64 = 1e-4;
const NEGLIGIBLE_INSTRUCTIONS: f64 = 200.0;

/// What one function adds to the choice.
pub(crate) struct Prospect {
    gain: Gain,
    /// The target and the count of each call or jump that needs no patch to reach a copy.
    direct: Vec<(u64, u64)>,
}

impl Prospect {
    pub fn new(gain: Gain, Weighted { function, flow, .. }: &Weighted, remarks: &Remarks) -> Self {
        let mut direct = remarks.promoted.clone();
        for (block, &count) in function.blocks.iter().zip(&flow.blocks).filter(|it| *it.1 > 0) {
            if !block.is_code() {
                direct.push((block.address, count));
            }
            for instruction in function.body(block) {
                let callee = match instruction.control() {
                    Control::Call(callee) => Some(callee),
                    Control::IndirectCall | Control::IndirectJump => {
                        function.program.constant_callee(instruction)
                    }
                    _ => None,
                };
                direct.extend(callee.map(|callee| (callee, count)));
            }
        }
        Self { gain, direct }
    }
}

/// The predicted gain of each of `copies`, in instructions.
pub(crate) fn gains(
    plan: &Plan,
    copies: &[Emitted],
    prospects: &[Prospect],
    remarks: &[Remarks],
) -> Vec<f64> {
    let direct = sum_by_callee(prospects.iter().flat_map(|it| &it.direct));
    let inlined = sum_by_callee(remarks.iter().flat_map(|it| &it.inlined));
    let pressure = pressure(plan, copies);
    let net = |(copy, Prospect { gain, .. }): (&Emitted, &Prospect)| {
        let is_patched = copy.patches.iter().any(|&(_, block)| block == copy.entries[0].from_original);
        let patched = if is_patched && copy.originals().any(|entry| may_arrive_at_patch(plan, entry)) {
            gain.entries - copy.originals().filter_map(|entry| direct.get(&entry.0)).sum::<f64>()
        } else {
            0.0
        };
        gain.net(plan, patched.max(0.0), inlined.get(&copy.address.0).copied().unwrap_or(0.0), pressure)
    };
    copies.iter().zip(prospects).map(net).collect()
}

fn sum_by_callee<'c>(calls: impl Iterator<Item = &'c (u64, u64)>) -> FxHashMap<u64, f64> {
    let mut sums = FxHashMap::default();
    for &(callee, count) in calls {
        *sums.entry(callee).or_default() += count as f64;
    }
    sums
}

/// Marks the copies that pay. A function that hardly ran is given the benefit of the doubt.
pub(crate) fn paying(plan: &Plan, gains: &[f64]) -> Vec<bool> {
    let mut allowance = NEGLIGIBLE_INSTRUCTIONS.max(plan.counts.instructions() * NEGLIGIBLE_SHARE);
    let mut by_loss: Vec<usize> = (0..gains.len()).filter(|&copy| gains[copy] < 0.0).collect();
    by_loss.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]));
    let mut pays = vec![true; gains.len()];
    for copy in by_loss {
        allowance += gains[copy];
        pays[copy] = allowance >= 0.0;
    }
    pays
}

/// The functions that `copy` stands for.
pub(crate) fn originals(program: &Program, copy: &Emitted) -> impl Iterator<Item = FunctionId> {
    copy.originals().filter_map(|address| program.function_at(address.0))
}

/// How many instructions the originals of `copy` executed.
pub(super) fn executed(plan: &Plan, copy: &Emitted) -> u64 {
    originals(plan.program, copy).map(|id| plan.counts.executed(id)).fold(0, u64::saturating_add)
}

/// Whether a pointer or another file may lead to the old `entry`.
fn may_arrive_at_patch(plan: &Plan, entry: InputAddress) -> bool {
    plan.program.binary.symbols_at(entry.0).iter().any(|symbol| symbol.is_exported)
        || plan.program.may_be_pointed_to(entry.0) && !plan.redirected.contains(&entry.0)
}

/// How far the program outgrows the instruction cache, from 0 to 1.
fn pressure(plan: &Plan, copies: &[Emitted]) -> f64 {
    let sized = |copy: &Emitted| (executed(plan, copy) as f64, copy.fragments[0].bytes.len().max(1) as f64);
    let mut densest: Vec<(f64, f64)> = copies.iter().map(sized).collect();
    densest.sort_by(|a, b| (b.0 / b.1).total_cmp(&(a.0 / a.1)));
    let (mut rest, mut working_set) = (plan.counts.instructions() * WORKING_SHARE, 0.0);
    for (executed, size) in densest {
        if rest > 0.0 {
            working_set += size;
        }
        rest -= executed;
    }
    (working_set / CACHED).log(THRASHING / CACHED).clamp(0.0, 1.0)
}
