//! Instructions whose results are some function of what they read.
//!
//! A *pure* one names all that it uses, and its memory operand is an ordinary load or store. Any other is an
//! effect, which keeps its place among the events and may touch any memory that has an address.

use iced_x86::{Code, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::operands::Operands;
use crate::processor::members;
use crate::symbolic::{Access, Op, Term};
use crate::x86_64::decode::{ends_client_request, flags_read, flags_written};
use crate::x86_64::registers::{
    FLAGS, GENERAL, OTHER, RESULTS, RSP, SYSTEM_ARGUMENTS, SYSTEM_CLOBBERED, flag_set, is_read, is_written,
    set_of,
};

/// Results for operands are numbered from here, above those for registers and flags.
const FIRST_OPERAND: u64 = 64;

/// Whether it is an integer instruction that uses no general register but its operands.
fn names_its_registers(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Imul => instruction.op_count() > 1,
        Add | Sub | Inc | Dec | Neg | Not | And | Or | Xor | Adc | Sbb | Xadd | Xchg | Bt | Bts | Btr
        | Btc => true,
        Shl | Sal | Shr | Sar | Rol | Ror | Shld | Shrd | Shlx | Shrx | Sarx | Rorx => true,
        Bsf | Bsr | Tzcnt | Lzcnt | Popcnt | Bswap | Andn | Bzhi | Blsr | Blsi | Pdep | Pext => true,
        _ => false,
    }
}

/// Whether it is there only to touch memory, as against a stack that would jump over its guard page.
pub fn is_probe(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Or
        && instruction.op0_kind() == OpKind::Memory
        && instruction.try_immediate(1).is_ok_and(|value| value == 0)
}

pub fn is_pure(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let operands = || 0..instruction.op_count();
    let has_memory = operands().any(|it| instruction.op_kind(it) == OpKind::Memory);
    match instruction.mnemonic() {
        _ if instruction.has_lock_prefix() || is_probe(instruction) || ends_client_request(instruction) => {
            false
        }
        // These lock memory, or reach past their operand.
        Xchg | Bt | Bts | Btr | Btc => !has_memory,
        _ if names_its_registers(instruction) => true,
        // These use general registers that they do not name.
        Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri | Maskmovdqu => false,
        Vpcmpestri | Vpcmpestri64 | Vpcmpestrm | Vpcmpestrm64 | Vpcmpistri | Vmaskmovdqu => false,
        // These touch only parts of their operand.
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => false,
        _ => {
            let size = instruction.memory_size().size();
            let is_whole = !instruction.is_vsib() && !instruction.has_op_mask() && size.is_power_of_two();
            operands().any(|it| instruction.op_register(it).is_vector_register()) && (!has_memory || is_whole)
        }
    }
}

/// Returns a condition if the instruction is a conditional branch.
pub fn execute(operands: &mut Operands, info: &InstructionInfo) -> Option<Term> {
    let instruction = operands.instruction;
    let is_pure = is_pure(instruction);
    let is_integer = names_its_registers(instruction);

    let (mut reads, mut writes) = if is_integer { (0, 0) } else { (1 << OTHER, 1 << OTHER) };
    if !is_pure && !is_integer {
        for used in info.used_registers() {
            // A write of a part keeps the rest.
            let is_whole = used.access() == OpAccess::Write && used.register().size() >= 4;
            reads |= if is_whole { 0 } else { set_of(used.register()) };
            writes |= if is_written(used.access()) { set_of(used.register()) } else { 0 };
        }
    }
    let modified = flag_set(instruction.rflags_modified());
    let mut may_keep = modified & !flag_set(flags_written(instruction));
    reads |= flag_set(flags_read(instruction));
    writes |= modified & !may_keep;
    if instruction.code() == Code::Syscall {
        reads |= SYSTEM_ARGUMENTS | 1 << RSP;
        (writes, may_keep) = (writes & !(1 << RSP) | SYSTEM_CLOBBERED, 0);
    } else if ends_client_request(instruction) {
        (reads, writes) = (RESULTS, RESULTS);
    } else if !matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
        reads |= GENERAL;
        (writes, may_keep) = ((writes | GENERAL) & !(1 << RSP), FLAGS);
    }

    let mut operation = operands.terms().constant(encoding(instruction));
    for index in 0..instruction.op_count() {
        operation = add_operand(operands, operation, index, info.op_access(index), is_pure);
    }
    for part in members(reads) {
        operation = operands.machine.terms.binary(Op::Apply, operation, operands.machine.get(part));
    }
    if !is_pure {
        let is_operand = |index| set_of(instruction.op_register(index)) == 1 << RSP;
        let uses_stack = (reads | set_of(instruction.memory_base())) & 1 << RSP != 0
            || (0..instruction.op_count()).any(is_operand);
        operation = operands.machine.effect(operation, uses_stack);
    }

    // The address of a memory operand must be taken before any register changes.
    for kind in [OpKind::Memory, OpKind::Register] {
        for index in 0..instruction.op_count() {
            if instruction.op_kind(index) == kind && is_written(info.op_access(index)) {
                write_operand(operands, operation, index, info.op_access(index), is_pure);
            }
        }
    }
    operands.set_uninterpreted(writes, operation);
    for flag in members(may_keep) {
        let with_old_value = operands.machine.terms.binary(Op::Apply, operation, operands.machine.get(flag));
        operands.set_uninterpreted(1 << flag, with_old_value);
    }
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| operands.terms().low(operation, 1))
}

