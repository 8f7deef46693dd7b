//! Rules out new code that loops for ever where the original does work.
//!
//! A piece that only jumps to itself is trivially equivalent to its origin, so equivalence is not enough. The
//! same goes for one that also calls empty functions, or tests for cases that do not apply.

use iced_x86::{Code, ConditionCode, Instruction, Mnemonic};

use crate::decode::{Reader, Shape};
use crate::original::MAX_CHAIN;
use crate::walk::is_spill;
use crate::walk_context::Context;

/// The most added tests that may stand before one call or table load.
const MAX_TESTS: usize = 256;
/// The instructions before the branch of a test that borrows a register: save, load, compare, restore.
const SPILLING_TEST_LENGTH: usize = 4;

/// The first instruction that does work when the output runs from `address`, through patches, probes, jumps,
/// calls and their returns. `None` if it spins.
pub fn first_work(context: &Context, output: &mut Reader, mut address: u64) -> Option<Instruction> {
    let mut returns = Vec::new();
    for _ in 0..4 * MAX_CHAIN {
        let instruction = output.at(address);
        let probe = context.probes.as_ref().and_then(|sections| sections.recognise(output, &instruction));
        let next = match instruction.code() {
            Code::Retnq => returns.pop(),
            _ if instruction.is_near_call() => {
                returns.push(instruction.next_ip());
                context.known_target(context.output, &instruction)
            }
            _ => probe.map(|probe| probe.end).or_else(|| context.skip(context.output, &instruction)),
        };
        match next {
            Some(next) => address = next,
            None => return Some(instruction),
        }
    }
    None
}

/// Whether the output gets past all added tests from `address` on, if each of them fails.
///
/// The original must be at an indirect call or a table load, so that any comparison is an added one.
pub fn outlasts_tests(context: &Context, output: &mut Reader, mut address: u64) -> bool {
    for _ in 0..MAX_TESTS {
        let Some(first) = first_work(context, output, address) else { return false };
        let length = match first.mnemonic() {
            Mnemonic::Cmp => 1,
            _ if is_spill(&first, Code::Mov_rm64_r64) => SPILLING_TEST_LENGTH,
            _ => return true,
        };
        let branch = (0..length).fold(first, |step, _| output.at(step.next_ip()));
        let fails_onwards = branch.condition_code() == ConditionCode::e;
        address = if fails_onwards { branch.next_ip() } else { branch.near_branch64() };
    }
    false
}
