//! x86-64 and the System V ABI, as the proof of new code sees them.

use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::claims::Place;
use iced_x86::{
    Code, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind, Register,
};

use super::X86_64;
use super::decode::{InstructionExt, ends_client_request, flags_read, flags_written, is_wide};
use super::registers::{self, FLAGS, GENERAL, OTHER, RSP, flag_set, set_of};
use super::semantics;
use crate::isa::Reader;
use crate::processor::{CodeValue, Conditions, Control, Instruction, Processor, RegisterSet, Target, Usage};
use crate::symbolic::{Machine, Term};

pub struct Interpreter<'a> {
    reader: Reader<'a, X86_64>,
    factory: InstructionInfoFactory,
}

impl<'a> Processor<'a> for Interpreter<'a> {
    type Instruction = iced_x86::Instruction;

    const GENERAL: RegisterSet = GENERAL;
    const FLAGS: RegisterSet = FLAGS;
    const ALL: RegisterSet = GENERAL | FLAGS | 1 << OTHER;
    const STACK_POINTER: usize = RSP;
    const FRAME_POINTER: usize = registers::RBP;
    const DISPOSABLE: RegisterSet = 1 << registers::RSI | 1 << registers::RDI | 0b111 << 9;
    const WITNESSES: RegisterSet = 1 << registers::RSI | 1 << registers::RDI;
    const LOST_AT_CALLS: RegisterSet = 0;
    const CALLEE_SAVED: RegisterSet = registers::CALLEE_SAVED;
    const ARGUMENTS: RegisterSet = registers::ARGUMENTS;
    const HIDDEN_ARGUMENTS: RegisterSet = registers::HIDDEN_ARGUMENTS;
    const RESULTS: RegisterSet = registers::RESULTS;
    const SYSTEM_ARGUMENTS: RegisterSet = registers::SYSTEM_ARGUMENTS;
    const RED_ZONE: i64 = 128;
    const CALL_PUSH: i32 = 8;
    const RETURN_ADDRESS: Place = Place::Slot(0);
    const MAX_INSTRUCTION_SIZE: u64 = 15;

    fn new(binary: &Binary<'a>) -> Self {
        Self { reader: Reader::new(binary), factory: InstructionInfoFactory::new() }
    }

    #[inline]
    fn decode(&mut self, address: u64) -> Self::Instruction {
        self.reader.at(address)
    }

    #[inline]
    fn bytes(&self, range: Range<u64>) -> Option<&'a [u8]> {
        self.reader.bytes(range.start, range.end.wrapping_sub(range.start) as usize)
    }

    fn usage(&mut self, instruction: &Self::Instruction) -> Usage {
        if instruction.is_idle() {
            return Usage::default();
        }
        let (reads, writes) = instruction.flag_usage();
        let mut usage = Usage { reads, always_writes: writes, overwrites: writes, ..Usage::default() };
        usage.may_write = flag_set(instruction.rflags_modified());
        // Some processors run these as a `nop`, or as `bsf` and `bsr`.
        let is_certain = !matches!(
            instruction.mnemonic(),
            Mnemonic::Rdsspd | Mnemonic::Rdsspq | Mnemonic::Tzcnt | Mnemonic::Lzcnt
        );
        for used in
            self.factory.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers()
        {
            let (register, access) = (used.register(), used.access());
            let set = set_of(register);
            if registers::is_read(access) && !instruction.ignores_value_of(register.full_register()) {
                usage.reads |= set;
            }
            if registers::is_written(access) {
                usage.may_write |= set;
            }
            if is_certain && matches!(access, OpAccess::Write | OpAccess::ReadWrite) {
                usage.always_writes |= set;
                usage.overwrites |= if is_wide(register) { set } else { 0 };
            }
        }
        add_stack_usage(instruction, &mut usage);
        usage.reads |= if ends_client_request(instruction) { registers::RESULTS } else { 0 };
        usage
    }

    fn execute(&mut self, instruction: &Self::Instruction, machine: &mut Machine) -> Option<Term> {
        semantics::execute(instruction, &mut self.factory, machine)
    }
}

