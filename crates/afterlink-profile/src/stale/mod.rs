//! Carries a profile over to another build of its program.
//!
//! [`functions`] pairs functions, [`blocks`] pairs the blocks of each pair, and [`counts`] infers a flow from
//! what those had counted. A function that is new, but called from code that ran, gets static estimates.
//! BOLT's formats know less of a function, and have a [`sketch`] of it paired instead.

mod blocks;
mod counts;
pub(crate) mod digest;
mod functions;
pub(crate) mod sketch;

use afterlink_analysis::{Function, FunctionId, Program};
use afterlink_flow::infer::Observed;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use self::blocks::{Blocks, Pairing};
use self::digest::Digest;
use self::functions::Partner;
use crate::matching::static_flow;
use crate::model::counts::Share;
use crate::model::merge::sum_indirect;
use crate::{Fitted, FunctionProfile, IndirectCount, Profile, Referent};

/// How many calls deep to follow code that ran into functions that the profile does not know.
const NEW_CALLEE_DEPTH: usize = 3;

/// The profile that `program` would have had. What matched is the share of executed instructions whose block
/// was recognised by its content.
pub(crate) fn carry_over(profile: &Profile, program: &Program) -> Fitted {
    let (partners, moves) = pair_functions(profile, program);
    let carried = profile.functions.par_iter().zip(&partners).map(|(old, partner)| {
        let (carried, recognised) = carry_function(old, &recover(program, (*partner)?.function)?, &moves);
        Some((carried, if (*partner)?.is_alike { recognised } else { 0 }))
    });
    let (mut functions, mut matched) = (Vec::new(), Share::default());
    for (result, old) in carried.collect::<Vec<_>>().into_iter().zip(&profile.functions) {
        let (carried, recognised) = result.unwrap_or_default();
        functions.extend(Some(carried).filter(|function| function.entries() > 0));
        matched.add(recognised, true);
        matched.add(old.executed_instructions().saturating_sub(recognised), false);
    }
    add_new_callees(&mut functions, program);
    functions.sort_by_key(|function| function.address);
    Fitted {
        profile: Profile { is_estimate: true, functions, ..Profile::empty(program.binary) },
        matched: matched.ratio(),
    }
}

/// The counts of `profile` on the blocks and edges of `program` that are recognised, before inference makes
/// them add up.
pub fn carried_measurements(profile: &Profile, program: &Program) -> FxHashMap<FunctionId, Observed> {
    let (partners, moves) = pair_functions(profile, program);
    let observed = profile.functions.par_iter().zip(&partners).filter_map(|(old, partner)| {
        let index = (*partner)?.function;
        let function = recover(program, index)?;
        let cfg = function.cfg();
        let new = FunctionProfile::shape_of(&function, &cfg);
        let (before, after, pairing) = moves.pair_blocks(old, &new);
        Some((index, counts::observe(&cfg, &before, &after, &pairing)))
    });
    observed.collect()
}

fn recover<'a>(program: &'a Program<'a>, index: FunctionId) -> Option<Function<'a>> {
    Function::recover(program, &program.functions[index]).ok()
}

/// The partner in `program` of each function of `profile`.
fn pair_functions(profile: &Profile, program: &Program) -> (Vec<Option<Partner>>, Moves) {
    let old: Vec<Digest> = profile.functions.par_iter().map(Digest::of).collect();
    let new = program.par_function_ids().zip(&program.functions).map(|(index, extent)| {
        let shape =
            recover(program, index).map(|function| FunctionProfile::shape_of(&function, &function.cfg()));
        Digest::of(&shape.unwrap_or(FunctionProfile { address: extent.address, ..Default::default() }))
    });
    let partners = functions::pair(&old, &new.collect::<Vec<_>>());
    let pairs =
        || profile.functions.iter().zip(&partners).filter_map(|(old, new)| Some((old, (*new)?.function)));
    let moves = Moves {
        forward: pairs().map(|(old, new)| (old.address, program.functions[new].address)).collect(),
        backward: pairs().map(|(old, new)| (program.functions[new].address, old.address)).collect(),
    };
    (partners, moves)
}

/// The addresses of the paired functions.
struct Moves {
    forward: FxHashMap<u64, u64>,
    backward: FxHashMap<u64, u64>,
}

