//! Describes one instruction in the terms that all processors share.

use std::cell::RefCell;
use std::fmt;

use iced_x86::{
    Code, ConditionCode, FlowControl, Formatter, InstructionInfo, InstructionInfoFactory,
    InstructionInfoOptions, IntelFormatter, MemorySizeOptions, Mnemonic, OpAccess, OpKind, Register as Named,
};

use super::{
    ABI, R11, RAX, RDI, RSI, STATUS_FLAGS, fingerprint, general, idioms, is_system_call, is_thread_local,
    sized,
};
use crate::{
    Condition, Control, Decoded, Effect, Fingerprint, Form, Idiom, Mask, Memory, Operand, Operation, Register,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Instruction(pub(super) iced_x86::Instruction);

/// For operands of four and of eight bytes, the forms whose second operand is a small constant.
const IMMEDIATE_FORMS: [(Mnemonic, [Code; 2]); 4] = [
    (Mnemonic::Add, [Code::Add_rm32_imm8, Code::Add_rm64_imm8]),
    (Mnemonic::Sub, [Code::Sub_rm32_imm8, Code::Sub_rm64_imm8]),
    (Mnemonic::And, [Code::And_rm32_imm8, Code::And_rm64_imm8]),
    (Mnemonic::Cmp, [Code::Cmp_rm32_imm8, Code::Cmp_rm64_imm8]),
];

thread_local! {
    static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new());
    static FORMATTER: RefCell<IntelFormatter> = RefCell::new(formatter());
}

/// Shows `read` which registers `instruction` uses.
pub(super) fn with_info<T>(
    instruction: &iced_x86::Instruction,
    read: impl FnOnce(&InstructionInfo) -> T,
) -> T {
    FACTORY.with_borrow_mut(|factory| {
        read(factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE))
    })
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_memory_size_options(MemorySizeOptions::Minimal);
    formatter
}

impl fmt::Display for Instruction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::with_capacity(32);
        FORMATTER.with_borrow_mut(|formatter| formatter.format(&self.0, &mut text));
        out.pad(&text)
    }
}

impl Instruction {
    #[inline]
    fn operand(&self, index: u32) -> Operand {
        match self.0.op_kind(index) {
            OpKind::Memory => Operand::Memory,
            OpKind::Register => match self.0.op_register(index) {
                Named::AH | Named::BH | Named::CH | Named::DH => Operand::Other,
                named => {
                    general(named).map_or(Operand::Other, |it| Operand::Register(it, named.size() as u8))
                }
            },
            _ => self.0.try_immediate(index).map_or(Operand::Other, Operand::Constant),
        }
    }
}

impl Decoded for Instruction {
    #[inline]
    fn address(&self) -> u64 {
        self.0.ip()
    }