fn add_stack_usage(instruction: &iced_x86::Instruction, usage: &mut Usage) {
    let (first, second) = (set_of(instruction.op0_register()), set_of(instruction.op1_register()));
    match instruction.code() {
        Code::Push_r64 => (usage.saves, usage.stores) = (first, first),
        Code::Pushfq => usage.saves = FLAGS,
        Code::Pop_r64 => usage.restores = first,
        Code::Mov_rm64_r64 if first == 0 => {
            usage.stores = second;
            if matches!(instruction.memory_base(), Register::RSP | Register::RBP) {
                usage.saves = second & registers::ARGUMENTS;
            }
        }
        _ => {}
    }
    let is_on_stack = instruction.memory_base().full_register() == Register::RSP;
    usage.uses_red_zone = is_on_stack && (instruction.memory_displacement64() as i64) < 0;
    usage.writes_top = instruction.mnemonic() == Mnemonic::Push
        || instruction.code() == Code::Mov_rm64_r64
            && is_on_stack
            && instruction.memory_displacement64() == 0;
    usage.may_switch_stack = instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_register() == Register::RSP
        && !matches!(instruction.op1_register(), Register::RSP | Register::RBP);
    let adjusts = match instruction.mnemonic() {
        Mnemonic::Add | Mnemonic::Sub => instruction.try_immediate(1).is_ok(),
        Mnemonic::Lea => is_on_stack && instruction.memory_index() == Register::None,
        _ => false,
    };
    if adjusts && instruction.op0_register() == Register::RSP {
        return;
    }
    let is_operand = |set| (0..instruction.op_count()).any(|it| set_of(instruction.op_register(it)) == set);
    let is_modelled = || {
        instruction.memory_index() == Register::None
            && instruction.mnemonic() != Mnemonic::Lea
            && semantics::models_memory(instruction)
    };
    usage.leaks_stack =
        is_operand(1 << RSP) || (is_on_stack && !is_modelled()) || instruction.mnemonic() == Mnemonic::Enter;
    usage.leaks_frame = usage.reads & 1 << registers::RBP != 0
        && instruction.code() != Code::Leaveq
        && (is_operand(1 << registers::RBP) || !is_modelled());
    usage.may_call_descriptor =
        instruction.memory_base() == Register::RAX && instruction.memory_displacement64() == 0;
}

impl Instruction for iced_x86::Instruction {
    #[inline]
    fn counts_at(&self) -> Option<(u64, RegisterSet)> {
        let is_increment = self.code() == Code::Inc_rm64
            && self.memory_base() == Register::RIP
            && self.segment_prefix() != Register::FS;
        is_increment.then(|| (self.memory_displacement64(), flag_set(self.rflags_modified())))
    }

    #[inline]
    fn address(&self) -> u64 {
        self.ip()
    }

    #[inline]
    fn end(&self) -> u64 {
        self.next_ip()
    }

    #[inline]
    fn control(&self) -> Control {
        let indirect = || self.slot().map_or(Target::Computed, Target::Slot);
        match self.code() {
            Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Control::Jump(Target::Direct(self.near_branch64())),
            Code::Jmp_rm64 => Control::Jump(indirect()),
            Code::Call_rel32_64 => Control::Call(Target::Direct(self.near_branch64())),
            Code::Call_rm64 => Control::Call(indirect()),
            Code::Retnq => Control::Return(0),
            Code::Retnq_imm16 => Control::Return(self.immediate16()),
            Code::Hlt => Control::Stop,
            _ if self.op0_kind() == OpKind::NearBranch64 => Control::Branch(self.near_branch64()),
            _ => match self.flow_control() {
                FlowControl::Next if self.is_idle() => Control::Idle,
                FlowControl::Next | FlowControl::XbeginXabortXend => Control::Next,
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => Control::System,
                _ => Control::Stop,
            },
        }
    }

    #[inline]
    fn is_valid(&self) -> bool {
        !self.is_invalid()
    }

    fn is_breakpoint(&self) -> bool {
        self.code() == Code::Int3
    }

    fn is_padding(&self) -> bool {
        self.is_filler()
    }

    #[inline]
    fn flag_usage(&self) -> (RegisterSet, RegisterSet) {
        (flag_set(flags_read(self)), flag_set(flags_written(self)))
    }

    #[inline]
    fn compare_conditions(&self, other: &Self) -> Conditions {
        if !(self.is_jcc_short_or_near() && other.is_jcc_short_or_near()) {
            return Conditions::Unrelated;
        }
        let mut opposite = *other;
        opposite.negate_condition_code();
        match self.condition_code() {
            own if own == other.condition_code() => Conditions::Same,
            own if own == opposite.condition_code() => Conditions::Opposite,
            _ => Conditions::Unrelated,
        }
    }

    #[inline]
    fn is_like(&self, other: &Self) -> bool {
        // Decoded instructions hold the address that is reached, and compare equal wherever they lie.
        self.len() == other.len()
            && if self.direct_target().is_some() { self.code() == other.code() } else { self == other }
    }

    #[inline]
    fn is_relative(&self) -> bool {
        self.is_ip_rel_memory_operand() || self.direct_target().is_some()
    }

    #[inline]
    fn code_value(&self, input: &Binary) -> Option<CodeValue> {
        match self.code() {
            Code::Cmp_rm64_imm32 | Code::Cmp_RAX_imm32 if input.fixed_address => {
                Some(CodeValue::Compared(self.immediate(1)))
            }
            Code::Lea_r64_m | Code::Mov_r32_imm32 => {
                self.loaded_address(input.fixed_address).map(CodeValue::Taken)
            }
            Code::Mov_r64_rm64
                if self.is_ip_rel_memory_operand()
                    && set_of(self.op0_register()) & registers::CALLEE_SAVED == 0
                    && input.looks_up_function_starts() =>
            {
                input.own_address_in(self.memory_displacement64()).map(CodeValue::Taken)
            }
            _ => None,
        }
    }
}
