//! The code that a profile cannot speak for.

use afterlink_analysis::{PinReason, Program};
use afterlink_arch::{Control, instructions_at};

use crate::{FunctionProfile, Profile, Referent};

/// Functions that have no counts whether they ran or not. Any share of the time may be theirs.
///
/// Neither counters nor samples give counts for a pinned function. One that was left out of the instrumented
/// copy for another reason is known only if counted code calls it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uncounted {
    /// How many there are, apart from the linker's stubs.
    pub functions: usize,
    /// Their size.
    pub bytes: u64,
    /// How many of them counted code has called. The others may have run too.
    pub called: usize,
}

impl Uncounted {
    /// What `profile` leaves out of `program`.
    pub fn of(profile: &Profile, program: &Program) -> Self {
        let mut has_counts = vec![false; program.functions.len()];
        for index in profile.functions.iter().filter_map(|function| program.function_at(function.address)) {
            has_counts[index] = true;
        }
        let mut is_called = vec![false; program.functions.len()];
        for (site, target) in profile.functions.iter().flat_map(transfers) {
            let Some(callee) = program.function_at(target).filter(|&callee| !has_counts[callee]) else {
                continue;
            };
            // That a block ran does not say that its conditional tail call was taken.
            let instruction = instructions_at(program.binary, site).next();
            is_called[callee] |= !instruction.is_some_and(|it| matches!(it.control(), Control::Branch(_)));
        }

        let mut uncounted = Self::default();
        for (index, extent) in program.function_ids().zip(&program.functions) {
            // Samples miss many a callee that they could have seen.
            let is_hidden = extent.pin.is_some() || is_called[index] && !profile.is_estimate;
            if is_hidden && !has_counts[index] && extent.pin != Some(PinReason::LinkerStubs) {
                uncounted.functions += 1;
                uncounted.bytes += extent.size;
                uncounted.called += usize::from(is_called[index]);
            }
        }
        uncounted
    }
}

/// The site and target of each call or outward jump in the blocks of `function` that ran.
fn transfers(function: &FunctionProfile) -> Vec<(u64, u64)> {
    let mut transfers = Vec::new();
    for (block, _) in function.blocks.iter().zip(function.block_counts()).filter(|&(_, count)| count > 0) {
        for reference in function.references_in(block) {
            if let Referent::Code(target) = reference.to {
                transfers.push((reference.site, target));
            }
        }
    }
    transfers.extend(function.indirect.iter().filter_map(|it| Some((it.site, it.target?))));
    transfers
}