    #[inline]
    fn size(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn control(&self) -> Control {
        let (it, target) = (&self.0, self.0.near_branch64());
        match it.flow_control() {
            FlowControl::Next if it.code() == Code::Hlt => Control::Trap,
            FlowControl::Next | FlowControl::Interrupt => Control::Next,
            FlowControl::Call if it.is_call_near() => Control::Call(target),
            FlowControl::Call if is_system_call(it) => Control::Next,
            FlowControl::IndirectCall if it.code() == Code::Call_rm64 => Control::IndirectCall,
            FlowControl::UnconditionalBranch if it.is_jmp_short_or_near() => Control::Jump(target),
            FlowControl::ConditionalBranch if it.is_jcc_short_or_near() => Control::Branch(target),
            FlowControl::IndirectBranch if it.code() == Code::Jmp_rm64 => Control::IndirectJump,
            FlowControl::Return if it.mnemonic() == Mnemonic::Ret => Control::Return,
            FlowControl::Exception if it.is_invalid() => Control::Invalid,
            FlowControl::Exception => Control::Trap,
            FlowControl::XbeginXabortXend if it.mnemonic() != Mnemonic::Xbegin => Control::Next,
            _ => Control::Unusual,
        }
    }

    #[inline]
    fn branch_target(&self) -> Option<u64> {
        // Zero is a target too: that of an undefined weak function in a file at a fixed address.
        let is_near =
            matches!(self.0.op0_kind(), OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64);
        is_near.then(|| self.0.near_branch_target())
    }

    fn condition(&self) -> Option<Condition> {
        use ConditionCode::*;
        let in_order = [o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g];
        let code = Some(self.0.condition_code()).filter(|_| self.0.is_jcc_short_or_near())?;
        in_order.iter().position(|&it| it == code).map(|number| Condition::ALL[number])
    }

    #[inline]
    fn operation(&self) -> Operation {
        let (first, second) = (|| self.operand(0), || self.operand(1));
        match self.0.mnemonic() {
            Mnemonic::Mov => Operation::Move(first(), second()),
            Mnemonic::Xor if matches!(first(), Operand::Register(_, 4)) && first() == second() => {
                Operation::Move(first(), Operand::Constant(0))
            }
            Mnemonic::Lea => first().whole_register().map_or(Operation::Other, Operation::LoadAddress),
            Mnemonic::Add => Operation::Add(first(), second()),
            Mnemonic::Inc => Operation::Add(first(), Operand::Constant(1)),
            Mnemonic::Sub => Operation::Subtract(first(), second()),
            Mnemonic::Cmp => Operation::Compare(first(), second()),
            Mnemonic::Test => Operation::Test(first(), second()),
            Mnemonic::And | Mnemonic::Or | Mnemonic::Sbb => Operation::Combine(first(), second()),
            Mnemonic::Push => Operation::Push(first()),
            Mnemonic::Pushfq => Operation::PushFlags,
            Mnemonic::Pop => Operation::Pop(first()),
            Mnemonic::Jmp if self.0.code() == Code::Jmp_rm64 => Operation::JumpTo(first()),
            Mnemonic::Ret if self.0.op_count() == 0 => Operation::Return,
            _ => Operation::Other,
        }
    }

    #[inline]
    fn memory(&self) -> Option<Memory> {
        let it = &self.0;
        let is_named = it.memory_displ_size() != 0 || it.memory_base() != Named::None;
        is_named.then(|| Memory {
            base: general(it.memory_base()),
            index: general(it.memory_index()),
            displacement: it.memory_displacement64() as i64,
            may_be_address: it.memory_displ_size() >= 4 && it.memory_base() != Named::RIP,
            size: it.memory_size().size() as u16,
            is_accessed: !matches!(it.mnemonic(), Mnemonic::Lea | Mnemonic::Nop),
        })
    }

    #[inline]
    fn relative_address(&self) -> Option<u64> {
        (self.0.memory_base() == Named::RIP).then(|| self.0.memory_displacement64())
    }

    fn constant(&self) -> Option<u64> {
        self.0.try_immediate(1).ok()
    }

    #[inline]
    fn wide_constant(&self) -> Option<u64> {
        let last = self.0.op_count().checked_sub(1)?;
        matches!(self.0.op_kind(last), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
            .then(|| self.0.immediate(last))
    }

    fn effect(&self) -> Effect {
        let mut effect = Effect::default();
        with_info(&self.0, |info| {
            for used in info.used_registers() {
                let (register, access) = (general(used.register()).map_or(0, Register::mask), used.access());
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
            self.0.mnemonic(),
            Mnemonic::Rdsspd | Mnemonic::Rdsspq | Mnemonic::Tzcnt | Mnemonic::Lzcnt
        ) {
            effect.always_writes = 0;
        }
        if matches!(self.0.code(), Code::Syscall | Code::Int_imm8) {
            effect.reads |= !ABI.callee_saved & 0xffff;
            effect.writes |= RAX.mask();
        }
        effect
    }

    /// These are `sbb r, r`, `or r, -1` and `and r, 0`.
    fn effect_on_values(&self) -> Effect {
        let (effect, register) = (self.effect(), self.0.op0_register());
        let ignores_value = match self.0.mnemonic() {
            Mnemonic::Sbb => register == self.0.op1_register(),
            Mnemonic::Or => self.operand(1) == Operand::Constant(u64::MAX),
            Mnemonic::And => self.operand(1) == Operand::Constant(0),
            _ => false,
        };
        let ignored = general(register).filter(|_| ignores_value).map_or(0, Register::mask);
        Effect { reads: effect.reads & !ignored, ..effect }
    }

    fn overwrites(&self, register: Register) -> bool {
        matches!(self.operand(0), Operand::Register(first, 4..) if first == register)
            && self.effect().always_writes & register.mask() != 0
    }

    #[inline]
    fn effect_on_flags(&self) -> Effect {
        // The kernel only saves and restores them.
        if self.enters_kernel() {
            return Effect::default();
        }
        let it = &self.0;
        let writes = Mask::from(it.rflags_modified()) & STATUS_FLAGS;
        // With a count of zero, shifts and repeated comparisons leave the flags alone.
        let counted = || {
            use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
            let shifts = matches!(it.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd);
            (shifts && it.op_kind(it.op_count() - 1) == OpKind::Register)
                || it.has_rep_prefix()
                || it.has_repne_prefix()
        };
        let always_writes = if writes == 0 || counted() { 0 } else { writes };
        Effect { reads: Mask::from(it.rflags_read()) & STATUS_FLAGS, writes, always_writes }
    }

    fn implicit_pointers(&self) -> Mask {
        if self.0.is_string_instruction() { self.effect().reads & (RSI.mask() | RDI.mask()) } else { 0 }
    }

    #[inline]
    fn is_plain(&self) -> bool {
        self.0.flow_control() == FlowControl::Next && self.0.code() != Code::Hlt
    }

    #[inline]
    fn enters_kernel(&self) -> bool {
        is_system_call(&self.0) || self.0.flow_control() == FlowControl::Interrupt
    }

    #[inline]
    fn is_system_call(&self) -> bool {
        is_system_call(&self.0)
    }

    #[inline]
    fn is_nop(&self) -> bool {
        self.0.mnemonic() == Mnemonic::Nop
    }

    #[inline]
    fn is_landing_marker(&self) -> bool {
        self.0.code() == Code::Endbr64
    }

    fn is_filler(&self) -> bool {
        self.is_nop() || self.0.code() == Code::Int3
    }

    #[inline]
    fn is_movable(&self) -> bool {
        !self.0.is_invalid() && self.0.memory_base() != Named::EIP
    }

    /// The test borrows `r11`, and keeps its value where the return address is about to go.
    fn has_testable_target(&self) -> bool {
        self.control() == Control::IndirectCall
            && !is_thread_local(&self.0)
            && !self.effect().touches(R11.mask())
            && (self.0.memory_base() != Named::RSP || self.0.memory_displacement64() as i64 >= 0)
    }

    #[inline]
    fn idiom(&self, region: &[u8], offset: usize) -> Option<Idiom> {
        idioms::of(&self.0, region, offset)
    }

    fn fingerprint(&self) -> Fingerprint {
        fingerprint::of(&self.0)
    }

    fn mnemonic(&self) -> String {
        let mut text = String::new();
        FORMATTER.with_borrow_mut(|formatter| formatter.format_mnemonic(&self.0, &mut text));
        text
    }

    fn compared_with(&self, register: Register) -> Option<crate::Instruction> {
        let mut compare = super::encode::operand_of(&self.0);
        compare.set_code(Code::Cmp_rm64_r64);
        compare.set_op1_kind(OpKind::Register);
        compare.set_op1_register(sized(register, 8));
        Some(crate::Instruction(crate::Form::X86_64(Self(compare))))
    }

    fn zero_extension(&self) -> Option<(Register, Register, u8)> {
        match (self.0.mnemonic(), self.operand(0), self.operand(1)) {
            (Mnemonic::Mov | Mnemonic::Movzx, Operand::Register(to, 4..), Operand::Register(from, bytes)) => {
                Some((to, from, bytes))
            }
            _ => None,
        }
    }

    fn clears_upper_half(&self, register: Register) -> bool {
        use Mnemonic::{Add, And, Dec, Inc, Lea, Mov, Movzx, Sub};
        matches!(self.0.mnemonic(), Mov | Movzx | Lea | Add | Sub | And | Inc | Dec)
            && self.operand(0) == Operand::Register(register, 4)
    }

    fn with_source(&self, replaced: Register, source: Operand) -> Option<crate::Instruction> {
        use Mnemonic::{Add, And, Cmp, Mov, Or, Sub, Xor};
        let (mut new, Operand::Register(second, used @ 4..)) = (self.0, self.operand(1)) else { return None };
        // Only the accumulator can be stored at a 64-bit address.
        let has_absolute_address = matches!(new.code(), Code::Mov_moffs32_EAX | Code::Mov_moffs64_RAX);
        if second != replaced
            || has_absolute_address
            || self.relative_address().is_some()
            || self.operand(0) == Operand::Other
        {
            return None;
        }
        match (source, new.mnemonic()) {
            (Operand::Register(register, bytes), Mov | Add | Sub | And | Or | Xor | Cmp) if used <= bytes => {
                new.set_op1_register(sized(register, used));
            }
            (Operand::Constant(value), Add | Sub | And | Cmp) if !new.has_lock_prefix() => {
                let value = if used == 4 { value as i32 } else { i32::try_from(value as i64).ok()? };
                let forms = IMMEDIATE_FORMS.iter().find(|forms| forms.0 == new.mnemonic())?.1;
                new.set_code(forms[usize::from(used == 8)]);
                new.set_op1_kind(if used == 4 { OpKind::Immediate8to32 } else { OpKind::Immediate8to64 });
                new.set_immediate8(i8::try_from(value).ok()? as u8);
            }
            (Operand::Constant(value), Mov) if used == 4 => {
                let to_register = new.op0_kind() == OpKind::Register;
                new.set_code(if to_register { Code::Mov_r32_imm32 } else { Code::Mov_rm32_imm32 });
                new.set_op1_kind(OpKind::Immediate32);
                new.set_immediate32(value as u32);
            }
            (Operand::Constant(value), Mov) => {
                new.set_code(Code::Mov_rm64_imm32);
                new.set_op1_kind(OpKind::Immediate32to64);
                new.set_immediate32to64(i32::try_from(value as i64).ok()?.into());
            }
            _ => return None,
        }
        Some(crate::Instruction(Form::X86_64(Self(new))))
    }

    #[inline]
    fn branch_slot(&self) -> Option<u64> {
        let is_plain = matches!(self.0.code(), Code::Call_rm64 | Code::Jmp_rm64) && !is_thread_local(&self.0);
        self.relative_address().filter(|_| is_plain)
    }
}
