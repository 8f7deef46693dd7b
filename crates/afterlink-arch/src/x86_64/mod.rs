//! x86-64 with the System V ABI, decoded and encoded by iced-x86.

mod encode;
mod fingerprint;
mod idioms;
mod instruction;
mod rename;
mod return_address;
mod tables;

use std::ops::ControlFlow;

use iced_x86::{Code, DecoderOptions, RflagsBits};

pub(crate) use self::instruction::Instruction;
use crate::{Abi, Arch, Control, DecoderForm, Form, Mask, Register, TableLoad};

const RAX: Register = Register(0);
const RCX: Register = Register(1);
const RDX: Register = Register(2);
const RSP: Register = Register(4);
const RBP: Register = Register(5);
const RSI: Register = Register(6);
const RDI: Register = Register(7);
const R11: Register = Register(11);

const STATUS_FLAGS: Mask =
    (RflagsBits::OF | RflagsBits::SF | RflagsBits::ZF | RflagsBits::AF | RflagsBits::CF | RflagsBits::PF)
        as Mask;

const ABI: Abi = Abi {
    register_names: &[
        "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
        "r14", "r15",
    ],
    dwarf_numbers: &[0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15],
    stack_pointer: RSP,
    frame_pointer: RBP,
    link_register: 0,
    platform_register: 0,
    arguments: &[RDI, RSI, RDX, RCX, Register(8), Register(9)],
    // `rbx`, `rsp`, `rbp` and `r12` to `r15`.
    callee_saved: 0xf038,
    results: RAX.mask() | RDX.mask(),
    scratch: RAX.mask() | Register(10).mask() | R11.mask(),
    flags: STATUS_FLAGS,
    order_flags: (RflagsBits::CF | RflagsBits::SF) as Mask,
    counter_flags: STATUS_FLAGS & !(RflagsBits::CF as Mask),
    system_call_number: RAX,
    // `mprotect` and `pkey_mprotect`.
    protecting_calls: &[10, 329],
    // `clone`, `fork` and `clone3`.
    spawning_calls: &[56, 57, 435],
    abort_signature: &0x5305_3053u32.to_le_bytes(),
    instruction_alignment: 1,
    function_alignment: 16,
    patch_size: 5,
    landing_marker_size: 4,
    stub_length: 3,
    has_short_branches: false,
    cache_line: 64,
    trap_byte: 0xcc,
};

pub(crate) struct X86_64;

impl Arch for X86_64 {
    fn abi(&self) -> &'static Abi {
        &ABI
    }

    #[inline]
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> crate::Decoder<'a> {
        crate::Decoder(DecoderForm::X86_64(Decoder(decoder(bytes, address))))
    }

    fn table_load(&self, block: &[crate::Instruction]) -> Option<TableLoad> {
        tables::find_load(block)
    }

    fn fetches_return_address(&self, bytes: &[u8]) -> bool {
        return_address::is_fetched(bytes)
    }

    fn renaming(&self) -> &'static dyn crate::Rename {
        &Self
    }

    fn ends_with_system_call(&self, code: &[u8]) -> bool {
        code.ends_with(&[0x0f, 0x05])
    }

    /// glibc's allocator jumps over a `lock` prefix while the process has one thread.
    #[inline]
    fn without_prefix(
        &self,
        branch: &crate::Instruction,
        next: &crate::Instruction,
        bytes: &[u8],
    ) -> Option<crate::Instruction> {
        const LOCK: u8 = 0xf0;
        let unlocked = next.address() + 1;
        let rest = bytes.strip_prefix(&[LOCK]).filter(|_| branch.control() == Control::Branch(unlocked))?;
        self.decode(rest, unlocked).next()
    }

    fn clear_distance(&self, instruction: &crate::Instruction, bytes: &mut [u8]) {
        let fields = fields_of(bytes);
        let (start, size) = match instruction.relative_address() {
            Some(_) => (fields.displacement_offset(), fields.displacement_size()),
            None => (fields.immediate_offset(), fields.immediate_size()),
        };
        bytes[start..][..size].fill(0);
    }
}

pub(crate) struct Decoder<'a>(iced_x86::Decoder<'a>);

impl Decoder<'_> {
    #[inline]
    pub fn visit<B>(
        mut self,
        mut visit: impl FnMut(&crate::Instruction) -> ControlFlow<B, usize>,
    ) -> ControlFlow<B> {
        let mut instruction = crate::Instruction(Form::X86_64(Instruction(iced_x86::Instruction::new())));
        while self.0.can_decode() {
            let Form::X86_64(Instruction(raw)) = &mut instruction.0 else { unreachable!("it was made so") };
            self.0.decode_out(raw);
            let skipped = visit(&instruction)?;
            self.0.set_ip(self.0.ip().wrapping_add(skipped as u64));
            if self.0.set_position(self.0.position() + skipped).is_err() {
                break;
            }
        }
        ControlFlow::Continue(())
    }

    pub fn append_to(mut self, list: &mut Vec<crate::Instruction>) {
        while self.0.can_decode() {
            let slot =
                list.push_mut(crate::Instruction(Form::X86_64(Instruction(iced_x86::Instruction::new()))));

            if let Form::X86_64(Instruction(raw)) = &mut slot.0 {
                self.0.decode_out(raw);
            }
        }
    }
}

impl Iterator for Decoder<'_> {
    type Item = Instruction;

    #[inline]
    fn next(&mut self) -> Option<Instruction> {
        self.0.can_decode().then(|| Instruction(self.0.decode()))
    }
}

#[inline]
fn decoder(bytes: &[u8], address: u64) -> iced_x86::Decoder<'_> {
    iced_x86::Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// Where the constants lie in the instruction that `bytes` hold.
fn fields_of(bytes: &[u8]) -> iced_x86::ConstantOffsets {
    let mut decoder = decoder(bytes, 0);
    let instruction = decoder.decode();
    decoder.get_constant_offsets(&instruction)
}

#[inline]
fn raw(instruction: &crate::Instruction) -> &iced_x86::Instruction {
    let Form::X86_64(Instruction(raw)) = &instruction.0 else { unreachable!("a file is for one processor") };
    raw
}

/// The general register of which `register` is part.
#[inline]
fn general(register: iced_x86::Register) -> Option<Register> {
    register.is_gpr().then(|| Register(register.full_register().number() as u8))
}

/// The name of the low `bytes` bytes of `register`, which must be 4 or 8.
fn sized(register: Register, bytes: u8) -> iced_x86::Register {
    let first = if bytes == 4 { iced_x86::Register::EAX } else { iced_x86::Register::RAX };
    first + u32::from(register.0)
}

/// Whether the memory operand is relative to `fs` or `gs`. Other segment prefixes move nothing.
fn is_thread_local(instruction: &iced_x86::Instruction) -> bool {
    matches!(instruction.segment_prefix(), iced_x86::Register::FS | iced_x86::Register::GS)
}

fn is_system_call(instruction: &iced_x86::Instruction) -> bool {
    instruction.code() == Code::Syscall
}
