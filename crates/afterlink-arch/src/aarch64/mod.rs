//! AArch64 with the procedure call standard of Linux. Only listings use another crate's decoder.

mod access;
mod decoder;
mod effects;
mod encode;
mod field;
mod idioms;
mod instruction;
mod operation;
mod rename;
mod tables;
mod word;

use std::collections::BTreeSet;
use std::ops::Range;

pub(crate) use self::decoder::Decoder;
pub(crate) use self::instruction::Instruction;
use self::word::Word;
use crate::code::aarch64::{Field, PAGE};
use crate::{Abi, Arch, DecoderForm, Form, Mask, Register, TableLoad};

const X8: Register = Register(8);
/// Linkers' stubs may change these two at any call.
const X16: Register = Register(16);
const X17: Register = Register(17);
const FP: Register = Register(29);
/// The link register, where a call leaves its return address.
const LR: Register = Register(30);
const SP: Register = Register(31);

const N: Mask = 8;
const Z: Mask = 4;
const C: Mask = 2;
const V: Mask = 1;
const NZCV: Mask = N | Z | C | V;

const ABI: Abi = Abi {
    register_names: &[
        "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
        "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29",
        "x30", "sp",
    ],
    dwarf_numbers: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27,
        28, 29, 30, 31,
    ],
    stack_pointer: SP,
    frame_pointer: FP,
    link_register: LR.mask(),
    platform_register: Register(18).mask(),
    // The last one says where a large result goes.
    arguments: &[
        Register(0),
        Register(1),
        Register(2),
        Register(3),
        Register(4),
        Register(5),
        Register(6),
        Register(7),
        X8,
    ],
    // `x19` to `x29`.
    callee_saved: 0x7ff << 19 | SP.mask(),
    results: 0b11,
    // `x9` to `x18`.
    scratch: 0x3ff << 9 | LR.mask(),
    flags: NZCV,
    order_flags: N | C,
    counter_flags: 0,
    system_call_number: X8,
    // `mprotect` and `pkey_mprotect`.
    protecting_calls: &[226, 288],
    // `clone` and `clone3`.
    spawning_calls: &[220, 435],
    abort_signature: &0xd428_bc00u32.to_le_bytes(),
    instruction_alignment: 4,
    function_alignment: 16,
    patch_size: 4,
    landing_marker_size: 4,
    stub_length: 6,
    has_short_branches: true,
    cache_line: 64,
    trap_byte: 0,
};

pub(crate) struct AArch64;

impl Arch for AArch64 {
    fn abi(&self) -> &'static Abi {
        &ABI
    }

    #[inline]
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> crate::Decoder<'a> {
        crate::Decoder(DecoderForm::AArch64(Decoder::new(bytes, address)))
    }

    fn table_load(&self, block: &[crate::Instruction]) -> Option<TableLoad> {
        tables::find_load(block)
    }

    fn fetches_return_address(&self, bytes: &[u8]) -> bool {
        idioms::fetches_return_address(bytes)
    }

    fn ends_with_system_call(&self, code: &[u8]) -> bool {
        code.last_chunk().is_some_and(|&last| Word::new(last).is_system_call())
    }

    fn without_prefix(
        &self,
        _: &crate::Instruction,
        _: &crate::Instruction,
        _: &[u8],
    ) -> Option<crate::Instruction> {
        None
    }

    fn clear_distance(&self, instruction: &crate::Instruction, bytes: &mut [u8]) {
        let word = own(instruction).word;
        if let Some(field) = Field::of(word) {
            bytes.copy_from_slice(&(word.0 & !field.mask()).to_le_bytes());
        }
    }

    fn named_pages(&self, code: &[u8], address: u64) -> Vec<Range<u64>> {
        let mut pages = BTreeSet::new();
        for (word, offset) in Word::all_in(code).zip((0..).step_by(4)) {
            if word.is_adrp() && !decoder::is_used_up(Word::all_in(&code[offset..])) {
                pages.extend(word.target(address + offset as u64));
            }
        }
        pages.into_iter().map(|page| page..page.saturating_add(PAGE)).collect()
    }

    fn is_misplaced(&self, code: &[u8], address: u64) -> bool {
        idioms::meets_erratum(code, address)
    }

    fn renaming(&self) -> &'static dyn crate::Rename {
        &Self
    }

    fn landing_marker(&self) -> Option<crate::Instruction> {
        Some(Instruction::plain(0, Word::BTI_J).into())
    }
}

impl From<Instruction> for crate::Instruction {
    #[inline]
    fn from(instruction: Instruction) -> Self {
        Self(Form::AArch64(instruction))
    }
}

#[inline]
fn own(instruction: &crate::Instruction) -> &Instruction {
    let Form::AArch64(own) = &instruction.0 else { unreachable!("a file is for one processor") };
    own
}
