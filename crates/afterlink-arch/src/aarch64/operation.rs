//! What an instruction computes, in the terms that all processors share. Those have two operands, of which the first
//! takes the result, so most instructions with three are not described.

use super::access::{Access, Kind};
use super::word::{Group, Word};
use super::{FP, SP};
use crate::{Bits, Memory, Operand, Operation};

pub(super) fn of(word: Word) -> Operation {
    match word.group() {
        Group::Immediate => with_constant(word),
        Group::Register if !word.bit(28) => with_registers(word),
        Group::Memory => Access::of(word).map_or_else(|| of_literal(word), |access| of_access(word, access)),
        Group::Branch if word == Word::RET => Operation::Return,
        Group::Branch if word.is(0xffff_fc1f, 0xd61f_0000) => Operation::JumpTo(operand(word, 5, 8)),
        // `mrs` of `nzcv`.
        Group::Branch if word.is(!0x1f, 0xd53b_4200) => Operation::PushFlags,
        _ => Operation::Other,
    }
}

fn operand(word: Word, low: u32, bytes: u8) -> Operand {
    word.or_zero(low).map_or(Operand::Constant(0), |register| Operand::Register(register, bytes))
}

/// The constant of `add` or `sub`.
fn summand(word: Word) -> u64 {
    u64::from(word.bits(21, 10)) << (12 * word.bits(22, 22))
}

fn with_constant(word: Word) -> Operation {
    let (width, has_result) = (word.width(), word.or_zero(0).is_some());
    let [to, from] = [0, 5].map(|low| Operand::Register(word.or_sp(low), width));
    let moves = |value: u64| Operation::Move(to, Operand::Constant(value & Bits::Low(width).mask()));
    let wide = u64::from(word.bits(20, 5)) << (16 * word.bits(22, 21));
    match (word.bits(25, 23), word.bits(30, 29)) {
        (0b000 | 0b001, _) if word.is_adr() && has_result => Operation::LoadAddress(word.or_sp(0)),
        (0b010, 0b11) if !has_result => Operation::Compare(from, Operand::Constant(summand(word))),
        (0b010, 0b01) if !has_result && summand(word) != 0 => {
            Operation::Compare(from, Operand::Constant(summand(word).wrapping_neg()))
        }
        (0b010, 0b01) if !has_result => Operation::Other,
        (0b010, 0b00) if summand(word) == 0 && to != from => Operation::Move(to, from),
        (0b010, 0b00 | 0b01) if to == from => Operation::Add(to, Operand::Constant(summand(word))),
        (0b010, 0b10 | 0b11) if to == from => Operation::Subtract(to, Operand::Constant(summand(word))),
        (0b010, 0b00 | 0b10) if width == 8 => Operation::LoadAddress(word.or_sp(0)),
        (0b100, opcode) if let Some(constant) = word.logical_constant() => match operand(word, 5, width) {
            from if opcode == 0b11 && !has_result => Operation::Test(from, Operand::Constant(constant)),
            Operand::Constant(_) if opcode == 0b01 => moves(constant),
            from if from == to && opcode != 0b10 => Operation::Combine(to, Operand::Constant(constant)),
            _ => Operation::Other,
        },
        (0b101, 0b00) if has_result => moves(!wide),
        (0b101, 0b10) if has_result => moves(wide),
        _ => Operation::Other,
    }
}

fn with_registers(word: Word) -> Operation {
    let [to, first, second] = [0, 5, 16].map(|low| operand(word, low, word.width()));
    let (has_result, is_unshifted) = (word.or_zero(0).is_some(), word.is(0x0020_fc00, 0));
    match (word.bit(24), word.bits(30, 29)) {
        (true, 0b00) if has_result && word.bit(31) && !(is_unshifted && to == first) => {
            Operation::LoadAddress(word.or_sp(0))
        }
        _ if !is_unshifted => Operation::Other,
        (false, 0b01) if has_result && first == Operand::Constant(0) => Operation::Move(to, second),
        (false, 0b11) if !has_result => Operation::Test(first, second),
        (true, 0b11) if !has_result => Operation::Compare(first, second),
        (true, 0b00 | 0b01) if has_result && to == first => Operation::Add(to, second),
        (true, 0b10 | 0b11) if has_result && to == first => Operation::Subtract(to, second),
        (true, 0b10 | 0b11) if has_result => Operation::Difference(to, first, second),
        _ => Operation::Other,
    }
}

fn of_literal(word: Word) -> Operation {
    match word.or_zero(0) {
        Some(register) if !word.bit(31) && !word.bit(26) => {
            Operation::Move(Operand::Register(register, 4 << word.bits(30, 30)), Operand::Memory)
        }
        _ => Operation::Other,
    }
}

fn of_access(word: Word, access: Access) -> Operation {
    let Kind::Integer(bytes) = access.kind else { return Operation::Other };
    let is_single = access.size == u16::from(bytes) && !access.updates_base;
    let is_on_stack = bytes == 8 && [SP, FP].contains(&access.base);
    match word.bit(22) {
        false if is_single => Operation::Move(Operand::Memory, operand(word, 0, bytes)),
        false if is_on_stack => Operation::Save(access.sources),
        true if is_on_stack && !is_single => Operation::Restore(access.results),
        true if is_single && bytes >= 4 && access.results != 0 => {
            Operation::Move(operand(word, 0, bytes), Operand::Memory)
        }
        _ => Operation::Other,
    }
}

/// The memory that `word` reaches through registers, or the sum that it computes as if it did.
pub(super) fn memory(word: Word) -> Option<Memory> {
    let sum = |base, index, displacement| Memory {
        base,
        index,
        displacement,
        may_be_address: false,
        size: 0,
        is_accessed: false,
    };
    if let Some(Access { base, index, offset, size, kind, .. }) = Access::of(word) {
        return Some(Memory { size, is_accessed: kind != Kind::Prefetch, ..sum(Some(base), index, offset) });
    }
    match (word.group(), of(word)) {
        (Group::Register, Operation::LoadAddress(_)) => {
            let base = if word.bit(21) { Some(word.or_sp(5)) } else { word.or_zero(5) };
            Some(sum(base, word.or_zero(16), 0))
        }
        (_, Operation::LoadAddress(_)) if !word.is_adr() => {
            let distance = summand(word) as i64;
            Some(sum(Some(word.or_sp(5)), None, if word.bit(30) { -distance } else { distance }))
        }
        _ => None,
    }
}
