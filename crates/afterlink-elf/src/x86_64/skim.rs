//! The sizes of the commonest instructions, which scans pass over.
//!
//! A full decoder takes an unpredictable branch for each instruction. This takes tables and arithmetic.

use crate::Plain;

/// What an opcode says about its instruction.
#[derive(Clone, Copy)]
struct Form {
    /// One bit for each value of bits 3 to 5 of the next byte with which it is plain.
    extensions: u8,
    has_operand_byte: bool,
    immediate: u8,
    sets_flags: bool,
}

const ESCAPE: u64 = 0x0f;
const LEA: usize = 0x8d;

/// By the opcode, plus 256 if it follows [`ESCAPE`].
const fn form(opcode: usize) -> Form {
    // Of the arithmetic with a constant, `adc` and `sbb` read the carry.
    const WITHOUT_CARRY: u8 = 0b1111_0011;
    let (extensions, has_operand_byte, immediate, sets_flags) = match opcode {
        0x10..0x20 => (0, false, 0, false),
        ..0x40 if opcode % 8 < 4 => (!0, true, 0, true),
        ..0x40 if opcode % 8 == 4 => (!0, false, 1, true),
        ..0x40 if opcode % 8 == 5 => (!0, false, 4, true),
        0x50..0x60 => (!0, false, 0, false),
        0x80 | 0x83 => (WITHOUT_CARRY, true, 1, true),
        0x81 => (WITHOUT_CARRY, true, 4, true),
        0x84 | 0x85 => (!0, true, 0, true),
        0xa8 => (!0, false, 1, true),
        0xf6 => (1, true, 1, true),
        0xc6 => (1, true, 1, false),
        0xc7 => (1, true, 4, false),
        0x63 | 0x88..=0x8b | LEA => (!0, true, 0, false),
        // `movups`, `movaps`, `xorps`, `movzx` and `movsx`.
        0x110 | 0x111 | 0x128 | 0x129 | 0x157 | 0x1b6 | 0x1b7 | 0x1be | 0x1bf => (!0, true, 0, false),
        _ => (0, false, 0, false),
    };
    Form { extensions, has_operand_byte, immediate, sets_flags }
}

static FORMS: [Form; 512] = {
    let (mut forms, mut opcode) = ([form(0); 512], 0);
    while opcode < forms.len() {
        forms[opcode] = form(opcode);
        opcode += 1;
    }
    forms
};

pub(super) fn skim(code: &[u8], fixed_address: bool) -> Option<Plain> {
    let window = code.first_chunk()?;
    let mut bytes = u64::from_le_bytes(*window);
    let rex = u8::from(bytes & 0xf0 == 0x40);
    bytes >>= 8 * rex;
    let escape = u8::from(bytes & 0xff == ESCAPE);
    let [opcode, operand, index, ..] = (bytes >> (8 * escape)).to_le_bytes();
    let opcode = usize::from(escape) << 8 | usize::from(opcode);
    let form = FORMS[opcode];

    let (mode, base) = (operand >> 6, operand & 7);
    let in_memory = form.has_operand_byte & (mode != 3);
    let has_index = in_memory & (base == 4);
    let is_relative = in_memory & (mode == 0) & (base == 5);
    let is_long = in_memory & (mode == 2) | has_index & (mode == 0) & (index & 7 == 5);
    let displacement = u8::from(in_memory & (mode == 1)) + 4 * u8::from(is_long);
    let size = rex
        + escape
        + 1
        + u8::from(form.has_operand_byte)
        + u8::from(has_index)
        + displacement
        + form.immediate;

    let is_plain = (form.extensions >> (operand >> 3 & 7) & 1 != 0)
        & !is_relative
        & (in_memory | (opcode != LEA))
        & !(fixed_address & (is_long | (form.immediate == 4)))
        & (usize::from(size) <= code.len());
    if is_plain { Some(Plain { size, sets_flags: form.sets_flags, jump: None }) } else { jump(window) }
}

fn jump(code: &[u8; 8]) -> Option<Plain> {
    let (size, distance) = match *code {
        [0x70..=0x7f | 0xeb, short, ..] => (2, (short as i8).into()),
        [0x0f, 0x80..=0x8f, a, b, c, d, ..] => (6, i32::from_le_bytes([a, b, c, d])),
        [0xe9, a, b, c, d, ..] => (5, i32::from_le_bytes([a, b, c, d])),
        _ => return None,
    };
    Some(Plain { size, sets_flags: false, jump: Some(distance.checked_add(size.into())?) })
}

#[cfg(test)]
mod tests {
    use iced_x86::{Decoder, DecoderOptions, FlowControl, Register, RflagsBits as Flags};

    const STATUS: u32 = Flags::OF | Flags::SF | Flags::ZF | Flags::AF | Flags::CF | Flags::PF;

    #[test]
    fn all_that_is_skimmed_is_plain_to_a_full_decoder() {
        let mut skimmed = 0;
        for prefix in [&[][..], &[0x0f], &[0x40], &[0x48], &[0x47], &[0x4f], &[0x41, 0x0f], &[0x4c, 0x0f]] {
            for (opcode, index) in (0..=u16::MAX).flat_map(|it| [(it, 0x25), (it, 0xc4)]) {
                let code = [prefix, &opcode.to_be_bytes(), &[index], &[0x11; 12]].concat();
                let Some(plain) = super::skim(&code, false) else { continue };
                let mut decoder = Decoder::new(64, &code, DecoderOptions::NONE);
                let full = decoder.decode();
                if let Some(distance) = plain.jump {
                    assert!(full.is_jcc_short_or_near() || full.is_jmp_short_or_near(), "{code:02x?}");
                    assert_eq!((full.len(), full.near_branch_target()), (plain.size.into(), distance as u64));
                    continue;
                }
                let fields = decoder.get_constant_offsets(&full);
                let is_wide = fields.displacement_size() >= 4 || fields.immediate_size() >= 4;
                assert!(
                    full.len() == plain.size.into()
                        && full.flow_control() == FlowControl::Next
                        && !full.is_ip_rel_memory_operand()
                        && full.segment_prefix() == Register::None
                        && full.rflags_read() == 0
                        && full.rflags_modified() == if plain.sets_flags { STATUS } else { 0 }
                        && super::skim(&code, true).is_none() == is_wide
                        && super::skim(&code[..full.len() - 1], false).is_none(),
                    "{code:02x?}"
                );
                skimmed += 1;
            }
        }
        assert!(skimmed > 100_000, "{skimmed}");
    }
}
