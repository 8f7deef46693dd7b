//! The forms of loads and stores. Only ordinary ones are transfers. Those that are ordered, atomic or of structures are
//! effects.

use super::decode::{Code, effect, pure};
use super::form::{Form, Source, Transfer};
use super::registers::{FLAGS, GENERAL, OTHER, SP, set_of};

pub fn form(code: Code) -> Form {
    let (base, value, status) = (set_of(code.register_or_sp(5)), code.registers(&[0]), code.registers(&[16]));
    match (code.field(28, 2), code.has(26), code.has(24)) {
        (0, true, _) if code.has(23) => effect(base | status, base, 1 << OTHER),
        (0, true, _) => effect(base, 0, 1 << OTHER),
        (0, false, false) => {
            let pair = value | if code.has(21) { code.registers(&[10]) } else { 0 };
            match (code.has(23), code.has(22), code.has(21)) {
                (true, _, true) => effect(base | value | status, status, 0),
                (false, _, true) if !code.has(31) => unknown(code),
                (_, true, _) => effect(base, pair, 0),
                (true, false, _) => effect(base | pair, 0, 0),
                (false, false, _) => effect(base | pair, status, 0),
            }
        }
        (1, _, false) => literal(code),
        (2, ..) => pair(code),
        (3, false, false) if code.has(21) && code.field(10, 2) == 0 => match code.field(12, 4) {
            0..=8 => effect(base | status, value, 0),
            12 => effect(base, value, 0),
            _ => effect(GENERAL, 0, (0xff << code.field(0, 5) | status | status << 1) & GENERAL & !(1 << SP)),
        },
        (3, ..) => single(code),
        _ => unknown(code),
    }
}

/// It may use any register that it names, and the one after, and may step its base.
fn unknown(code: Code) -> Form {
    let named = code.registers(&[0, 16]);
    let all = (named | named << 1) & !(1 << SP) | set_of(code.register_or_sp(5));
    // The three steps of `cpy` and `set` hand flags on.
    let step = if code.field(22, 2) == 3 { code.field(14, 2) } else { code.field(22, 2) };
    match (code.0 & 0x3b20_0c00 == 0x1900_0400, step) {
        (true, 0) => effect(all, FLAGS, all),
        (true, _) => effect(all | FLAGS, 0, all),
        _ => effect(all, 0, all | 1 << OTHER),
    }
}

/// A transfer of the register at bit 0, whose size is 2 to the power of `scale`.
fn transfer(code: Code, is_load: bool, scale: u32) -> Transfer {
    Transfer {
        is_load,
        registers: (code.field(0, 5), None),
        is_vector: code.has(26),
        size: 1 << scale,
        signed_to: None,
        base: code.register_or_sp(5),
        offset: Source::Constant(0),
        step: None,
    }
}

/// `mode` is 1 if the base steps after the access, and 3 if it does before.
fn at_offset(transfer: Transfer, offset: i64, mode: u32) -> Form {
    let step = (mode & 1 == 1).then_some(offset);
    let offset = Source::Constant(if mode == 1 { 0 } else { offset as u64 });
    Form::Transfer(Transfer { offset, step, ..transfer })
}

fn literal(code: Code) -> Form {
    let (scale, signed_to) = match (code.field(30, 2), code.has(26)) {
        (3, _) => return pure(0, 0),
        (2, false) => (2, Some(64)),
        (opcode, _) => (2 + opcode, None),
    };
    at_offset(
        Transfer { base: None, signed_to, ..transfer(code, true, scale) },
        4 * code.signed_field(5, 19),
        0,
    )
}

fn pair(code: Code) -> Form {
    let (scale, signed_to) = match (code.field(30, 2), code.has(26)) {
        (1, false) if code.has(22) => (2, Some(64)),
        (1, false) | (3, _) => {
            let all = code.registers(&[0, 10]) | set_of(code.register_or_sp(5));
            return effect(all, 0, all | 1 << OTHER);
        }
        (opcode, false) => (2 + opcode / 2, None),
        (opcode, true) => (2 + opcode, None),
    };
    let registers = (code.field(0, 5), Some(code.field(10, 5)));
    let both = Transfer { registers, signed_to, ..transfer(code, code.has(22), scale) };
    at_offset(both, code.signed_field(15, 7) << scale, code.field(23, 2))
}

fn single(code: Code) -> Form {
    let (size, opcode, mode) = (code.field(30, 2), code.field(22, 2), code.field(10, 2));
    if !code.has(24) && code.has(21) && mode != 2 {
        return unknown(code);
    }
    let transfer = match (opcode, code.has(26)) {
        (0 | 1, _) => transfer(code, opcode == 1, size),
        (_, true) => transfer(code, opcode == 3, 4),
        // A prefetch never faults.
        (_, false) if size == 3 => {
            let index = if !code.has(24) && code.has(21) { code.registers(&[16]) } else { 0 };
            return pure(set_of(code.register_or_sp(5)) | index, 0);
        }
        (_, false) => {
            Transfer { signed_to: Some(if opcode == 2 { 64 } else { 32 }), ..transfer(code, true, size) }
        }
    };
    let scale = transfer.size.ilog2();
    match (code.has(24), code.has(21)) {
        (true, _) => at_offset(transfer, i64::from(code.field(10, 12)) << scale, 0),
        (false, false) => at_offset(transfer, code.signed_field(12, 9), mode),
        (false, true) => {
            Form::Transfer(Transfer { offset: code.extended(scale * code.field(12, 1)), ..transfer })
        }
    }
}
