//! Corruptions of what inlining, promotion, folding and propagation make.

use iced_x86::{Encoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use crate::good::{Good, decode};
use crate::lockstep::Pair;
use crate::mutant::{Draw, Mutant, Random, aim, immediate_field};

pub const KINDS: [(&str, Draw); 10] = [
    ("inlined stack use", inlined_stack_use),
    ("inlined exit", inlined_exit),
    ("late call", late_call),
    ("promoted function", promoted_function),
    ("promoted case", promoted_case),
    ("endless test", endless_test),
    ("wrong twin", wrong_twin),
    ("decided branch", decided_branch),
    ("invented decision", invented_decision),
    ("source register", source_register),
];

/// Writes `changed` over `instruction`, if it has the same size.
fn replace(
    good: &Good,
    instruction: &Instruction,
    changed: &Instruction,
    is_harmful: bool,
) -> Option<Mutant> {
    let mut encoder = Encoder::new(64);
    encoder.encode(changed, instruction.ip()).ok().filter(|&size| size == instruction.len())?;
    Mutant::at(good, instruction.ip(), &encoder.take_buffer(), is_harmful)
}

/// Makes a callee and its inlined copy do the same thing, which needs the callee's own frame.
fn inlined_stack_use(good: &Good, random: &mut Random) -> Option<Mutant> {
    // push rax; pop rax; ret 0; call rax; jmp rax; mov ebx, eax; mov rax, rsp; mov eax, [rsp]
    let uses: [&[u8]; 8] = [
        b"\x50",
        b"\x58",
        b"\xc2\0\0",
        b"\xff\xd0",
        b"\xff\xe0",
        b"\x89\xc3",
        b"\x48\x89\xe0",
        b"\x8b\x04\x24",
    ];
    let Pair { new, old, .. } =
        random.pick(good.pairs.iter().filter(|it| it.is_inlined && it.new == it.old))?;
    let mut bytes = random.pick(uses.iter().filter(|it| it.len() <= new.len()))?.to_vec();
    bytes.resize(new.len(), 0x90);
    Mutant::at(good, new.ip(), &bytes, true)?.with_input(good, old.ip(), &bytes, new.ip()..new.ip() + 1)
}

/// Points a branch to inlined code at the same code with no call pending, or with another.
fn inlined_exit(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch =
        random.pick(good.code.iter().filter(|it| good.returns.contains_key(&it.near_branch_target())))?;
    let right = branch.near_branch_target();
    let origin = good.origins[&right];
    let copies = good.origins.iter().filter(|(_, it)| **it == origin).map(|(&start, _)| start);
    let wrong = random.pick(copies.chain([origin]))?;
    aim(good, branch, wrong, good.meaning(wrong) != good.meaning(right))
}

/// Makes a late call a jump, or sends it to the start of the callee, whose first part has run already.
fn late_call(good: &Good, random: &mut Random) -> Option<Mutant> {
    let is_late =
        |it: &&Instruction| it.is_call_near() && good.returns.contains_key(&good.piece_at(it.ip()).start);
    let call = random.pick(good.code.iter().filter(is_late))?;
    if random.within(0..2) == 0 {
        return Mutant::at(good, call.ip(), &[0xe9], true);
    }
    let right = call.near_branch_target();
    let start = good.input.unwind.fde_at(good.position(right).0)?.range.start;
    aim(good, call, start, good.meaning(start) != good.meaning(right))
}

/// The instruction that names the function in each test before an indirect call.
pub fn promotion_tests(good: &Good) -> Vec<Instruction> {
    let before_calls = good.pairs.iter().filter(|pair| pair.old.is_call_near_indirect());
    let comparisons = before_calls.map(|pair| pair.new).filter(|new| new.mnemonic() == Mnemonic::Cmp);
    let borrowing = good.code.array_windows().filter(|[save, load]| {
        (save.op1_register(), save.memory_base(), load.op0_register())
            == (Register::R11, Register::RSP, Register::R11)
    });
    comparisons.chain(borrowing.map(|[_, load]| *load)).collect()
}

/// Tests for another function than the one that the equal side calls.
fn promoted_function(good: &Good, random: &mut Random) -> Option<Mutant> {
    let test = *random.pick(promotion_tests(good).iter())?;
    let (mut changed, wrong) = (test, random.pick(&good.functions)?.0.start);
    let right = if test.mnemonic() == Mnemonic::Lea {
        changed.set_memory_displacement64(wrong);
        test.memory_displacement64()
    } else {
        changed.try_set_immediate_u64(1, wrong).ok()?;
        test.try_immediate(1).ok()?
    };
    replace(good, &test, &changed, good.meaning(wrong) != good.meaning(right))
}

/// The original's load, if the instruction is the `cmp` of `cmp index, case; jne old_load`.
pub fn promoted_load(good: &Good, compare: &Instruction) -> Option<Instruction> {
    let branch = decode(good.output, compare.next_ip());
    let load = decode(good.input, good.meaning(branch.near_branch_target()).0);
    let is_case = (compare.mnemonic(), branch.mnemonic()) == (Mnemonic::Cmp, Mnemonic::Jne)
        && compare.op0_register().is_gpr64()
        && load.memory_index() == compare.op0_register();
    is_case.then_some(load)
}

/// Tests for another case than the one that follows.
fn promoted_case(good: &Good, random: &mut Random) -> Option<Mutant> {
    let (compare, load) =
        random.pick(good.code.iter().filter_map(|it| Some((it, promoted_load(good, it)?))))?;
    let target = |index| good.table_targets([load; 2], index).map(|(_, old)| old);
    let wrong = random.within(0..12);
    let is_harmful = target(wrong) != target(compare.try_immediate(1).ok()?);
    Mutant::at(good, immediate_field(good, compare).start, &[wrong as u8], is_harmful)
}

/// Sends the unequal side of a promotion, or the exit of a guard, back to a piece that starts with the test.
fn endless_test(good: &Good, random: &mut Random) -> Option<Mutant> {
    let loops = |branch: &&Instruction| {
        branch.is_jcc_short_or_near()
            && good.meaning(branch.near_branch_target()) == good.meaning(good.piece_at(branch.ip()).start)
    };
    let is_added = |branch: &&Instruction| {
        let start = good.piece_at(branch.ip()).start;
        good.pairs.iter().any(|it| it.new.ip() == start && it.new.mnemonic() != it.old.mnemonic())
            && good.code_in(start..branch.ip()).len() <= 2
    };
    let branch = random.pick(good.code.iter().filter(loops).filter(is_added))?;
    aim(good, branch, good.piece_at(branch.ip()).start, true)
}

/// Sends a call or a patch to the copy of a function that differs from the right one in an operand at most.
fn wrong_twin(good: &Good, random: &mut Random) -> Option<Mutant> {
    let outline = |address: u64| {
        let (_, body) = good.functions.iter().find(|(range, _)| range.start == good.position(address).0)?;
        Some(body.iter().map(Instruction::code).collect::<Vec<_>>())
    };
    let branch = random.pick(good.code.iter().filter(|it| it.is_call_near()).chain(&good.patches))?;
    let right = branch.near_branch_target();
    let wanted = Some(outline(right)?);
    let &wrong =
        random.pick(good.origins.keys().filter(|&&start| start != right && outline(start) == wanted))?;
    aim(good, branch, wrong, good.meaning(wrong) != good.meaning(right))
}

/// A `jcc` of the original whose sides differ, and what the copy has there.
fn pick_branch<'a>(good: &'a Good, random: &mut Random, is_kept: bool) -> Option<&'a Pair> {
    let is_wanted = |it: &&Pair| it.old.is_jcc_short_or_near() && it.new.is_jcc_short_or_near() == is_kept;
    let pair = random.pick(good.pairs.iter().filter(is_wanted))?;
    (good.meaning(pair.old.near_branch_target()) != good.meaning(pair.old.next_ip())).then_some(pair)
}

