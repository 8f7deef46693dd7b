//! glibc's dynamic loader takes its own end from a symbol, not from its program headers.
//!
//! So a copy of its code belongs to no file: `dladdr` finds none, and in some versions nor does the unwinder. The
//! functions that can be on the stack while another file's code runs, such as a constructor, must therefore stay.

use super::regions::{self, Region};
use super::scan::Findings;
use super::{PinReason, functions};

/// Pins each region from which direct branches lead to an indirect one.
pub(super) fn pin_callers_of_other_files(regions: &mut [Region], found: &Findings) {
    let index_of = |address| regions::containing(regions, address).map(|index| index as u32);
    let to_callers = found.branches.iter().filter_map(|it| index_of(it.target).zip(index_of(it.site)));
    let callers = functions::graph(regions.len(), to_callers.collect());
    let mut stays: Vec<bool> = found.facts.iter().map(|facts| facts.has_indirect_branch).collect();
    let mut pending: Vec<u32> = (0..regions.len() as u32).filter(|&index| stays[index as usize]).collect();
    while let Some(callee) = pending.pop() {
        regions[callee as usize].pin(PinReason::LoaderFrame);
        for &caller in callers.successors(callee) {
            if !std::mem::replace(&mut stays[caller as usize], true) {
                pending.push(caller);
            }
        }
    }
}
