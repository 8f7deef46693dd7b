//! The entry points. They preserve the flags, and every register but the two that their caller saves: `x16` and `x30`.

use core::mem::offset_of;

use super::shard::{ADMITTED_BIT, HASH_BITS, enter_slowly};
use crate::abi::{PROBES, Parameters};
use crate::state::State;

core::arch::global_asm!(
    r#"
    .section .text.hooks, "ax"
    .balign 64
parameters:
    .zero {parameters_size}

    // Thread pointers lie a stack apart, so they differ in their high bits.
    .macro hash_thread hash
    mrs \hash, tpidr_el0
    eor \hash, \hash, \hash, lsr #{hash_bits}
    ubfx \hash, \hash, #12, #{hash_bits}
    .endm

    // The thread's entry in the table of shards.
    .macro load_thread entry, base, scratch
    adr \base, parameters
    ldr \scratch, [\base, #{state}]
    add \base, \base, \scratch
    add \base, \base, #{threads} >> 12, lsl #12
    hash_thread \scratch
    ldrb \entry, [\base, \scratch]
    .endm

    .arch_extension sve
    .macro each_vector move
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \move q\n, [sp, #16 * \n]
    .endr
    .endm

    .macro each_scalable move
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \move z\n, [sp, #\n, mul vl]
    .endr
    .endm

    .macro each_predicate move
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    \move p\n, [sp, #\n, mul vl]
    .endr
    .endm

    // x16 is the address of shard 0's counter.
    .balign 64
    .globl count
count:
    stp x0, x1, [sp, #-16]!
    load_thread w0, x0, x1
    and x0, x0, #(1 << {admitted_bit}) - 1
    add x16, x16, x0, lsl #12
    ldr x0, [x16]
    add x0, x0, #1
    str x0, [x16]
    ldp x0, x1, [sp], #16
    ret

    .balign 64
    .globl enter
enter:
    stp x0, x1, [sp, #-16]!
    load_thread w0, x0, x1
    tbz w0, #{admitted_bit}, .Lslow
.Lentered:
    ldp x0, x1, [sp], #16
    ret
.Lslow:
    mrs x16, nzcv
    stp x16, x30, [sp, #-144]!
    stp x2, x3, [sp, #16]
    stp x4, x5, [sp, #32]
    stp x6, x7, [sp, #48]
    stp x8, x9, [sp, #64]
    stp x10, x11, [sp, #80]
    stp x12, x13, [sp, #96]
    stp x14, x15, [sp, #112]
    stp x17, x18, [sp, #128]
    adr x0, parameters
    // A system call clears all of SVE's registers but the parts that they share with the others.
    mrs x2, id_aa64pfr0_el1
    tst x2, #0xf << 32
    b.ne .Lscalable
    sub sp, sp, #512
    each_vector str
    bl {enter_slowly}
    each_vector ldr
    add sp, sp, #512
    b .Lrestore
.Lscalable:
    addvl sp, sp, #-32
    each_scalable str
    addvl sp, sp, #-2
    each_predicate str
    bl {enter_slowly}
    each_predicate ldr
    addvl sp, sp, #2
    each_scalable ldr
    addvl sp, sp, #16
    addvl sp, sp, #16
.Lrestore:
    ldp x2, x3, [sp, #16]
    ldp x4, x5, [sp, #32]
    ldp x6, x7, [sp, #48]
    ldp x8, x9, [sp, #64]
    ldp x10, x11, [sp, #80]
    ldp x12, x13, [sp, #96]
    ldp x14, x15, [sp, #112]
    ldp x17, x18, [sp, #128]
    ldp x16, x30, [sp], #144
    msr nzcv, x16
    b .Lentered

    // The target is at the top of the stack, and the site in x16. A table entry is a key, which is zero while the
    // entry is free, and a count.
    .balign 64
    .globl record_sharded, record_unsharded
record_sharded:
record_unsharded:
    stp x0, x1, [sp, #-48]!
    stp x2, x3, [sp, #16]
    mrs x0, nzcv
    str x0, [sp, #32]
    load_thread w3, x0, x1
    and x3, x3, #(1 << {admitted_bit}) - 1
    adr x2, parameters
    ldr x0, [sp, #48]
    sub x0, x0, x2
    ldr x1, [x2, #{image}]
    sub x0, x0, x1
    ldr x1, [x2, #{image_size}]
    cmp x0, x1
    ldr x1, [x2, #{foreign_target}]
    csel x0, x0, x1, lo
    orr x16, x0, x16, lsl #32               // The key.
    ldr x0, .Lwide_hash_factor
    mul x0, x0, x16
    lsr x0, x0, #32
    ldr x1, [x2, #{table_buckets}]
    mul x0, x0, x1
    lsr x0, x0, #32
    ldr x1, [x2, #{table_size}]
    madd x3, x3, x1, x2
    ldr x1, [x2, #{tables}]
    add x3, x3, x1
    add x0, x3, x0, lsl #4                  // The first entry that may hold it.
    add x3, x0, #16 * {probes}
.Lprobe:
    ldr x1, [x0]
    cbnz x1, .Ltaken
.Lclaim:
    ldxr x1, [x0]
    cbnz x1, .Ltaken
    stxr w2, x16, [x0]
    cbnz w2, .Lclaim
    b .Lcount
.Ltaken:
    cmp x1, x16
    b.eq .Lcount
    add x0, x0, #16
    cmp x0, x3
    b.ne .Lprobe
    b .Lrecorded
.Lcount:
    ldr x1, [x0, #8]
    add x1, x1, #1
    str x1, [x0, #8]
.Lrecorded:
    ldr x0, [sp, #32]
    msr nzcv, x0
    ldp x2, x3, [sp, #16]
    ldp x0, x1, [sp], #48
    ret
    .balign 8
.Lwide_hash_factor:
    .quad {wide_hash_factor}

    .text
    "#,
    parameters_size = const size_of::<Parameters>(),
    state = const offset_of!(Parameters, state),
    image = const offset_of!(Parameters, image),
    image_size = const offset_of!(Parameters, image_size),
    foreign_target = const offset_of!(Parameters, foreign_target),
    tables = const offset_of!(Parameters, tables),
    table_buckets = const offset_of!(Parameters, table_buckets),
    table_size = const offset_of!(Parameters, table_size),
    threads = const offset_of!(State, process.threads),
    hash_bits = const HASH_BITS,
    admitted_bit = const ADMITTED_BIT,
    wide_hash_factor = const crate::WIDE_HASH_FACTOR,
    probes = const PROBES,
    enter_slowly = sym enter_slowly,
);