/// All that tells one operation from another, but for its operands.
fn encoding(instruction: &Instruction) -> u64 {
    let mut encoding = instruction.code() as u64;
    for part in [
        instruction.op_mask() as u8,
        instruction.rounding_control() as u8,
        instruction.segment_prefix() as u8,
        u8::from(instruction.has_lock_prefix())
            | u8::from(instruction.has_rep_prefix()) << 1
            | u8::from(instruction.has_repne_prefix()) << 2
            | u8::from(instruction.zeroing_masking()) << 3
            | u8::from(instruction.is_broadcast()) << 4
            | u8::from(instruction.suppress_all_exceptions()) << 5,
        instruction.op0_kind() as u8,
        instruction.op1_kind() as u8,
    ] {
        encoding = encoding << 8 | u64::from(part);
    }
    encoding
}

/// The words of the memory operand.
fn words(operands: &mut Operands) -> impl Iterator<Item = Access> + use<> {
    let first = operands.access();
    let offsets = (0..operands.instruction.memory_size().size() as u64).step_by(8);
    let addresses: smallvec::SmallVec<[Term; 8]> =
        offsets.map(|it| operands.terms().offset(first.address, it)).collect();
    addresses.into_iter().map(move |address| Access { address, ..first })
}

fn add_operand(
    operands: &mut Operands,
    mut operation: Term,
    index: u32,
    access: OpAccess,
    is_pure: bool,
) -> Term {
    let instruction = operands.instruction;
    let register = instruction.op_register(index);
    let value = match instruction.op_kind(index) {
        OpKind::Register if register.is_gpr() => {
            // Older processors run these as `bsf` and `bsr`, which may keep their destination.
            let may_keep = matches!(instruction.mnemonic(), Mnemonic::Tzcnt | Mnemonic::Lzcnt);
            if may_keep && index == 0 || matches!(access, OpAccess::CondWrite | OpAccess::ReadCondWrite) {
                operands.register(if register.is_gpr32() { register.full_register() } else { register })
            } else if access == OpAccess::Write {
                Term::ZERO
            } else {
                operands.register(register)
            }
        }
        OpKind::Register => operands.terms().constant(register as u64),
        OpKind::Memory if is_pure => {
            for word in words(operands).filter(|_| is_read(access) || access == OpAccess::CondWrite) {
                let value = operands.machine.load(word);
                operation = operands.terms().binary(Op::Apply, operation, value);
            }
            operands.terms().constant(u64::MAX)
        }
        OpKind::Memory => {
            let vector_index =
                if instruction.is_vsib() { instruction.memory_index() } else { Register::None };
            let scaling = (vector_index as u64) << 8 | u64::from(instruction.memory_index_scale());
            let address = operands.address();
            operands.terms().with_constant(Op::Apply, address, scaling)
        }
        _ => operands.terms().constant(instruction.try_immediate(index).unwrap_or(0)),
    };
    operands.terms().binary(Op::Apply, operation, value)
}

fn write_operand(operands: &mut Operands, operation: Term, index: u32, access: OpAccess, is_pure: bool) {
    let mut result = operands.terms().with_constant(Op::Apply, operation, FIRST_OPERAND + u64::from(index));
    let register = operands.instruction.op_register(index);
    if operands.instruction.op_kind(index) == OpKind::Register {
        // A write that may not happen may leave the high half as it is.
        let may_keep = matches!(access, OpAccess::CondWrite | OpAccess::ReadCondWrite)
            || matches!(operands.instruction.mnemonic(), Mnemonic::Tzcnt | Mnemonic::Lzcnt);
        let is_widened = may_keep && register.is_gpr32();
        operands.set_register(if is_widened { register.full_register() } else { register }, result);
    } else if is_pure {
        for word in words(operands) {
            operands.machine.store(word, result);
            result = operands.terms().binary(Op::Apply, result, Term::ONE);
        }
    }
}
