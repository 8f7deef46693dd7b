//! Renames the registers of instructions, and makes the moves that keep values in place.

use iced_x86::{Code, InstructionInfo, MemoryOperand, Mnemonic, OpAccess, OpKind, Register as Named};

use super::instruction::with_info;
use super::{R11, RAX, RDI, RDX, RSI, RSP, X86_64, general, is_thread_local, raw, sized};
use crate::{
    Condition, Form, FrameAccess, Instruction, Mask, Operands, Register, Rename, StackChange, Transfer,
};

/// Forms that imply the accumulator, each with the one that takes any register.
const ACCUMULATOR_FORMS: [(Code, Code); 21] = [
    (Code::Add_AL_imm8, Code::Add_rm8_imm8),
    (Code::Add_EAX_imm32, Code::Add_rm32_imm32),
    (Code::Add_RAX_imm32, Code::Add_rm64_imm32),
    (Code::Sub_AL_imm8, Code::Sub_rm8_imm8),
    (Code::Sub_EAX_imm32, Code::Sub_rm32_imm32),
    (Code::Sub_RAX_imm32, Code::Sub_rm64_imm32),
    (Code::And_AL_imm8, Code::And_rm8_imm8),
    (Code::And_EAX_imm32, Code::And_rm32_imm32),
    (Code::And_RAX_imm32, Code::And_rm64_imm32),
    (Code::Or_AL_imm8, Code::Or_rm8_imm8),
    (Code::Or_EAX_imm32, Code::Or_rm32_imm32),
    (Code::Or_RAX_imm32, Code::Or_rm64_imm32),
    (Code::Xor_AL_imm8, Code::Xor_rm8_imm8),
    (Code::Xor_EAX_imm32, Code::Xor_rm32_imm32),
    (Code::Xor_RAX_imm32, Code::Xor_rm64_imm32),
    (Code::Cmp_AL_imm8, Code::Cmp_rm8_imm8),
    (Code::Cmp_EAX_imm32, Code::Cmp_rm32_imm32),
    (Code::Cmp_RAX_imm32, Code::Cmp_rm64_imm32),
    (Code::Test_AL_imm8, Code::Test_rm8_imm8),
    (Code::Test_EAX_imm32, Code::Test_rm32_imm32),
    (Code::Test_RAX_imm32, Code::Test_rm64_imm32),
];

impl Rename for X86_64 {
    fn operands(&self, instruction: &Instruction) -> Operands {
        let it = raw(instruction);
        let has_memory = (0..it.op_count()).any(|index| it.op_kind(index) == OpKind::Memory);
        let is_accessed = has_memory && it.mnemonic() != Mnemonic::Lea;
        let (is_integer, is_vector) = (is_plain_integer(it), is_plain_vector(it));
        let mut operands = with_info(it, |info| registers_of(it, info));
        if !(is_integer || is_vector) || !has_free_operands(it) {
            operands.fixed = operands.reads | operands.writes;
            operands.wide_reads = operands.reads;
        } else if it.op_count() > 1 && it.op_register(it.op_count() - 1) == Named::CL && is_shift(it) {
            operands.fixed = super::RCX.mask();
        }
        // A probe of the stack is there only to touch its page.
        let is_probe = it.mnemonic() == Mnemonic::Or && it.try_immediate(1).is_ok_and(|value| value == 0);
        operands.is_pure = is_integer && !is_accessed;
        operands.has_plain_access = is_accessed
            && (is_integer || is_vector)
            && !(it.has_lock_prefix() || is_probe || it.mnemonic() == Mnemonic::Bt);
        operands.may_load_canary = is_thread_local(it);
        let is_operand =
            |base: &Register| (0..it.op_count()).any(|at| general(it.op_register(at)) == Some(*base));
        let is_plain =
            it.memory_base().is_gpr64() && it.memory_index() == Named::None && !is_thread_local(it);
        operands.plain_base = general(it.memory_base()).filter(|base| is_plain && !is_operand(base));
        operands.stack = stack_change(it, operands.writes);
        if is_client_request(it) {
            let (all, writes) = (
                !super::ABI.callee_saved & 0xffff | operands.reads,
                operands.writes | RAX.mask() | RDX.mask(),
            );
            return Operands { reads: all, wide_reads: all, fixed: all, writes, ..Operands::default() };
        }
        operands
    }

