//! What an instruction does to the general registers and to the flags.
//!
//! A write to a general register always leaves nothing of its old value. An instruction that keeps some bits, such as
//! `movk`, reads the register too.

use super::access::Access;
use super::word::{CONDITIONS, Group, Word};
use super::{C, LR, NZCV, Register, SP, X16, X17};
use crate::{Control, Effect, Mask};

fn certain(reads: Mask, writes: Mask) -> Effect {
    Effect { reads, writes, always_writes: writes }
}

fn possible(reads: Mask, writes: Mask) -> Effect {
    Effect { reads, writes, always_writes: 0 }
}

pub(super) fn on_registers(word: Word) -> Effect {
    match word.group() {
        Group::Immediate => with_constant(word),
        Group::Register => with_registers(word),
        Group::Branch => of_branch(word),
        Group::Memory => match Access::of(word) {
            Some(access) => access.effect(),
            None if word.bit(26) || word.bits(31, 30) == 3 => Effect::default(),
            None => certain(0, word.set(0)),
        },
        Group::Vector => of_vector(word),
        // Any field may name a general register, and SME selects by `w8` to `w15`. Only `addvl` and its like set `sp`.
        Group::Scalable => {
            let (sizes_frame, selectors) = (word.is(0xffa0_f000, 0x0420_5000), 0xff00);
            let reads = word.set(0) | word.or_sp(5).mask() | word.or_sp(16).mask() | selectors;
            possible(reads, if sizes_frame { word.or_sp(0).mask() } else { word.set(0) })
        }
        Group::Reserved => Effect::default(),
    }
}

/// The destination of an instruction that can set the stack pointer unless it sets the flags.
fn destination(word: Word, sets_flags: bool) -> Mask {
    if sets_flags { word.set(0) } else { word.or_sp(0).mask() }
}

fn with_constant(word: Word) -> Effect {
    let (to, from) = (word.set(0), word.set(5));
    match word.bits(25, 23) {
        0b010 => certain(word.or_sp(5).mask(), destination(word, word.bit(29))),
        0b011 if !word.bit(22) => certain(word.or_sp(5).mask(), word.or_sp(0).mask()),
        0b100 => certain(from, destination(word, word.bits(30, 29) == 0b11)),
        // `movk` and `bfm`.
        0b101 if word.bits(30, 29) == 0b11 => certain(to, to),
        0b110 if word.bits(30, 29) == 0b01 => certain(from | to, to),
        0b011 | 0b110 => certain(from, to),
        0b111 => certain(from | word.set(16), to),
        _ => certain(0, to),
    }
}

fn with_registers(word: Word) -> Effect {
    let (to, first, second) = (word.set(0), word.set(5), word.set(16));
    let with_sp = word.or_sp(5).mask() | word.or_sp(16).mask();
    match (word.bit(28), word.bits(24, 21)) {
        (false, form) if form & 0b1001 == 0b1001 => {
            certain(word.or_sp(5).mask() | second, destination(word, word.bit(29)))
        }
        (true, 0b0000) if word.bits(15, 13) == 0b001 => certain(with_sp, word.or_sp(0).mask()),
        // `rmif` and `setf8`.
        (true, 0b0000) if word.bits(15, 10) != 0 => certain(first, 0),
        (true, 0b0010) => certain(first | if word.bit(11) { 0 } else { second }, 0),
        // Signing and authenticating a pointer.
        (true, 0b0110) if word.bit(30) && word.bit(16) => certain(to | word.or_sp(5).mask(), to),
        (true, 0b0110) if word.bit(30) => certain(first, to),
        // `irg`, then `subp`, `gmi` and `pacga`.
        (true, 0b0110) if word.bits(15, 10) == 4 => certain(with_sp, word.or_sp(0).mask()),
        (true, 0b0110) if [0, 5, 12].contains(&word.bits(15, 10)) => certain(with_sp, to),
        (true, 0b1000..) => certain(first | second | word.set(10), to),
        _ => certain(first | second, to),
    }
}

fn of_branch(word: Word) -> Effect {
    let modifier = if word.bit(24) { word.or_sp(0).mask() } else { 0 };
    match word.control(0) {
        Control::Call(_) => certain(0, LR.mask()),
        Control::IndirectCall => certain(word.set(5) | modifier, LR.mask()),
        Control::IndirectJump => certain(word.set(5) | modifier, 0),
        Control::Return if word.bit(11) => certain(LR.mask() | SP.mask(), 0),
        Control::Return => certain(word.set(5), 0),
        Control::Branch(_) => {
            certain(word.condition().and_then(|it| it.register()).map_or(0, Register::mask), 0)
        }
        Control::Next if word.is_system_call() => possible(0x1ff, 1),
        Control::Next if let Some(hint) = word.hint() => of_hint(hint),
        Control::Next if word.bit(21) => certain(0, word.set(0)),
        Control::Next => certain(word.set(0), 0),
        _ => Effect::default(),
    }
}

