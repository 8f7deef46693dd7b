//! Decides which code without unwind entries is a compiler's ordinary work.
//!
//! A file built without them may also hold a runtime's own code, such as V8's built-ins, which the runtime enters by
//! offset, copies, and looks up by return address. No symbol need tell of it, but two things in the code do:
//!
//! - It keeps its state in registers that C functions only save and restore.
//! - Nothing ordinary leads to it: no export, no pointer, and no call from code that those lead to.

use std::ops::Range;

use afterlink_arch::{Control, abi_of, instructions_at};
use afterlink_flow::Cfg;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::regions::{self, Region};
use super::scan::{Findings, Reference};
use super::{PinReason, Targets, functions};
use afterlink_elf::Binary;

/// How many instructions of a function are searched for a use of such a register.
const WINDOW: usize = 64;
/// This many functions with a private convention, each within `MAX_GAP` bytes of the next, are a runtime's code.
const MIN_RUNTIME_FUNCTIONS: usize = 16;
const MAX_GAP: u64 = 64 << 10;

/// Pins the regions without unwind entries that are not known to be ordinary.
pub(super) fn pin_unexplained(
    binary: &Binary,
    regions: &mut [Region],
    found: &Findings,
    table_targets: &[Reference],
    targets: &Targets,
) {
    let index_of = |address| regions::containing(regions, address).map(|index| index as u32);
    let branches = found.branches.par_iter().filter_map(|it| index_of(it.site).zip(index_of(it.target)));
    let cases = table_targets.par_iter().filter_map(|it| Some((it.region, index_of(it.target)?)));
    let falls = (1..regions.len() as u32).into_par_iter().map(|next| (next - 1, next));
    let falls = falls.filter(|&(from, _)| found.facts[from as usize].falls_through);
    let graph = functions::graph(regions.len(), branches.chain(cases).chain(falls).collect());

    let is_private: Vec<bool> = regions
        .par_iter()
        .map(|region| {
            let start = region.range.start;
            let is_entry = targets.called.contains(start) || targets.taken.contains(start);
            region.fde.is_none() && is_entry && needs_reserved_register(binary, start)
        })
        .collect();
    // A caller of such a function holds the same registers, even if it does not use them.
    let is_foreign = |index: usize| {
        regions[index].fde.is_none()
            && (is_private[index] || graph.successors(index as u32).iter().any(|&to| is_private[to as usize]))
    };
    let foreign: Vec<usize> = (0..regions.len()).filter(|&index| is_foreign(index)).collect();
    let clusters = foreign.chunk_by(|&a, &b| regions[b].range.start - regions[a].range.end <= MAX_GAP);
    let runtimes: Vec<Range<usize>> = clusters
        .filter(|cluster| cluster.iter().filter(|&&index| is_private[index]).count() >= MIN_RUNTIME_FUNCTIONS)
        .map(|cluster| widen(&graph, regions, targets, cluster[0]..cluster[cluster.len() - 1] + 1))
        .collect();

    let mut verdicts: Vec<Option<PinReason>> = vec![None; regions.len()];
    for index in foreign {
        verdicts[index] = Some(PinReason::PrivateConvention);
    }
    for runtime in runtimes {
        verdicts[runtime].fill(Some(PinReason::ManagedRuntime));
    }

    let is_root = |region: &Region| {
        region.fde.is_some()
            || [&targets.taken, &targets.exported]
                .iter()
                .any(|set| set.first_in(region.range.clone()).is_some())
            || binary.fixed_address && targets.numbers.first_in(region.range.clone()).is_some()
    };
    let mut is_reached: Vec<bool> = regions.par_iter().map(is_root).collect();
    let mut pending: Vec<u32> = (0..regions.len() as u32).filter(|&it| is_reached[it as usize]).collect();
    while let Some(from) = pending.pop() {
        if verdicts[from as usize] != Some(PinReason::ManagedRuntime) && !is_private[from as usize] {
            for &to in graph.successors(from) {
                if !std::mem::replace(&mut is_reached[to as usize], true) {
                    pending.push(to);
                }
            }
        }
    }
    for ((region, verdict), is_reached) in regions.iter_mut().zip(verdicts).zip(is_reached) {
        // Amid a runtime's code, even a function with an unwind entry is the runtime's.
        if let Some(reason) = verdict.or((!is_reached).then_some(PinReason::Unreferenced)) {
            region.pin(reason);
        }
    }
}

/// Adds to a runtime's code the neighbours that are part of it: those that nothing else calls or points to, and the
/// first, whose address is the base of all the others.
fn widen(graph: &Cfg, regions: &[Region], targets: &Targets, mut code: Range<usize>) -> Range<usize> {
    let is_private = |index: usize, code: &Range<usize>| {
        let mut callers = graph.in_edges(index as u32).iter().map(|&edge| graph.source(edge) as usize);
        regions[index].fde.is_none() && callers.all(|caller| caller == index || code.contains(&caller))
    };
    let is_pointed_to = |index: usize| {
        [&targets.taken, &targets.numbers].iter().any(|set| set.contains(regions[index].range.start))
    };
    while code.end < regions.len() && is_private(code.end, &code) && !is_pointed_to(code.end) {
        code.end += 1;
    }
    while code.start > 0 && !is_pointed_to(code.start) && is_private(code.start - 1, &code) {
        code.start -= 1;
    }
    code
}

/// Pins the functions that have an unwind entry, and call code that needs a reserved register and has none. They set
/// such registers up for a runtime, which knows their frames by return address as it does those of its own code.
pub(super) fn pin_gateways(binary: &Binary, regions: &mut [Region], found: &Findings, targets: &Targets) {
    let bare = regions.par_iter().filter(|region| region.fde.is_none());
    let callees = bare.flat_map_iter(|region| targets.called.within(region.range.clone()));
    let private: FxHashSet<u64> = callees.filter(|&callee| needs_reserved_register(binary, callee)).collect();
    if private.is_empty() {
        return;
    }
    for call in found.branches.iter().filter(|branch| branch.is_call && private.contains(&branch.target)) {
        if let Some(caller) = regions::containing(regions, call.site).filter(|&it| regions[it].fde.is_some())
        {
            regions[caller].pin(PinReason::EntersRuntime);
        }
    }
}

/// Whether the function at `entry` reaches memory through a callee-saved register that it has not set.
fn needs_reserved_register(binary: &Binary, entry: u64) -> bool {
    let abi = abi_of(binary);
    let mut incoming = abi.callee_saved & !abi.stack_pointer.mask();
    let mut body = instructions_at(binary, entry);
    for _ in 0..WINDOW {
        let Some(instruction) = body.next() else { break };
        if instruction.accessed_memory().is_some_and(|memory| memory.registers() & incoming != 0) {
            return true;
        }
        match instruction.control() {
            Control::Jump(target) => body = instructions_at(binary, target),
            // What follows a call may be another path's code, since the callee may never return.
            control if !control.continues() || control.is_call() || control == Control::Invalid => break,
            _ => incoming &= !instruction.effect().writes,
        }
    }
    false
}