    fn named_registers(&self, instruction: &Instruction) -> Mask {
        let it = raw(instruction);
        let named =
            [it.op0_register(), it.op1_register(), it.op2_register(), it.memory_base(), it.memory_index()];
        named.into_iter().filter_map(general).fold(0, |set, register| set | register.mask())
    }

    fn renamed(
        &self,
        instruction: &Instruction,
        sources: &dyn Fn(Register) -> Register,
        result: Option<Register>,
        stack_offset: Option<i32>,
    ) -> Option<Instruction> {
        let (old, mut new) = (raw(instruction), *raw(instruction));
        let source = |named: Named| general(named).map_or(named, |it| like(named, sources(it)));
        for index in (0..old.op_count()).filter(|&index| old.op_kind(index) == OpKind::Register) {
            let named = old.op_register(index);
            // An operand is not accessed where it only repeats the first, as in `xor rax, rax`.
            let is_read =
                with_info(old, |info| matches!(info.op_access(index), OpAccess::Read | OpAccess::CondRead));
            let renamed = if is_read || !named.is_gpr() { source(named) } else { like(named, result?) };
            new.set_op_register(index, renamed);
        }
        if new.op0_register() != old.op0_register()
            && let Some(&(_, code)) = ACCUMULATOR_FORMS.iter().find(|form| form.0 == old.code())
        {
            new.set_code(code);
        }
        if let Some(offset) = stack_offset {
            new.set_memory_base(Named::RSP);
            new.set_memory_displacement64(i64::from(offset) as u64);
            new.set_memory_displ_size(u32::from(offset != 0));
        } else {
            new.set_memory_base(source(old.memory_base()));
            new.set_memory_index(source(old.memory_index()));
        }
        Some(wrap(new))
    }

    fn evaluate(
        &self,
        instruction: &Instruction,
        known: &dyn Fn(Register) -> Option<u64>,
    ) -> Option<(Register, u64)> {
        let it = raw(instruction);
        let (to, bits) = (general(it.op0_register())?, 8 * it.op0_register().size() as u32);
        let low = |value: u64, bits: u32| value & u64::MAX >> (64 - bits);
        let operand = |index: u32| match it.op_kind(index) {
            OpKind::Register => {
                Some(low(known(general(it.op_register(index))?)?, 8 * it.op_register(index).size() as u32))
            }
            _ => it.try_immediate(index).ok(),
        };
        let count = || {
            operand(1).filter(|count| it.op1_kind() != OpKind::Register && (1..bits.into()).contains(count))
        };
        let value = match it.mnemonic() {
            _ if bits < 32 || it.op_count() != 2 || !has_free_operands(it) => return None,
            Mnemonic::Movzx => operand(1)?,
            Mnemonic::Movsxd => operand(1)? as i32 as u64,
            Mnemonic::Add => operand(0)?.wrapping_add(operand(1)?),
            Mnemonic::Sub => operand(0)?.wrapping_sub(operand(1)?),
            Mnemonic::And => operand(0)? & operand(1)?,
            Mnemonic::Or => operand(0)? | operand(1)?,
            Mnemonic::Shl => operand(0)? << count()?,
            Mnemonic::Shr => operand(0)? >> count()?,
            _ => return None,
        };
        Some((to, low(value, bits)))
    }

    fn transfer(&self, transfer: Transfer) -> Option<Instruction> {
        use iced_x86::Instruction as New;
        let slot = |offset: i32| MemoryOperand::with_base_displ(Named::RSP, offset.into());
        let instruction = match transfer {
            Transfer::Move { to, from, bytes } => {
                let code = if bytes == 4 { Code::Mov_rm32_r32 } else { Code::Mov_rm64_r64 };
                New::with2(code, sized(to, bytes), sized(from, bytes))
            }
            Transfer::Exchange(first, second) => {
                New::with2(Code::Xchg_rm64_r64, sized(first, 8), sized(second, 8))
            }
            Transfer::Constant { to, value: 0, keeps_flags: false } => {
                New::with2(Code::Xor_rm32_r32, sized(to, 4), sized(to, 4))
            }
            Transfer::Constant { to, value, .. } => match (u32::try_from(value), i32::try_from(value as i64))
            {
                (Ok(low), _) => New::with2(Code::Mov_r32_imm32, sized(to, 4), low),
                (_, Ok(negative)) => New::with2(Code::Mov_rm64_imm32, sized(to, 8), negative),
                _ => New::with2(Code::Mov_r64_imm64, sized(to, 8), value),
            },
            Transfer::StackAddress { to, offset } => New::with2(Code::Lea_r64_m, sized(to, 8), slot(offset)),
            Transfer::Load { to, offset } => New::with2(Code::Mov_r64_rm64, sized(to, 8), slot(offset)),
            Transfer::Store { from, offset } => New::with2(Code::Mov_rm64_r64, slot(offset), sized(from, 8)),
            Transfer::Push(from) => New::with1(Code::Push_r64, sized(from, 8)),
            Transfer::StorePair { .. } => return None,
        };
        instruction.ok().map(wrap)
    }

