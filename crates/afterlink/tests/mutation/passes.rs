//! Corruptions of what inlining, promotion, guards, folding and propagation make.
//!
//! They find their places by what the code does, whichever instructions the rewriter chose for it.

use iced_x86::{Instruction, Mnemonic};

use crate::good::{Good, decode};
use crate::mutant::{Draw, Mutant, Random, aim, immediate_field, replace};
use crate::pointers::pointers;

pub const KINDS: &[(&str, Draw)] = &[
    ("inlined exit", inlined_exit),
    ("late call", late_call),
    ("promoted function", promoted_function),
    ("promoted case", |good, random| added_constant(good, random, true)),
    ("guard bound", |good, random| added_constant(good, random, false)),
    ("endless test", endless_test),
    ("wrong twin", wrong_twin),
    ("twin's CFI row", twin_with_other_rule),
    ("invented decision", invented_decision),
];

/// Points a branch to inlined code at the same code with no call pending, or with another.
fn inlined_exit(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch = random.pick(good.branches().filter(|it| good.inlined.contains(&it.near_branch_target())))?;
    aim_at_any_copy(good, random, branch, good.origin(branch.near_branch_target()))
}

/// Points a branch at the input's `address`, or at a piece that stands for it.
fn aim_at_any_copy(good: &Good, random: &mut Random, branch: &Instruction, address: u64) -> Option<Mutant> {
    aim(good, branch, random.pick(good.copies(address).into_iter().chain([address]))?)
}

/// Makes a call into the middle of a function a jump, or sends it to the start, which has run already.
fn late_call(good: &Good, random: &mut Random) -> Option<Mutant> {
    let callee_start = |call: &Instruction| {
        let target = good.origin(call.near_branch_target());
        Some(good.function_at(target).first()?.ip()).filter(|&start| start != target)
    };
    let call = random.pick(good.branches().filter(|it| it.is_call_near() && callee_start(it).is_some()))?;
    if random.within(0..2) == 0 {
        return Mutant::at(good, call.ip(), &[0xe9]);
    }
    aim_at_any_copy(good, random, call, callee_start(call)?)
}

/// Whether the function that a new instruction was copied from has none like it.
fn is_added(good: &Good, instruction: &Instruction) -> bool {
    !good.source_of(instruction.ip()).contains(instruction)
}

/// Tests for another function than the one that the equal side calls.
fn promoted_function(good: &Good, random: &mut Random) -> Option<Mutant> {
    let names_function = |it: &&Instruction| {
        let address = match it.mnemonic() {
            Mnemonic::Lea => Some(it.memory_displacement64()),
            _ => it.try_immediate(1).ok(),
        };
        address.is_some_and(|it| good.is_function_start(good.origin(it))) && is_added(good, it)
    };
    let test = random.pick(good.code.iter().filter(names_function))?;
    let (mut changed, wrong) = (*test, random.pick(pointers(good))?.new);
    if test.mnemonic() == Mnemonic::Lea {
        changed.set_memory_displacement64(wrong);
    } else {
        changed.try_set_immediate_u64(1, wrong).ok()?;
    }
    replace(good, test, &changed)
}

/// The comparisons that the rewriter added, each with the branch that follows it.
fn added_tests<'a>(good: &'a Good) -> impl Iterator<Item = (&'a Instruction, Instruction)> {
    let comparisons = good.code.iter().filter(|it| it.mnemonic() == Mnemonic::Cmp && is_added(good, it));
    let tests = comparisons.map(|it| (it, decode(good.output, it.next_ip())));
    tests.filter(|(_, next)| next.is_jcc_short_or_near())
}

/// Changes the index that an added test compares with, for equality or as a bound.
fn added_constant(good: &Good, random: &mut Random, is_equality: bool) -> Option<Mutant> {
    let (compare, _) = random.pick(added_tests(good).filter(|(compare, branch)| {
        compare.try_immediate(1).is_ok_and(|it| it < 100)
            && matches!(branch.mnemonic(), Mnemonic::Je | Mnemonic::Jne) == is_equality
    }))?;
    let wrong = random.within(0..compare.immediate(1) + 12);
    Mutant::at(good, immediate_field(good, compare).start, &[wrong as u8])
}

/// Sends one side of an added test back to the start of its piece, which stands for the same place.
fn endless_test(good: &Good, random: &mut Random) -> Option<Mutant> {
    let (compare, branch) = random.pick(added_tests(good))?;
    aim(good, &branch, good.piece_at(compare.ip()).start)
}

/// The calls of copies and the patches, each with the input's address that it stands for a branch to.
fn entries<'a>(good: &'a Good) -> impl Iterator<Item = (&'a Instruction, u64)> {
    let branches = good.branches().filter(|it| it.is_call_near()).chain(&good.patches);
    branches.map(|it| (it, good.origin(it.near_branch_target())))
}

/// Sends a call or a patch to a function that differs from the right one in operands at most.
fn wrong_twin(good: &Good, random: &mut Random) -> Option<Mutant> {
    let opcodes = |address| good.function_at(address).iter().map(Instruction::code);
    let (branch, right) = random.pick(entries(good).filter(|it| opcodes(it.1).len() > 0))?;
    let starts = good.input.unwind.fdes.iter().map(|fde| fde.range.start);
    let wrong = random.pick(starts.filter(|&it| it != right && opcodes(it).eq(opcodes(right))))?;
    aim_at_any_copy(good, random, branch, wrong)
}

/// Sends a call or a patch to a function with the same instructions, but another CFI row.
fn twin_with_other_rule(good: &Good, random: &mut Random) -> Option<Mutant> {
    let [first, second] = ["framed_twin", "reframed_twin"].map(|name| good.symbol(name));
    let (right, wrong) = random.pick([(first, second), (second, first)])?;
    let (branch, _) = random.pick(entries(good).filter(|it| it.1 == right))?;
    aim_at_any_copy(good, random, branch, wrong)
}

/// Makes the copy always take a branch.
fn invented_decision(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch = random.pick(good.branches().filter(|it| it.is_jcc_short_or_near()))?;
    let mut bytes = good.output.bytes_in(branch.ip()..good.piece_at(branch.ip()).end)?.to_vec();
    let jump: &[u8] = if branch.is_jcc_short() { b"\xeb" } else { b"\x90\xe9" };
    bytes[..jump.len()].copy_from_slice(jump);
    // Code after the jump would give it away.
    bytes[branch.len()..].fill(0xcc);
    Mutant::at(good, branch.ip(), &bytes)
}