fn of_hint(number: u32) -> Effect {
    match number {
        // `xpaclri`, and `paciaz` to `autibsp`, of which the odd ones sign with the stack pointer.
        7 | 24 | 26 | 28 | 30 => possible(LR.mask(), LR.mask()),
        25 | 27 | 29 | 31 => possible(LR.mask() | SP.mask(), LR.mask()),
        // `pacia1716` and its like, and `chkfeat`.
        8 | 10 | 12 | 14 => possible(X16.mask() | X17.mask(), X17.mask()),
        40 => possible(X16.mask(), X16.mask()),
        _ => Effect::default(),
    }
}

fn of_vector(word: Word) -> Effect {
    let (reads, writes) = (certain(word.set(5), 0), certain(0, word.set(0)));
    let converts = word.is(0x5f20_fc00, 0x1e20_0000) || word.is(0x5f20_0000, 0x1e00_0000);
    let copies_element = word.is(0xbfe0_8400, 0x0e00_0400);
    match (word.bits(18, 16), word.bits(14, 11)) {
        (0b010 | 0b011 | 0b111, _) if converts => reads,
        _ if converts => writes,
        (_, 0b0001 | 0b0011) if copies_element => reads,
        (_, 0b0101 | 0b0111) if copies_element => writes,
        _ => Effect::default(),
    }
}

pub(super) fn on_flags(word: Word) -> Effect {
    let tested = |low| CONDITIONS.get(word.bits(low + 3, low) as usize).map_or(0, |it| it.1);
    let sets = |condition: bool| certain(0, if condition { NZCV } else { 0 });
    match word.group() {
        Group::Immediate => sets(word.is(0x3f80_0000, 0x3100_0000) || word.is(0x7f80_0000, 0x7200_0000)),
        Group::Register => match (word.bit(28), word.bits(24, 21)) {
            (false, ..0b1000) => sets(word.bits(30, 29) == 0b11),
            (true, 0b0000) if word.bits(15, 10) == 0 => Effect { reads: C, ..sets(word.bit(29)) },
            (true, 0b0000) if word.bit(29) => possible(0, NZCV),
            (true, 0b0010) => certain(tested(12), NZCV),
            (true, 0b0100) => certain(tested(12), 0),
            (false, _) | (true, 0b0110) => sets(word.bit(29)),
            _ => Effect::default(),
        },
        Group::Branch => match word.0 & !0x1f {
            _ if word.bits(31, 24) == 0x54 => certain(tested(0), 0),
            // `mrs` and `msr` of `nzcv`, and `mrs` of `rndr` and `rndrrs`.
            0xd53b_4200 => certain(NZCV, 0),
            0xd51b_4200 | 0xd53b_2400 | 0xd53b_2420 => sets(true),
            // `cfinv`, `xaflag` and `axflag`.
            0xd500_4000 | 0xd500_4020 | 0xd500_4040 => possible(NZCV, NZCV),
            _ => Effect::default(),
        },
        // The three steps of `cpy` and `set` hand flags on.
        Group::Memory if word.is(0x3b20_0c00, 0x1900_0400) => {
            let step = if word.bits(23, 22) == 0b11 { word.bits(15, 14) } else { word.bits(23, 22) };
            if step == 0 { sets(true) } else { certain(NZCV, 0) }
        }
        Group::Vector if word.is(0x5f20_0c00, 0x1e20_0400) => certain(tested(12), NZCV),
        Group::Vector if word.is(0x5f20_0c00, 0x1e20_0c00) => certain(tested(12), 0),
        // `fcmp` and `fjcvtzs`.
        Group::Vector => sets(word.is(0x5f20_3c00, 0x1e20_2000) || word.is(0xffff_fc00, 0x1e7e_0000)),
        // `cterm` is the only reader. Comparisons, `while` and `ptest` are the usual writers.
        Group::Scalable if word.is(0xffa0_fc0f, 0x25a0_2000) => possible(C, NZCV),
        Group::Scalable
            if word.bits(31, 24) == 0x24
                || word.is(0xff20_e000, 0x2520_0000)
                || word.is(0xffff_c21f, 0x2550_c000) =>
        {
            sets(true)
        }
        Group::Scalable => possible(0, NZCV),
        Group::Memory | Group::Reserved => Effect::default(),
    }
}
