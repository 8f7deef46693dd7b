//! Rules out new code that loops for ever where the original does work.
//!
//! A piece that only jumps to itself is trivially equivalent to its origin, so equivalence is not enough.

use iced_x86::Instruction;

use crate::context::{Context, MAX_CHAIN};
use crate::decode::Reader;

/// The first instruction that does work when the output runs from `address`, through patches, probes and
/// jumps. `None` if it spins.
pub fn first_work(context: &Context, output: &mut Reader, mut address: u64) -> Option<Instruction> {
    for _ in 0..4 * MAX_CHAIN {
        let instruction = output.at(address);
        let probe = context.probes.as_ref().and_then(|sections| sections.recognise(output, &instruction));
        match probe.map(|probe| probe.end).or_else(|| context.skip(&instruction)) {
            Some(next) => address = next,
            None => return Some(instruction),
        }
    }
    None
}
