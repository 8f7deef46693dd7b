//! The entry points. They accept any stack alignment, and preserve every register and flag.

use core::mem::offset_of;

use super::shard::{HASH_FACTOR, enter_slowly};
use super::state::{Shard, THREAD_SET_BITS, mode};
use crate::WIDE_HASH_FACTOR;
use crate::abi::{PROBES, Parameters};
use crate::state::State;

core::arch::global_asm!(
    r#"
    .section .text.hooks, "ax"
    .balign 64
parameters:
    .zero {parameters_size}

    # The arithmetic flags live in ax: popfq alone takes longer than a whole fast path.
    .macro save
    push rax
    push rcx
    push rdx
    lahf
    seto al
    .endm

    .macro restore_and_return
    add al, 127
    sahf
    pop rdx
    pop rcx
    pop rax
    ret
    .endm

    .balign 64
    .globl enter
enter:
    save
    lea rdx, [rip + parameters]
    add rdx, [rdx + {state}]
    cmp byte ptr [rdx + {mode}], {check_thread}
    jne .Lother_mode
    mov rcx, fs:[0]
    imul ecx, ecx, {hash_factor}
    shr ecx, 32 - {set_bits}
    add ecx, ecx
    lea rdx, [rdx + 8 * rcx + {first_shard} + {threads}]
    mov rcx, fs:[0]
    cmp rcx, gs:[rdx]
    jne .Lolder_thread
.Lentered:
    restore_and_return

.Lolder_thread:
    cmp rcx, gs:[rdx + 8]
    je .Lentered
    jmp .Lslow
.Lother_mode:
    cmp byte ptr [rdx + {mode}], {idle}
    je .Lentered
    dec qword ptr [rdx + {patience}]
    jns .Lentered
.Lslow:
    pushfq
    .irp register, rax, rsi, rdi, r8, r9, r10, r11, rbp
    push \register
    .endr
    mov rbp, rsp
    and rsp, -16
    sub rsp, 256
    # Compiled code uses only legacy SSE, which leaves the upper parts of vector registers alone.
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    cld
    lea rdi, [rip + parameters]
    call {enter_slowly}
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    mov rsp, rbp
    .irp register, rbp, r11, r10, r9, r8, rdi, rsi, rax
    pop \register
    .endr
    popfq
    jmp .Lentered

    # A table entry is a key, which is zero while the entry is free, and a count.
    .macro record name, sharded
    .balign 64
    .globl \name
\name:
    save
    push rsi
    lea rsi, [rip + parameters]
    mov rcx, [rsp + 48]                     # The target.
    sub rcx, rsi
    sub rcx, [rsi + {image}]
    cmp rcx, [rsi + {image_size}]
    cmovae rcx, [rsi + {foreign_target}]
    mov rdx, [rsp + 40]                     # The site.
    shl rdx, 32
    or rcx, rdx                             # The key.
    mov rdx, {wide_hash_factor}
    imul rdx, rcx
    shr rdx, 32
    imul rdx, [rsi + {table_buckets}]
    shr rdx, 32
    shl edx, 4
    add rdx, [rsi + {tables}]
    add rdx, rsi                            # The first entry that may hold it.
    .if \sharded
    add rsi, [rsi + {state}]
    add rdx, gs:[rsi + {first_shard} + {table}]
    .endif
    cmp rcx, [rdx]
    jne .Lsearch
    inc qword ptr [rdx + 8]
    pop rsi
    restore_and_return
    .endm

    record record_sharded, 1
    record record_unsharded, 0

.Lsearch:
    push rax
    lea rsi, [rdx + 16 * {probes}]
.Lprobe:
    mov rax, [rdx]
    test rax, rax
    jnz .Ltaken
    lock cmpxchg [rdx], rcx
    je .Lcount
.Ltaken:
    cmp rax, rcx
    je .Lcount
    add rdx, 16
    cmp rdx, rsi
    jne .Lprobe
    jmp .Lrecorded
.Lcount:
    inc qword ptr [rdx + 8]
.Lrecorded:
    pop rax
    pop rsi
    restore_and_return
    .text
    "#,
    parameters_size = const size_of::<Parameters>(),
    state = const offset_of!(Parameters, state),
    image = const offset_of!(Parameters, image),
    image_size = const offset_of!(Parameters, image_size),
    foreign_target = const offset_of!(Parameters, foreign_target),
    tables = const offset_of!(Parameters, tables),
    table_buckets = const offset_of!(Parameters, table_buckets),
    mode = const offset_of!(State, process.mode),
    patience = const offset_of!(State, process.patience),
    first_shard = const State::FIRST_SHARD,
    threads = const offset_of!(Shard, threads),
    table = const offset_of!(Shard, table),
    check_thread = const mode::CHECK_THREAD,
    idle = const mode::IDLE,
    set_bits = const THREAD_SET_BITS,
    hash_factor = const HASH_FACTOR,
    wide_hash_factor = const WIDE_HASH_FACTOR,
    probes = const PROBES,
    enter_slowly = sym enter_slowly,
);
