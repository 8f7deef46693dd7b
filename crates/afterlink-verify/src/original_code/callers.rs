//! Functions that must not have a copy because of what they call.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::fixed::{needs_reserved_register, reads_through};
use super::references::References;
use crate::isa::{Isa, Reader};

/// The range of each such FDE, and the reason.
pub fn find<I: Isa>(references: &References) -> Vec<(Range<u64>, &'static str)> {
    let input = references.input;
    let called: Vec<u64> = references.called.within(input.contents()).collect();
    let judged = called.par_iter().map_init(
        || Reader::<I>::new(input),
        |code, &callee| Some((callee, demand_of(references, code, callee)?)),
    );
    let (demands, is_loader): (FxHashMap<_, _>, _) = (judged.flatten().collect(), input.is_glibc_loader());
    if demands.is_empty() && !is_loader {
        return Vec::new();
    }
    let reason = |code: &mut Reader<I>, range: &Range<u64>| {
        let mut address = range.start;
        while address < range.end {
            let instruction = Some(code.at(address)).filter(|it| !I::is_invalid(it))?;
            match I::direct_target(&instruction) {
                _ if !I::is_call(&instruction) => {}
                Some(callee) if demands.contains_key(&callee) => return Some(demands[&callee]),
                None if is_loader => {
                    return Some("calls other files from glibc's loader, which knows no copy");
                }
                _ => {}
            }
            address = I::extent(&instruction).end;
        }
        None
    };
    let callers = input.unwind.fdes.par_iter().map_init(
        || Reader::<I>::new(input),
        |code, fde| Some((fde.range.clone(), reason(code, &fde.range)?)),
    );
    callers.flatten().collect()
}

/// Why the callers of `callee` must stay, if they must.
fn demand_of<I: Isa>(references: &References, code: &mut Reader<I>, callee: u64) -> Option<&'static str> {
    if needs_reserved_register(references, code, callee) {
        return Some("calls code that keeps a runtime's state in registers");
    }
    let first = code.at(callee);
    let holder = I::loads_return_address(&first)?;
    reads_through(code, I::extent(&first).end, smallvec![holder], 0)
        .then_some("calls a function that reads through its return address")
}
