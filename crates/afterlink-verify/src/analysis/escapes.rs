//! Whether anything but the stack pointer can hold an address in a function's frame.

use rustc_hash::FxHashMap;

use super::original::Original;
use crate::processor::{Instruction, Processor};

/// The most FDEs that one function may consist of.
const MAX_PARTS: usize = 8;

/// How a function uses its frame.
#[derive(Clone, Copy)]
pub struct FrameUse {
    pub escapes: bool,
    /// A function that makes calls keeps nothing below the stack pointer.
    pub makes_calls: bool,
}

const UNKNOWN: FrameUse = FrameUse { escapes: true, makes_calls: false };

/// One thread's results, by the start of each FDE.
#[derive(Default)]
pub struct Escapes(FxHashMap<u64, FrameUse>);

impl Escapes {
    /// The use of the frame in which the instruction at `address` runs.
    pub fn at<'a, P: Processor<'a>>(&mut self, original: &mut Original<'a, P>, address: u64) -> FrameUse {
        let Some(fde) = original.input.unwind.fde_at(address) else { return UNKNOWN };
        *self.0.entry(fde.range.start).or_insert_with(|| {
            let mut found = FrameUse { escapes: false, makes_calls: false };
            let is_whole = scan(original, fde.range.start, &mut found).is_some();
            FrameUse { escapes: found.escapes || !is_whole, ..found }
        })
    }
}

/// Reads the function at `entry`, and the cold parts that it jumps to. `None` if it cannot read them all.
fn scan<'a, P: Processor<'a>>(
    original: &mut Original<'a, P>,
    entry: u64,
    found: &mut FrameUse,
) -> Option<()> {
    original.starts_function(entry).then_some(())?;
    let (mut parts, mut next) = (vec![entry], 0);
    while let Some(&part) = parts.get(next) {
        for instruction in original.function_at(part).filter(|_| next < MAX_PARTS)? {
            let control = instruction.control();
            found.escapes |= original.code.usage(&instruction).leaks_stack;
            found.makes_calls |= control.is_call();
            if let Some(target) = control.direct_target().filter(|_| !control.is_call()) {
                let start = original.input.unwind.fde_at(target)?.range.start;
                let is_tail_call =
                    original.input.stub_slot(target).is_some() || original.starts_function(target);
                if !parts.contains(&start) && !is_tail_call {
                    parts.push(start);
                }
            }
        }
        next += 1;
    }
    Some(())
}