impl Moves {
    /// The blocks of two builds of a function, and which are the same.
    fn pair_blocks<'p>(
        &self,
        old: &'p FunctionProfile,
        new: &'p FunctionProfile,
    ) -> (Blocks<'p>, Blocks<'p>, Pairing) {
        let before = Blocks::new(old, |callee| self.forward.get(&callee).copied());
        let after = Blocks::new(new, |callee| self.backward.contains_key(&callee).then_some(callee));
        let pairing = Pairing::new(&before, &after);
        (before, after, pairing)
    }
}

/// Also returns how many of the executed instructions lie in blocks that were recognised.
fn carry_function(old: &FunctionProfile, function: &Function, moves: &Moves) -> (FunctionProfile, u64) {
    let cfg = function.cfg();
    let new = FunctionProfile::shape_of(function, &cfg);
    let (before, after, pairing) = moves.pair_blocks(old, &new);
    let flow = counts::infer(function, &cfg, &counts::observe(&cfg, &before, &after, &pairing));
    let recognised = (0..).zip(&old.blocks).filter(|&(block, _)| pairing.is_recognised(block));
    let executed =
        recognised.map(|(block, shape)| before.count(block).saturating_mul(shape.instructions.into()));
    let executed = executed.fold(0, u64::saturating_add);
    let indirect = carry_indirect(old, &new, &pairing, moves);
    (FunctionProfile { indirect, ..new.with_flow(&cfg, &flow) }, executed)
}

/// Paired blocks with equally many indirect branches share their targets, in order.
fn carry_indirect(
    old: &FunctionProfile,
    new: &FunctionProfile,
    pairing: &Pairing,
    moves: &Moves,
) -> Vec<IndirectCount> {
    if old.indirect.is_empty() {
        return Vec::new();
    }
    let (mut sites, mut labels) = (FxHashMap::default(), FxHashMap::default());
    for (block, before) in (0..).zip(&old.blocks) {
        let Some(after) = pairing.new_of(block).map(|block| &new.blocks[block as usize]) else { continue };
        let [old_sites, new_sites] =
            [old.references_in(before), new.references_in(after)].map(|references| {
                references
                    .iter()
                    .filter(|it| it.to == Referent::Computed)
                    .map(|it| it.site)
                    .collect::<Vec<_>>()
            });
        if old_sites.len() == new_sites.len() {
            sites.extend(old_sites.into_iter().zip(new_sites));
        }
        labels.insert(before.address, after.address);
    }
    let carried = old.indirect.iter().filter_map(|it| {
        let target = match it.target {
            Some(target) => Some(*moves.forward.get(&target).or(labels.get(&target))?),
            None => None,
        };
        Some(IndirectCount { site: *sites.get(&it.site)?, target, count: it.count })
    });
    let mut carried = carried.collect();
    sum_indirect(&mut carried);
    carried
}

fn add_new_callees(functions: &mut Vec<FunctionProfile>, program: &Program) {
    let mut is_counted = vec![false; program.functions.len()];
    let mut visited = 0;
    for _ in 0..NEW_CALLEE_DEPTH {
        let callers = &functions[visited..];
        callers.iter().filter_map(|it| program.function_at(it.address)).for_each(|it| is_counted[it] = true);
        let mut calls = vec![0u64; program.functions.len()];
        for caller in callers {
            for (block, count) in caller.blocks.iter().zip(caller.block_counts()).filter(|it| it.1 > 0) {
                for reference in caller.references_in(block) {
                    let Referent::Code(callee) = reference.to else { continue };
                    let callee = program.function_at(callee).filter(|&callee| !is_counted[callee]);
                    callee.into_iter().for_each(|callee| calls[callee] = calls[callee].saturating_add(count));
                }
            }
        }
        visited = functions.len();
        let called =
            program.functions.par_iter().zip(calls).filter(|(it, calls)| *calls > 0 && it.pin.is_none());
        functions.par_extend(called.filter_map(|(extent, calls)| {
            let function = Function::recover(program, extent).ok()?;
            let cfg = function.cfg();
            let flow = static_flow::statically(&function, &cfg, calls);
            Some(FunctionProfile::shape_of(&function, &cfg).with_flow(&cfg, &flow))
        }));
    }
}
