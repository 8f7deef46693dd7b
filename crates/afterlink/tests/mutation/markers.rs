//! Mutants that change the program, and keep what the rewriter decided about the unchanged one.
//!
//! Each replaces a marker of `subject.s` in both files. The new input is a correct program too.

use crate::good::Good;
use crate::mutant::{Draw, Mutant, Random};

pub const KINDS: &[(&str, Draw)] = &[
    ("decided branch", decided_branch),
    ("inlined stack use", inlined_stack_use),
    ("table base", table_base),
    ("loaded entry", loaded_entry),
];

/// Replaces `add rax, MARKER` with one of `choices`, or with an `inc rax` that the checker has no reason to refuse.
fn replace_addition(good: &Good, random: &mut Random, markers: &[u32], choices: &[&[u8]]) -> Option<Mutant> {
    let old = [b"\x48\x05", &random.pick(markers)?.to_le_bytes()[..]].concat();
    let mut new = random.pick(choices.iter().copied().chain([&b"\x48\xff\xc0"[..]]))?.to_vec();
    new.resize(old.len(), 0x90);
    Mutant::everywhere(good, &old, &new)
}

/// Changes a constant that decides a later branch.
fn decided_branch(good: &Good, random: &mut Random) -> Option<Mutant> {
    let constant = random.pick([i32::MIN, -1, 0, 4, 5, 6, i32::MAX])?;
    Mutant::everywhere(good, &0x7bad_0001_u32.to_le_bytes(), &constant.to_le_bytes())
}

/// Makes a callee that was inlined depend on the return address's being on the stack.
fn inlined_stack_use(good: &Good, random: &mut Random) -> Option<Mutant> {
    let choices: [&[u8]; 5] = [
        b"\x48\x03\x44\x24\x08",     // add rax, [rsp+8]
        b"\x48\x89\x44\x24\x08",     // mov [rsp+8], rax
        b"\x48\x89\xe0\x48\x29\xf0", // mov rax, rsp; sub rax, rsi
        b"\x50\x58",                 // push rax; pop rax
        b"\xc2\0\0",                 // ret 0
    ];
    replace_addition(good, random, &[0x7bad_0002], &choices)
}

/// Gives a table's base register a second value, before its loop or within it.
fn table_base(good: &Good, random: &mut Random) -> Option<Mutant> {
    let choices: [&[u8]; 4] = [
        b"\x4d\x89\xc8",             // mov r8, r9
        b"\x4d\x87\xc8",             // xchg r8, r9
        b"\xa8\x01\x4d\x0f\x45\xc1", // test al, 1; cmovnz r8, r9
        b"\x4d\x8d\x01",             // lea r8, [r9]
    ];
    replace_addition(good, random, &[0x7bad_0003, 0x7bad_0004], &choices)
}

/// Reads a label that was loaded from a table, in the block that it leads to or in a later one.
fn loaded_entry(good: &Good, random: &mut Random) -> Option<Mutant> {
    let choices: [&[u8]; 4] = [
        b"\x48\x01\xf0\x4c\x29\xc0", // add rax, rsi; sub rax, r8
        b"\x49\x2b\x30\x48\x01\xf0", // sub rsi, [r8]; add rax, rsi
        b"\x40\x00\xf0",             // add al, sil
        b"\x49\x39\x34\xc8\x14\x00", // cmp [r8+rcx*8], rsi; adc al, 0
    ];
    replace_addition(good, random, &[0x7bad_0005, 0x7bad_0006], &choices)
}
