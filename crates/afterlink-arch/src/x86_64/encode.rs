//! The instructions that a rewrite adds.

use iced_x86::{Code as Opcode, Encoder, MemoryOperand, OpKind, Register as Named};

use super::{ABI, X86_64, fields_of, is_thread_local, raw, sized};
use crate::{
    Code, Condition, Encode, Encoding, Instruction, JumpForm, Mask, Reference, Referent, Register,
    Unencodable,
};

const NEAR: Encoding = Encoding::Distance { size: 1, bias: 1 };
const FAR: Encoding = Encoding::Distance { size: 4, bias: 4 };
const SHORT_JUMP: JumpForm = JumpForm { size: 2, field: 1, encoding: NEAR };
const JUMPS: [JumpForm; 2] = [SHORT_JUMP, JumpForm { size: 5, field: 1, encoding: FAR }];
const BRANCHES: [JumpForm; 2] = [SHORT_JUMP, JumpForm { size: 6, field: 2, encoding: FAR }];

/// The bytes below the stack pointer that a function may use without moving it.
pub(super) const RED_ZONE: u32 = 128;
const GS: u8 = 0x65;
/// `mov [rsp-8], r11` and back. Some conventions do keep a value in `r11`, and this word is free: the call is
/// about to put its return address there.
const SAVE_R11: [u8; 5] = [0x4c, 0x89, 0x5c, 0x24, 0xf8];
const RESTORE_R11: [u8; 5] = [0x4c, 0x8b, 0x5c, 0x24, 0xf8];

impl Encode for X86_64 {
    #[inline]
    fn copy(&self, instruction: &Instruction, bytes: &[u8], code: &mut Code) {
        match instruction.relative_address() {
            Some(address) => put_relative(bytes, fields_of(bytes).displacement_offset(), address, code),
            None => code.bytes.extend_from_slice(bytes),
        }
    }

    fn encode(&self, instruction: &Instruction, code: &mut Code) -> Result<(), Unencodable> {
        put(raw(instruction), code)
    }

    fn pad(&self, size: usize, code: &mut Code) {
        // The forms that Intel's and AMD's manuals recommend, by length.
        const NOPS: [&[u8]; 9] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0x00],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        for start in (0..size).step_by(NOPS.len()) {
            code.bytes.extend_from_slice(NOPS[(size - start).min(NOPS.len()) - 1]);
        }
    }

    fn jump_forms(&self, is_conditional: bool) -> &'static [JumpForm] {
        if is_conditional { &BRANCHES } else { &JUMPS }
    }

    fn jump(&self, condition: Option<Condition>, form: usize, code: &mut Code) {
        // Conditions are numbered as the low half of these opcodes numbers them.
        match (condition, form) {
            (None, 0) => put_with_target(&[0xeb], NEAR, code),
            (None, _) => put_with_target(&[0xe9], FAR, code),
            (Some(condition), 0) => put_with_target(&[0x70 | condition.number()], NEAR, code),
            (Some(condition), _) => put_with_target(&[0x0f, 0x80 | condition.number()], FAR, code),
        }
    }

    fn call(&self, code: &mut Code) {
        put_with_target(&[0xe8], FAR, code);
    }

    fn call_through(&self, code: &mut Code) {
        put_with_target(&[0xff, 0x15], FAR, code);
    }

    fn jump_through(&self, code: &mut Code) {
        put_with_target(&[0xff, 0x25], FAR, code);
    }

    fn load_address(&self, Register(number): Register, code: &mut Code) {
        put_with_target(&[0x48 | (number >> 3) << 2, 0x8d, (number & 7) << 3 | 5], FAR, code);
    }

    fn compare(&self, register: Register, value: u32, code: &mut Code) -> Result<(), Unencodable> {
        let opcode = if value <= i8::MAX as u32 { Opcode::Cmp_rm64_imm8 } else { Opcode::Cmp_rm64_imm32 };
        let value = i32::try_from(value).map_err(|_| Unencodable)?;
        put(&iced_x86::Instruction::with2(opcode, sized(register, 8), value).map_err(|_| Unencodable)?, code)
    }

    fn compare_callee(
        &self,
        call: &Instruction,
        known: Option<u64>,
        code: &mut Code,
    ) -> Result<(), Unencodable> {
        let mut compare = operand_of(raw(call));
        if let Some(address) = known.and_then(|address| i32::try_from(address).ok()) {
            compare.set_code(Opcode::Cmp_rm64_imm32);
            compare.set_op1_kind(OpKind::Immediate32to64);
            compare.set_immediate32to64(address.into());
            return put(&compare, code);
        }
        compare.set_code(Opcode::Cmp_rm64_r64);
        compare.set_op1_kind(OpKind::Register);
        compare.set_op1_register(Named::R11);
        code.bytes.extend(SAVE_R11);
        self.load_address(super::R11, code);
        put(&compare, code)?;
        code.bytes.extend(RESTORE_R11);
        Ok(())
    }

    fn load_entry(
        &self,
        load: &Instruction,
        first_entry: Option<u64>,
        code: &mut Code,
    ) -> Result<(), Unencodable> {
        let mut load = *raw(load);
        if first_entry.is_some() {
            load.set_code(Opcode::Movsxd_r64_rm32);
            load.set_memory_index_scale(4);
        }
        load.set_memory_displ_size(8);
        let (bytes, field) = assemble(&load, 0)?;
        let offset = code.offset() + field as u32;
        code.references.push(Reference { offset, encoding: Encoding::Shift, referent: Referent::Target });
        code.bytes.extend(bytes);
        let Some(address) = first_entry else { return Ok(()) };
        let first_entry = MemoryOperand::with_base_displ(Named::RIP, address as i64);
        let sum = iced_x86::Instruction::with2(Opcode::Add_r64_rm64, load.op0_register(), first_entry);
        put(&sum.map_err(|_| Unencodable)?, code)
    }

    /// The `gs` base selects the thread's shard.
    fn count(&self, is_sharded: bool, live_flags: Mask, code: &mut Code) {
        let access = |opcode: u8, code: &mut Code| {
            put_with_target(&[GS, 0x48, opcode, 0x05][usize::from(!is_sharded)..], FAR, code);
        };
        if live_flags & ABI.counter_flags == 0 {
            return access(0xff, code); // inc qword [counter]
        }
        step_over_red_zone(code);
        code.bytes.push(0x50); // push rax
        note_depth(RED_ZONE + 8, code);
        access(0x8b, code); // mov rax, [counter]
        code.bytes.extend([0x48, 0x8d, 0x40, 0x01]); // lea rax, [rax + 1]
        access(0x89, code); // mov [counter], rax
        code.bytes.push(0x58); // pop rax
        note_depth(RED_ZONE, code);
        restore_stack(RED_ZONE, code);
    }

    fn call_hook(&self, code: &mut Code) {
        step_over_red_zone(code);
        self.call(code);
        restore_stack(RED_ZONE, code);
    }

    fn record(
        &self,
        branch: &Instruction,
        site: u32,
        has_pad: bool,
        code: &mut Code,
    ) -> Result<(), Unencodable> {
        let mut push = operand_of(raw(branch));
        push.set_code(Opcode::Push_rm64);
        let is_on_stack = push.memory_base() == Named::RSP;
        let is_fixed = push.memory_base() == Named::RIP || is_on_stack && push.memory_index() == Named::None;
        let may_throw =
            has_pad && branch.control().is_call() && push.op0_kind() == OpKind::Memory && !is_fixed;
        if may_throw {
            // This word is free: the call is about to put its return address there.
            put(&push, code)?;
            note_depth(8, code);
            code.bytes.extend([0x48, 0x8d, 0x64, 0x24, 0x88]); // lea rsp, [rsp - 120]
            note_depth(RED_ZONE, code);
        } else {
            step_over_red_zone(code);
        }
        if is_on_stack {
            push.set_memory_displacement64(push.memory_displacement64().wrapping_add(RED_ZONE.into()));
            push.set_memory_displ_size(8);
        }
        put(&push, code)?;
        note_depth(RED_ZONE + 8, code);
        code.bytes.push(0x68); // push site
        code.bytes.extend(site.to_le_bytes());
        note_depth(RED_ZONE + 16, code);
        self.call(code);
        restore_stack(RED_ZONE + 16, code);
        Ok(())
    }

    fn far_field(&self, branch: &[u8]) -> Option<(u8, Encoding)> {
        let size = branch.len() as u8;
        (u32::from(size) >= JUMPS[1].size).then(|| (size - 4, FAR))
    }
}