    fn frame_access(&self, instruction: &Instruction) -> Option<FrameAccess> {
        let (is_load, offset, step) = match raw(instruction).code() {
            Code::Push_r64 => (false, -8, -8),
            Code::Pop_r64 => (true, 0, 8),
            _ => return None,
        };
        Some(FrameAccess {
            is_load,
            first: general(raw(instruction).op0_register())?,
            second: None,
            offset,
            step,
        })
    }

    fn stores_pairs(&self) -> bool {
        false
    }

    fn drops_frame(&self, instruction: &Instruction) -> bool {
        raw(instruction).code() == Code::Leaveq
    }

    fn may_call_descriptor(&self, call: &Instruction) -> bool {
        raw(call).memory_base() == Named::RAX && raw(call).memory_displacement64() == 0
    }

    fn tested_flags(&self, condition: Condition) -> Mask {
        let jump = [0x70 | condition.number(), 0];
        super::decoder(&jump, 0).decode().rflags_read().into()
    }

    fn red_zone(&self) -> i32 {
        super::encode::RED_ZONE as i32
    }

    /// The number of vector arguments, and the static chain.
    fn hidden_arguments(&self) -> Mask {
        RAX.mask() | Register(10).mask()
    }

    /// LLVM's private conventions return a third and a fourth value in `rcx` and `r8`.
    fn disposable(&self) -> Mask {
        RSI.mask() | RDI.mask() | Register(9).mask() | Register(10).mask() | R11.mask()
    }

    fn witnesses(&self) -> Mask {
        RSI.mask() | RDI.mask()
    }

    fn lost_at_calls(&self) -> Mask {
        0
    }

    fn rare_arguments(&self) -> Mask {
        R11.mask()
    }
}

fn wrap(instruction: iced_x86::Instruction) -> Instruction {
    Instruction(Form::X86_64(super::Instruction(instruction)))
}

fn registers_of(it: &iced_x86::Instruction, info: &InstructionInfo) -> Operands {
    // Without the processor feature these leave their register alone, always or for a zero operand.
    let may_keep =
        matches!(it.mnemonic(), Mnemonic::Rdsspd | Mnemonic::Rdsspq | Mnemonic::Tzcnt | Mnemonic::Lzcnt);
    let mut operands = Operands::default();
    for used in info.used_registers() {
        let (register, size) = (general(used.register()).map_or(0, Register::mask), used.register().size());
        let (is_written, is_read, is_wide) = match used.access() {
            OpAccess::None | OpAccess::NoMemAccess | OpAccess::Read | OpAccess::CondRead => {
                (false, true, size == 8)
            }
            OpAccess::Write if size >= 4 && !may_keep => (true, false, false),
            OpAccess::ReadWrite => (true, true, size != 4),
            _ => (true, true, true),
        };
        operands.writes |= if is_written { register } else { 0 };
        operands.reads |= if is_read { register } else { 0 };
        operands.wide_reads |= if is_wide { register } else { 0 };
    }
    // `shlx` and `bzhi` use only the low bits of their count, but the checker takes the operand whole.
    if it.op2_register().is_gpr64() {
        operands.wide_reads |= general(it.op2_register()).map_or(0, Register::mask);
    }
    let first = it.op0_register();
    if info.op0_access() != OpAccess::Write || first.size() < 4 || may_keep {
        operands.updates = operands.writes & general(first).map_or(0, Register::mask);
    }
    operands
}