/// Reverses a branch of the original that the copy leaves out.
fn decided_branch(good: &Good, random: &mut Random) -> Option<Mutant> {
    let Pair { new, old, .. } = pick_branch(good, random, false)?;
    let opcode = old.next_ip() - if old.is_jcc_short() { 2 } else { 5 };
    let reversed = good.input.bytes_from(opcode)[0] ^ 1;
    Mutant::default().with_input(good, opcode, &[reversed], good.piece_at(new.ip()))
}

/// Makes the copy always take a branch that is not decided.
fn invented_decision(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch = pick_branch(good, random, true)?.new;
    let mut bytes = good.output.bytes_in(branch.ip()..good.piece_at(branch.ip()).end)?.to_vec();
    let jump: &[u8] = if branch.is_jcc_short() { b"\xeb" } else { b"\x90\xe9" };
    bytes[..jump.len()].copy_from_slice(jump);
    // Code after the jump would give it away.
    bytes[branch.len()..].fill(0xcc);
    Mutant::at(good, branch.ip(), &bytes, true)
}

fn access(instruction: &Instruction, register: Register) -> Option<OpAccess> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers().iter();
    let accesses =
        used.filter(|it| it.register().full_register() == register.full_register()).map(|it| it.access());
    accesses.reduce(|first, second| if first == OpAccess::Write { second } else { first })
}

/// Replaces a source register. One that the piece has used before may hold the same value.
fn source_register(good: &Good, random: &mut Random) -> Option<Mutant> {
    let has_source = |it: &&Instruction| it.op1_register().is_gpr32() || it.op1_register().is_gpr64();
    let instruction = random.pick(good.code.iter().filter(has_source))?;
    let right = instruction.op1_register();
    let wrong = right.base() + (right.number() as u32 ^ random.within(1..8) as u32);
    let before = good.code_in(good.piece_at(instruction.ip()).start..instruction.ip());
    let is_harmful = before.iter().all(|it| access(it, wrong).is_none()) && !good.only_counts(instruction);
    let mut changed = *instruction;
    changed.set_op1_register(wrong);
    replace(good, instruction, &changed, is_harmful)
}

/// Whether the instruction may be a move that changes nothing: its register is overwritten before it is read,
/// or the piece has made it before.
pub fn is_dispensable(good: &Good, instruction: &Instruction) -> bool {
    let (register, piece) = (instruction.op0_register(), good.piece_at(instruction.ip()));
    let later = good.code_in(instruction.next_ip()..piece.end).iter();
    let mut uses =
        later.take_while(|it| it.flow_control() == FlowControl::Next).filter_map(|it| access(it, register));
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Xor)
        && register.is_gpr()
        && (uses.next() == Some(OpAccess::Write)
            || good.code_in(piece.start..instruction.ip()).contains(instruction))
}