/// An indirect branch without the prefixes that mean something only on a branch.
pub(super) fn operand_of(branch: &iced_x86::Instruction) -> iced_x86::Instruction {
    let mut plain = *branch;
    plain.set_has_repne_prefix(false);
    if !is_thread_local(&plain) {
        plain.set_segment_prefix(Named::None);
    }
    plain
}

/// `lea rsp, [rsp - 128]`.
fn step_over_red_zone(code: &mut Code) {
    code.bytes.extend([0x48, 0x8d, 0x64, 0x24, 0x80]);
    note_depth(RED_ZONE, code);
}

/// `lea rsp, [rsp + depth]`.
fn restore_stack(depth: u32, code: &mut Code) {
    code.bytes.extend([[0x48, 0x8d, 0xa4, 0x24], depth.to_le_bytes()].as_flattened());
    note_depth(0, code);
}

fn note_depth(depth: u32, code: &mut Code) {
    code.stack_depths.push((code.offset(), depth));
}

/// Appends `opcode` and a field for the distance to the target.
fn put_with_target(opcode: &[u8], encoding: Encoding, code: &mut Code) {
    code.bytes.extend_from_slice(opcode);
    code.references.push(Reference { offset: code.offset(), encoding, referent: Referent::Target });
    code.bytes.extend_from_slice(if encoding == NEAR { &[0] } else { &[0; 4] });
}

/// Appends an instruction that names `address` by the distance at `field`, which counts from its end.
fn put_relative(bytes: &[u8], field: usize, address: u64, code: &mut Code) {
    code.references.push(Reference {
        offset: code.offset() + field as u32,
        encoding: Encoding::Distance { size: 4, bias: (bytes.len() - field) as u8 },
        referent: Referent::Input(address),
    });
    code.bytes.extend_from_slice(bytes);
}

fn put(instruction: &iced_x86::Instruction, code: &mut Code) -> Result<(), Unencodable> {
    let address = (instruction.memory_base() == Named::RIP).then(|| instruction.memory_displacement64());
    let (bytes, field) = assemble(instruction, address.unwrap_or(0))?;
    match address {
        Some(address) => put_relative(&bytes, field, address, code),
        None => code.bytes.extend(bytes),
    }
    Ok(())
}

/// The bytes of `instruction` at `address`, and the offset of its displacement.
fn assemble(instruction: &iced_x86::Instruction, address: u64) -> Result<(Vec<u8>, usize), Unencodable> {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, address).map_err(|_| Unencodable)?;
    let field = encoder.get_constant_offsets().displacement_offset();
    Ok((encoder.take_buffer(), field))
}
