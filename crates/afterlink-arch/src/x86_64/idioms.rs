//! Sequences that show something about their function or their program.

use iced_x86::{Code, Instruction, Register};

use super::{ABI, decoder};
use crate::Idiom;

/// The system call that ends a signal handler.
const RT_SIGRETURN: u8 = 15;
/// The system call, and its request, that set the `gs` base.
const ARCH_PRCTL: u32 = 158;
const ARCH_SET_GS: u32 = 0x1001;
/// Where split-stack code finds its stack limit, relative to `fs`.
const SPLIT_STACK_LIMIT: u64 = 0x70;
/// The instruction that sets a system call's number is seldom more bytes before it.
const NUMBER_DISTANCE: usize = 64;
/// The byte before the constant in `mov eax, imm32` and in `mov rax, imm32`.
const SETS_NUMBER: [u8; 2] = [0xb8, 0xc0];

#[inline]
pub(super) fn of(instruction: &Instruction, region: &[u8], offset: usize) -> Option<Idiom> {
    match instruction.code() {
        Code::Syscall => of_system_call(&region[..offset]),
        Code::Mov_r32_imm32 if instruction.immediate32() == ARCH_SET_GS => {
            let names_call =
                |it: Instruction| it.code() == Code::Mov_r32_imm32 && it.immediate32() == ARCH_PRCTL;
            decoder(region, 0).into_iter().any(names_call).then_some(Idiom::SetsShardBase)
        }
        Code::Lea_r64_m if instruction.memory_base() == Register::RIP => {
            let is_own = instruction.memory_displacement64() == instruction.ip();
            let after = || decoder(&region[offset + instruction.len()..], 0).into_iter().take(2);
            (is_own && after().any(|it| it.code() == Code::Mov_r64_imm64)).then_some(Idiom::FindsGot)
        }
        Code::Wrgsbase_r32 | Code::Wrgsbase_r64 => Some(Idiom::UsesShardBase),
        _ if !instruction.has_segment_prefix() => None,
        _ if instruction.segment_prefix() == Register::GS => Some(Idiom::UsesShardBase),
        Code::Cmp_r64_rm64 => {
            let operand = (
                instruction.segment_prefix(),
                instruction.memory_base(),
                instruction.memory_displacement64(),
            );
            (operand == (Register::FS, Register::None, SPLIT_STACK_LIMIT)).then_some(Idiom::TestsStackLimit)
        }
        _ => None,
    }
}

fn of_system_call(before: &[u8]) -> Option<Idiom> {
    if matches!(before.last_chunk(), Some([opcode, RT_SIGRETURN, 0, 0, 0]) if SETS_NUMBER.contains(opcode)) {
        return Some(Idiom::SignalReturn);
    }
    let protects = |&[opcode, a, b, c, d]: &[u8; 5]| {
        SETS_NUMBER.contains(&opcode)
            && ABI.protecting_calls.contains(&u32::from_le_bytes([a, b, c, d]).into())
    };
    before[before.len().saturating_sub(NUMBER_DISTANCE)..]
        .array_windows()
        .any(protects)
        .then_some(Idiom::MayProtect)
}
