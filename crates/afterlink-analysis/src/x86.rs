//! What recovery needs to know about x86-64 instructions.

use std::cell::RefCell;

pub use iced_x86::Instruction;
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
    RflagsBits,
};

use afterlink_elf::Binary;

/// The size of `jmp rel32`, and so of a patch.
pub const JUMP_SIZE: u64 = 5;

/// A decoder for `bytes`, which lie at `address`.
pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// The instructions from `address` on, with no regard to control flow.
pub fn instructions_at<'a>(binary: &Binary<'a>, address: u64) -> impl Iterator<Item = Instruction> + use<'a> {
    decoder(binary.bytes_from(address), address).into_iter()
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// To the next instruction.
    Next,
    /// A direct call.
    Call(u64),
    /// A call through a register or memory.
    IndirectCall,
    /// A direct jump.
    Jump(u64),
    /// A conditional jump.
    Branch(u64),
    /// A jump through a register or memory.
    IndirectJump,
    /// Back to the caller.
    Return,
    /// Nowhere: `ud2` or `hlt`.
    Trap,
    /// A transfer that has no form with a longer reach, or that compilers do not write.
    Unusual,
    /// The bytes are not an instruction that we know.
    Invalid,
}

impl Control {
    /// Classifies `instruction`.
    #[inline]
    pub fn of(instruction: &Instruction) -> Self {
        let target = instruction.near_branch64();
        match instruction.flow_control() {
            FlowControl::Next if instruction.code() == Code::Hlt => Self::Trap,
            FlowControl::Next | FlowControl::Interrupt => Self::Next,
            FlowControl::Call if instruction.is_call_near() => Self::Call(target),
            FlowControl::Call if instruction.code() == Code::Syscall => Self::Next,
            FlowControl::IndirectCall if instruction.code() == Code::Call_rm64 => Self::IndirectCall,
            FlowControl::UnconditionalBranch if instruction.is_jmp_short_or_near() => Self::Jump(target),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => Self::Branch(target),
            FlowControl::IndirectBranch if instruction.code() == Code::Jmp_rm64 => Self::IndirectJump,
            FlowControl::Return if instruction.mnemonic() == Mnemonic::Ret => Self::Return,
            FlowControl::Exception if instruction.is_invalid() => Self::Invalid,
            FlowControl::Exception => Self::Trap,
            FlowControl::XbeginXabortXend if instruction.mnemonic() != Mnemonic::Xbegin => Self::Next,
            _ => Self::Unusual,
        }
    }

    /// Whether the next instruction may run after this one.
    pub fn continues(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::IndirectJump | Self::Return | Self::Trap)
    }

    /// Whether this is a call of either kind.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }
}

/// Whether `instruction` does nothing.
pub fn is_nop(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop
}

/// Whether `instruction` is what assemblers and linkers put between functions.
pub fn is_filler(instruction: &Instruction) -> bool {
    is_nop(instruction) || instruction.code() == Code::Int3
}

/// Whether `instruction` marks a legal target of indirect branches.
pub fn is_landing_marker(instruction: &Instruction) -> bool {
    instruction.code() == Code::Endbr64
}

/// The address that a RIP-relative operand names.
#[inline]
pub fn rip_target(instruction: &Instruction) -> Option<u64> {
    (instruction.memory_base() == Register::RIP).then(|| instruction.memory_displacement64())
}

/// The slot that `call [rip+slot]` or `jmp [rip+slot]` goes through.
pub fn branch_slot(instruction: &Instruction) -> Option<u64> {
    let plain = matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64)
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    rip_target(instruction).filter(|_| plain)
}

/// What a call or jump names: its target, or the slot that it goes through.
pub fn named_callee(instruction: &Instruction) -> Option<u64> {
    match Control::of(instruction) {
        Control::Call(target) | Control::Jump(target) => Some(target),
        _ => branch_slot(instruction),
    }
}

/// Whether `instruction` is an indirect jump that could stay in its function, unlike one through a slot.
pub fn may_dispatch(instruction: &Instruction) -> bool {
    instruction.code() == Code::Jmp_rm64 && branch_slot(instruction).is_none()
}

/// The slot of the linker stub at `address`, if the stub does nothing but jump through it.
pub fn stub_slot(binary: &Binary, address: u64) -> Option<u64> {
    let jump = instructions_at(binary, address).take(2).find(|it| !is_landing_marker(it))?;
    branch_slot(&jump).filter(|_| jump.code() == Code::Jmp_rm64)
}

/// An immediate operand that is wide enough to be an address.
#[inline]
pub fn wide_immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().checked_sub(1)?;
    matches!(instruction.op_kind(last), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
        .then(|| instruction.immediate(last))
}

