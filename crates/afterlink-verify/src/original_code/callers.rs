//! Functions that must not have a copy because of what they call.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::fixed::{needs_reserved_register, reads_through};
use super::references::References;
use crate::isa::Isa;
use crate::processor::{Instruction, Processor};

/// The range of each such FDE, and the reason.
pub fn find<I: Isa>(references: &References) -> Vec<(Range<u64>, &'static str)> {
    let input = references.input;
    let called: Vec<u64> = references.called.within(input.contents()).collect();
    let judged = called.par_iter().map_init(
        || I::Processor::new(input),
        |code, &callee| Some((callee, demand_of::<I>(references, code, callee)?)),
    );
    let (demands, is_loader): (FxHashMap<_, _>, _) = (judged.flatten().collect(), input.is_glibc_loader());
    if demands.is_empty() && !is_loader {
        return Vec::new();
    }
    let reason = |code: &mut I::Processor<'_>, range: &Range<u64>| {
        let mut address = range.start;
        while address < range.end {
            let instruction = Some(code.decode(address)).filter(|it| it.is_valid())?;
            match instruction.control().direct_target() {
                _ if !instruction.control().is_call() => {}
                Some(callee) if demands.contains_key(&callee) => return Some(demands[&callee]),
                None if is_loader => {
                    return Some("calls other files from glibc's loader, which knows no copy");
                }
                _ => {}
            }
            address = instruction.end();
        }
        None
    };
    let callers = input.unwind.fdes.par_iter().map_init(
        || I::Processor::new(input),
        |code, fde| Some((fde.range.clone(), reason(code, &fde.range)?)),
    );
    callers.flatten().collect()
}

/// Why the callers of `callee` must stay, if they must.
fn demand_of<I: Isa>(
    references: &References,
    code: &mut I::Processor<'_>,
    callee: u64,
) -> Option<&'static str> {
    if needs_reserved_register::<I>(references, code, callee) {
        return Some("calls code that keeps a runtime's state in registers");
    }
    let first = code.decode(callee);
    let holder = I::loads_return_address(&first)?;
    reads_through::<I>(code, first.end(), smallvec![holder], 0)
        .then_some("calls a function that reads through its return address")
}
