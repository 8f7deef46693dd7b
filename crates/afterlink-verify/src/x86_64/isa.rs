//! The answers of x86-64 to the questions of [`Isa`].

use std::cell::RefCell;
use std::ops::Range;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, Register};

use super::decode::{InstructionExt, is_callee_saved};
use super::processor::Interpreter;
use super::registers::is_written;
use crate::isa::{Isa, Reference};

const JUMP_OPCODE: u8 = 0xe9;

pub struct X86_64;

impl Isa for X86_64 {
    type Instruction = Instruction;
    type Register = Register;
    /// With the address of its first byte.
    type Decoder<'a> = (u64, Decoder<'a>);
    type Processor<'a> = Interpreter<'a>;
    type PartialAddresses = ();

    const ALIGNMENT: u64 = 1;
    const PATCH_SIZE: u64 = 5;
    const ARGUMENTS: [Register; 3] = [Register::RDI, Register::RSI, Register::RDX];

    fn decoder(bytes: &[u8], start: u64) -> Self::Decoder<'_> {
        (start, Decoder::new(64, bytes, DecoderOptions::NONE))
    }

    #[inline]
    fn decode((start, decoder): &mut Self::Decoder<'_>, address: u64) -> Instruction {
        let mut instruction = Instruction::default();
        if decoder.set_position(address.wrapping_sub(*start) as usize).is_ok() && decoder.can_decode() {
            decoder.set_ip(address);
            decoder.decode_out(&mut instruction);
        } else {
            instruction.set_ip(address);
        }
        instruction
    }

    #[inline]
    fn extent(instruction: &Instruction) -> Range<u64> {
        instruction.extent()
    }

    #[inline]
    fn is_invalid(instruction: &Instruction) -> bool {
        instruction.is_invalid()
    }

    #[inline]
    fn is_filler(instruction: &Instruction) -> bool {
        instruction.is_filler()
    }

    #[inline]
    fn is_branch_mark(instruction: &Instruction) -> bool {
        instruction.code() == Code::Endbr64
    }

    #[inline]
    fn is_final(instruction: &Instruction) -> bool {
        instruction.is_final()
    }

    #[inline]
    fn is_call(instruction: &Instruction) -> bool {
        instruction.is_near_call()
    }

    #[inline]
    fn is_call_like(instruction: &Instruction) -> bool {
        instruction.is_call_like()
    }

    #[inline]
    fn direct_target(instruction: &Instruction) -> Option<u64> {
        instruction.direct_target()
    }

    fn branch_slot(line: &[Instruction]) -> Option<u64> {
        line.last()?.slot()
    }

    fn stub_slot(line: &[Instruction]) -> Option<u64> {
        line.iter().find(|it| !it.is_idle())?.slot()
    }

    #[inline]
    fn references((): &mut (), instruction: &Instruction, mut found: impl FnMut(Reference<Register>)) {
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            if instruction.mnemonic() == Mnemonic::Lea {
                found(Reference::Taken { address, into: instruction.op0_register() });
            } else {
                let size = if instruction.is_idle() { 0 } else { instruction.memory_size().size().max(1) };
                found(Reference::Accessed { address, size: size as u64 });
            }
        } else if instruction.memory_displ_size() >= 4 {
            found(Reference::Offset(instruction.memory_displacement64()));
        }
        let (operand, into) = match instruction.code() {
            Code::Mov_r32_imm32 => (1, Some(instruction.op0_register().full_register())),
            Code::Mov_rm32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => (1, None),
            Code::Pushq_imm32 => (0, None),
            Code::Add_rm64_imm32 | Code::Add_RAX_imm32 => {
                return found(Reference::Summand(instruction.immediate(1)));
            }
            _ => return,
        };
        found(Reference::Constant { value: instruction.immediate(operand), into });
    }

    fn forward_access_base(instruction: &Instruction) -> Option<Register> {
        let is_access = !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea);
        let is_forward = instruction.memory_displacement64() as i64 >= 0;
        Some(instruction.memory_base()).filter(|base| is_access && is_forward && base.is_gpr())
    }

    fn register_copy(instruction: &Instruction) -> Option<(Register, Register)> {
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        (instruction.mnemonic() == Mnemonic::Mov && to.is_gpr64() && from.is_gpr64()).then_some((to, from))
    }

    fn loads_return_address(instruction: &Instruction) -> Option<Register> {
        let place =
            (instruction.memory_base(), instruction.memory_index(), instruction.memory_displacement64());
        (instruction.code() == Code::Mov_r64_rm64 && place == (Register::RSP, Register::None, 0))
            .then(|| instruction.op0_register())
    }

    fn may_write(instruction: &Instruction, register: Register) -> bool {
        // Making a factory allocates.
        thread_local!(static FACTORY: RefCell<InstructionInfoFactory> = RefCell::new(InstructionInfoFactory::new()));
        FACTORY.with_borrow_mut(|factory| {
            let mut used = factory.info(instruction).used_registers().iter();
            used.any(|it| it.register().full_register() == register && is_written(it.access()))
        })
    }

    fn is_callee_saved(register: Register) -> bool {
        is_callee_saved(register)
    }

    fn retargeted(branch: &Instruction, new: &[u8], changed: usize) -> Option<u64> {
        let is_near =
            matches!(branch.code(), Code::Call_rel32_64 | Code::Jmp_rel32_64) || branch.is_jcc_near();
        let (opcode, &distance) = new.split_last_chunk()?;
        (is_near && changed >= opcode.len())
            .then(|| branch.next_ip().wrapping_add_signed(i32::from_le_bytes(distance).into()))
    }

    fn patch_target(bytes: &[u8], site: u64) -> Option<u64> {
        let &distance = bytes.strip_prefix(&[JUMP_OPCODE])?.first_chunk()?;
        Some((site + Self::PATCH_SIZE).wrapping_add_signed(i32::from_le_bytes(distance).into()))
    }
}