fn stack_change(it: &iced_x86::Instruction, writes: Mask) -> StackChange {
    let is_own = |source: Named| matches!(source, Named::RSP | Named::RBP);
    match it.mnemonic() {
        Mnemonic::Push => StackChange::SetReturn,
        Mnemonic::Mov | Mnemonic::Xchg if it.op0_kind() == OpKind::Memory && writes & RSP.mask() == 0 => {
            let is_top = it.memory_base() == Named::RSP && it.memory_displacement64() == 0;
            if is_top { StackChange::SetReturn } else { StackChange::None }
        }
        _ if writes & RSP.mask() == 0 => StackChange::None,
        Mnemonic::Mov if is_own(it.op1_register()) => StackChange::Adjust,
        Mnemonic::Lea if is_own(it.memory_base()) => StackChange::Adjust,
        Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Xchg => StackChange::Switch,
        Mnemonic::Pop if it.op0_register() == Named::RSP => StackChange::Switch,
        _ => StackChange::Adjust,
    }
}

/// Whether it may start or end a request to Valgrind: four rotations of `rdi`, and a register's exchange with itself.
/// Valgrind knows them by their bytes, and then reads and writes other registers.
fn is_client_request(it: &iced_x86::Instruction) -> bool {
    match it.code() {
        Code::Rol_rm64_imm8 => it.op0_register() == Named::RDI && it.immediate8() == 3,
        Code::Xchg_rm64_r64 => it.op0_register() == it.op1_register(),
        _ => false,
    }
}

/// Whether it is an integer instruction that names all its registers, and writes one at most.
fn is_plain_integer(it: &iced_x86::Instruction) -> bool {
    use Mnemonic::*;
    let is_general = |index| it.op_kind(index) != OpKind::Register || it.op_register(index).is_gpr();
    let is_listed = match it.mnemonic() {
        Imul => it.op_count() > 1,
        Mov | Movzx | Movsx | Movsxd | Lea | Add | Sub | Inc | Dec | Neg | Not | And | Or | Xor | Cmp
        | Test => true,
        Adc | Sbb | Bt | Shlx | Shrx | Sarx | Rorx | Bsf | Bsr | Tzcnt | Lzcnt | Popcnt | Bswap | Andn
        | Bzhi => true,
        Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta => true,
        Sets | Setns | Setp | Setnp | Setl | Setge | Setle | Setg => true,
        Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova => true,
        Cmovs | Cmovns | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => true,
        _ => is_shift(it),
    };
    is_listed && (0..it.op_count()).all(is_general)
}

fn is_shift(it: &iced_x86::Instruction) -> bool {
    use Mnemonic::{Rol, Ror, Sar, Shl, Shld, Shr, Shrd};
    matches!(it.mnemonic(), Shl | Shr | Sar | Rol | Ror | Shld | Shrd)
}

/// Whether it works on vector registers, names all its general ones, and accesses all of any memory operand.
fn is_plain_vector(it: &iced_x86::Instruction) -> bool {
    use Mnemonic::*;
    let is_irregular = matches!(it.mnemonic(), Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri)
        || matches!(it.mnemonic(), Vpcmpestri | Vpcmpestri64 | Vpcmpestrm | Vpcmpestrm64 | Vpcmpistri)
        || matches!(
            it.mnemonic(),
            Maskmovdqu | Vmaskmovdqu | Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq
        );
    (0..it.op_count()).any(|index| it.op_register(index).is_vector_register())
        && !(is_irregular || it.is_vsib() || it.has_op_mask())
        && it.memory_size().size().max(1).is_power_of_two()
}

/// Whether its encoding can name other registers. A high byte cannot share an instruction with half of them.
fn has_free_operands(it: &iced_x86::Instruction) -> bool {
    let has_high_byte =
        (0..it.op_count()).any(|index| (Named::AH..=Named::BH).contains(&it.op_register(index)));
    let implies_accumulator = it.op0_register().full_register() == Named::RAX
        && (matches!(it.mnemonic(), Mnemonic::Adc | Mnemonic::Sbb) || it.op0_register() == Named::AX)
        && it.try_immediate(1).is_ok();
    // Only the accumulator can be moved to or from a 64-bit address.
    let has_absolute_address = (Code::Mov_AL_moffs8..=Code::Mov_moffs64_RAX).contains(&it.code());
    !(has_high_byte || implies_accumulator || has_absolute_address)
}

/// The name of as much of `register` as `model` is of its own.
fn like(model: Named, register: Register) -> Named {
    let number = u32::from(register.0);
    match model.size() {
        _ if general(model) == Some(register) => model,
        // The four high bytes come between `bl` and `spl`.
        1 => Named::AL + (number + if number < 4 { 0 } else { 4 }),
        2 => Named::AX + number,
        size => sized(register, size as u8),
    }
}
