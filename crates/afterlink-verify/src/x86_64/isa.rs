//! The answers of x86-64 to the questions of [`Isa`].

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, Register};

use super::decode::InstructionExt;
use super::processor::Interpreter;
use super::registers::{self, number};
use crate::isa::{Isa, Reference};

const JUMP_OPCODE: u8 = 0xe9;

pub struct X86_64;

impl Isa for X86_64 {
    type Instruction = Instruction;
    /// With the address of its first byte.
    type Decoder<'a> = (u64, Decoder<'a>);
    type Processor<'a> = Interpreter<'a>;
    type PartialAddresses = ();

    const ALIGNMENT: u64 = 1;
    const PATCH_SIZE: u64 = 5;
    const ARGUMENTS: [usize; 3] = [registers::RDI, registers::RSI, registers::RDX];

    fn decoder(bytes: &[u8], start: u64) -> Self::Decoder<'_> {
        (start, Decoder::new(64, bytes, DecoderOptions::NONE))
    }

    #[inline]
    fn decode((start, decoder): &mut Self::Decoder<'_>, address: u64, instruction: &mut Instruction) {
        if decoder.set_position(address.wrapping_sub(*start) as usize).is_ok() && decoder.can_decode() {
            decoder.set_ip(address);
            decoder.decode_out(instruction);
        } else {
            *instruction = Instruction::default();
            instruction.set_ip(address);
        }
    }

    #[inline]
    fn is_branch_mark(instruction: &Instruction) -> bool {
        instruction.code() == Code::Endbr64
    }

    fn branch_slot(line: &[Instruction]) -> Option<u64> {
        line.last()?.slot()
    }

    fn stub_slot(line: &[Instruction]) -> Option<u64> {
        line.iter().find(|it| !it.is_idle())?.slot()
    }

    #[inline]
    fn references((): &mut (), instruction: &Instruction, mut found: impl FnMut(Reference)) {
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            if instruction.mnemonic() == Mnemonic::Lea {
                found(Reference::Taken { address, into: whole(instruction.op0_register()) });
            } else {
                let size = if instruction.is_idle() { 0 } else { instruction.memory_size().size().max(1) };
                found(Reference::Accessed { address, size: size as u64 });
            }
        } else if instruction.memory_displ_size() >= 4 {
            found(Reference::Offset(instruction.memory_displacement64()));
        }
        let (operand, into) = match instruction.code() {
            Code::Mov_r32_imm32 => (1, number(instruction.op0_register())),
            Code::Mov_rm32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => (1, None),
            Code::Pushq_imm32 => (0, None),
            Code::Add_rm64_imm32 | Code::Add_RAX_imm32 => {
                return found(Reference::Summand(instruction.immediate(1)));
            }
            _ => return,
        };
        found(Reference::Constant { value: instruction.immediate(operand), into });
    }

    fn forward_access_base(instruction: &Instruction) -> Option<usize> {
        let is_access = !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Lea);
        let is_forward = instruction.memory_displacement64() as i64 >= 0;
        whole(instruction.memory_base()).filter(|_| is_access && is_forward)
    }

    fn register_copy(instruction: &Instruction) -> Option<(usize, usize)> {
        let operands = whole(instruction.op0_register()).zip(whole(instruction.op1_register()));
        operands.filter(|_| instruction.mnemonic() == Mnemonic::Mov)
    }

    fn loads_return_address(instruction: &Instruction) -> Option<usize> {
        let place =
            (instruction.memory_base(), instruction.memory_index(), instruction.memory_displacement64());
        let is_load = instruction.code() == Code::Mov_r64_rm64 && place == (Register::RSP, Register::None, 0);
        whole(instruction.op0_register()).filter(|_| is_load)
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

/// The number of a general register that is wide enough for any address.
fn whole(register: Register) -> Option<usize> {
    number(register).filter(|_| register.is_gpr64())
}
