//! Questions about one instruction.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

/// The status flags.
pub const ALL_FLAGS: u32 =
    RflagsBits::CF | RflagsBits::PF | RflagsBits::AF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;

/// What the checker asks of an instruction.
pub trait InstructionExt {
    /// Whether it has no effect: a `nop` or `endbr64`.
    fn is_idle(&self) -> bool;
    /// Whether it is a `nop` or `int3`.
    fn is_filler(&self) -> bool;
    /// Where it leads, if it is a direct branch of any kind.
    fn direct_target(&self) -> Option<u64>;
    /// The slot of `call [rip+slot]` or `jmp [rip+slot]`.
    fn slot(&self) -> Option<u64>;
    /// The address that it puts in its first operand. Only at a fixed address is an immediate one.
    fn loaded_address(&self, fixed_address: bool) -> Option<u64>;
    /// Whether it is `sbb r, r`, `or r, -1` or `and r, 0`, which set the 64-bit `register` whatever it held.
    fn ignores_value_of(&self, register: Register) -> bool;
}

impl InstructionExt for Instruction {
    #[inline]
    fn is_idle(&self) -> bool {
        matches!(self.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
    }

    fn is_filler(&self) -> bool {
        matches!(self.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    #[inline]
    fn direct_target(&self) -> Option<u64> {
        (self.op0_kind() == OpKind::NearBranch64).then(|| self.near_branch64())
    }

    #[inline]
    fn slot(&self) -> Option<u64> {
        let through_slot = matches!(self.code(), Code::Jmp_rm64 | Code::Call_rm64)
            && self.memory_base() == Register::RIP
            && !is_thread_local(self);
        through_slot.then(|| self.memory_displacement64())
    }

    fn loaded_address(&self, fixed_address: bool) -> Option<u64> {
        match self.code() {
            Code::Lea_r64_m if self.memory_base() == Register::RIP => Some(self.memory_displacement64()),
            Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32 if fixed_address => {
                Some(self.immediate(1))
            }
            _ => None,
        }
    }

    fn ignores_value_of(&self, register: Register) -> bool {
        let source = (self.op1_register(), self.try_immediate(1).ok());
        self.op0_register().full_register() == register
            && match self.mnemonic() {
                Mnemonic::Sbb => source.0 == self.op0_register(),
                Mnemonic::Or => source.1 == Some(u64::MAX),
                Mnemonic::And => source.1 == Some(0),
                _ => false,
            }
    }
}

/// Whether the memory operand is relative to `fs` or `gs`. Other segment prefixes move nothing.
pub fn is_thread_local(instruction: &Instruction) -> bool {
    matches!(instruction.segment_prefix(), Register::FS | Register::GS)
}

/// Whether `register` is a general one of 32 or 64 bits, so that a write to it leaves nothing of the old value.
pub fn is_wide(register: Register) -> bool {
    register.is_gpr32() || register.is_gpr64()
}

/// Whether it exchanges a register with itself. So ends a request to Valgrind, which reads and writes `rax` and `rdx`.
pub fn ends_client_request(instruction: &Instruction) -> bool {
    instruction.code() == Code::Xchg_rm64_r64 && instruction.op0_register() == instruction.op1_register()
}

/// The kernel only saves and restores the flags.
fn enters_kernel(instruction: &Instruction) -> bool {
    instruction.code() == Code::Syscall || instruction.flow_control() == FlowControl::Interrupt
}

/// The flags that `instruction` may read.
#[inline]
pub fn flags_read(instruction: &Instruction) -> u32 {
    if enters_kernel(instruction) { 0 } else { instruction.rflags_read() & ALL_FLAGS }
}

/// The flags that `instruction` overwrites whatever its operands hold.
#[inline]
pub fn flags_written(instruction: &Instruction) -> u32 {
    use Mnemonic::*;
    let shifts_by_register =
        matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd)
            && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register;
    let repeats = instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    if shifts_by_register || repeats || enters_kernel(instruction) {
        0
    } else {
        instruction.rflags_modified()
    }
}