/// The register that `instruction` sets to a value that may be an address, and that value.
pub fn loaded_address(instruction: &Instruction, fixed_address: bool) -> Option<(Register, u64)> {
    let address = match instruction.code() {
        Code::Lea_r64_m => rip_target(instruction)?,
        Code::Mov_r32_imm32 | Code::Mov_r64_imm64 | Code::Mov_rm64_imm32 if fixed_address => {
            instruction.immediate(1)
        }
        _ => return None,
    };
    (instruction.op0_kind() == OpKind::Register)
        .then(|| (instruction.op0_register().full_register(), address))
}

/// The destination and source of a move between 64-bit registers.
pub fn register_move(instruction: &Instruction) -> Option<(Register, Register)> {
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    (instruction.mnemonic() == Mnemonic::Mov && to.is_gpr64() && from.is_gpr64()).then_some((to, from))
}

/// A set of general registers by their encoding numbers, or of status flags by their [`RflagsBits`].
pub type Mask = u16;

/// The set that holds the general register of which `register` is part; empty for any other register.
pub fn mask(register: Register) -> Mask {
    if register.is_gpr() { 1 << register.full_register().number() } else { 0 }
}

/// `rbx`, `rsp`, `rbp` and `r12` to `r15`.
pub const CALLEE_SAVED: Mask = 0xf038;
/// `rcx`, `rdx`, `rsi`, `rdi`, `r8` and `r9`.
pub const ARGUMENTS: Mask = 0x03c6;
/// `rax` and `rdx`.
pub const RESULTS: Mask = 0x0005;
/// `rsi` and `rdi`, which are the first two arguments and the pointers of string instructions.
pub const STRING_POINTERS: Mask = 0x00c0;
/// The carry flag.
pub const CARRY: Mask = RflagsBits::CF as Mask;
/// The six flags that arithmetic sets.
pub const STATUS_FLAGS: Mask =
    (RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF)
        as Mask;

/// What one instruction does to general registers or to flags. A callee's effects are not included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// What it may read.
    pub reads: Mask,
    /// What it may write, even in part.
    pub writes: Mask,
    /// What it always writes, even in part.
    pub always_writes: Mask,
}

thread_local! {
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
}

impl Effect {
    /// The effect on general registers.
    pub fn on_registers(instruction: &Instruction) -> Self {
        let mut effect = Self::default();
        FACTORY.with_borrow_mut(|factory| {
            let info = factory.info_options(instruction, iced_x86::InstructionInfoOptions::NO_MEMORY_USAGE);
            for used in info.used_registers() {
                let (register, access) = (mask(used.register()), used.access());
                if !matches!(access, OpAccess::Write | OpAccess::CondWrite) {
                    effect.reads |= register;
                }
                if !matches!(access, OpAccess::Read | OpAccess::CondRead) {
                    effect.writes |= register;
                }
                if matches!(access, OpAccess::Write | OpAccess::ReadWrite) {
                    effect.always_writes |= register;
                }
            }
        });
        // Without the processor feature these leave their register alone, always or for a zero operand.
        if matches!(
            instruction.mnemonic(),
            Mnemonic::Rdsspd | Mnemonic::Rdsspq | Mnemonic::Tzcnt | Mnemonic::Lzcnt
        ) {
            effect.always_writes = 0;
        }
        if matches!(instruction.code(), Code::Syscall | Code::Int_imm8) {
            effect.reads |= !CALLEE_SAVED;
            effect.writes |= mask(Register::RAX);
        }
        effect
    }

    /// Like [`Self::on_registers`], without the reads of `sbb r, r`, `or r, -1` and `and r, 0`, which set a
    /// register whatever it held.
    pub fn on_values(instruction: &Instruction) -> Self {
        let (effect, register) = (Self::on_registers(instruction), instruction.op0_register());
        let ignores_value = match instruction.mnemonic() {
            Mnemonic::Sbb => register == instruction.op1_register(),
            Mnemonic::Or => instruction.try_immediate(1).is_ok_and(|it| it == u64::MAX),
            Mnemonic::And => instruction.try_immediate(1).is_ok_and(|it| it == 0),
            _ => false,
        };
        if ignores_value { Self { reads: effect.reads & !mask(register), ..effect } } else { effect }
    }

    /// The effect on status flags.
    #[inline]
    pub fn on_flags(instruction: &Instruction) -> Self {
        // The kernel only saves and restores them.
        if matches!(instruction.code(), Code::Syscall | Code::Int_imm8 | Code::Int3 | Code::Int1) {
            return Self::default();
        }
        let writes = instruction.rflags_modified() as Mask & STATUS_FLAGS;
        // With a count of zero, shifts and repeated comparisons leave the flags alone.
        let counted = || {
            use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
            let shifts =
                matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
            (shifts && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register)
                || instruction.has_rep_prefix()
                || instruction.has_repne_prefix()
        };
        let always_writes = if writes == 0 || counted() { 0 } else { writes };
        Self { reads: instruction.rflags_read() as Mask & STATUS_FLAGS, writes, always_writes }
    }

    /// Whether anything in `set` may be read or written.
    pub fn touches(self, set: Mask) -> bool {
        (self.reads | self.writes) & set != 0
    }
}
