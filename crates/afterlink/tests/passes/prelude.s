# What every case starts with.
.intel_syntax noprefix
.section .note.GNU-stack, "", @progbits
.text

.macro function name
    .p2align 4
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end_function
    .cfi_endproc
.endm

# `main` calls `callee` with each number below 1000, and fails unless the results add up to `sum`.
.macro drive callee, sum
    .globl main
    function main
    push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16
    push rbp; .cfi_def_cfa_offset 24; .cfi_offset rbp, -24
    push rax; .cfi_def_cfa_offset 32
    xor ebx, ebx
    xor ebp, ebp
1:  mov edi, ebx
    call \callee
    add ebp, eax
    inc ebx
    cmp ebx, 1000
    jne 1b
    xor eax, eax
    cmp ebp, \sum
    setne al
    pop rcx; .cfi_def_cfa_offset 24
    pop rbp; .cfi_def_cfa_offset 16
    pop rbx; .cfi_def_cfa_offset 8
    ret
    end_function
.endm

.macro enter_frame
    push rcx; .cfi_def_cfa_offset 16
.endm

.macro leave_frame
    pop rcx; .cfi_def_cfa_offset 8
.endm
