# Each case has one place that is harmless unless CASE names it. Then flags or a register cross a call or a
# return there. Both forms of a place have the same size, and lie in a function whose name starts with `fixed_`.
    .macro function name
    .p2align 4
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro end
    .cfi_endproc
    .endm

    .macro place case, harmful, harmless
    .p2align 3
    .if CASE == \case
    \harmful
    .else
    \harmless
    .endif
    .p2align 3
    .endm

    # Compares, and then goes on in either of two blocks. One of them gets a counter.
    .macro fork rest
    cmp %rsi, %rdi
    jb 8f
    mov $1, %ecx
    \rest
    ret
8:  mov $2, %ecx
    \rest
    ret
    .endm

    .macro dispatch register, rest
    lea 9f(%rip), %rdx
    mov (%rdx,%rdi,8), \register
    jmp *\register
1:  \rest
    xor %eax, %eax
    ret
2:  \rest
    xor %eax, %eax
    ret
    .pushsection .data.rel.ro, "aw"
    .p2align 3
9:  .quad 1b, 2b
    .popsection
    .endm

    .text
function fixed_reader
    place 1, "setz %al", "mov $1, %al"
    xor %ecx, %ecx
    ret
end
function into_call
    fork "call fixed_reader"
end

function answer
    fork "nop"
end
function relay
    call answer
    ret
end
function fixed_asker
    call relay
    jmp 1f
1:  place 2, "setz %al", "mov $1, %al"
    ret
end

function fixed_pointer_asker
    call *%rdx
    place 3, "setz %al", "mov $1, %al"
    ret
end

function fixed_pointed_to
    place 4, "setz %al", "mov $1, %al"
    ret
end
function into_pointer
    lea fixed_pointed_to(%rip), %rdx
    fork "call *%rdx"
end

function fixed_label_reader
    place 5, "mov %r10, (%rsi)", "mov %rdi, (%rsi)"
    ret
end
function label_into_call
    dispatch %r10, "call fixed_label_reader"
end

function label_returned
    dispatch %rcx, "nop"
end
function fixed_label_asker
    call label_returned
    place 6, "mov %rcx, (%rsi)", "mov %rdi, (%rsi)"
    xor %ecx, %ecx
    ret
end

function fixed_preserver
    push %rax
    mov $1, %eax
    place 7, "pop %rax", "pop %rcx"
    ret
end
function label_across_call
    dispatch %rax, "call fixed_preserver; mov %rax, (%rsi)"
end

function fixed_setter
    place 8, "mov %rsi, %rbx", "mov %rsi, %rcx"
    ret
end
function base_across_call
    lea 9f(%rip), %rbx
    call fixed_setter
    movslq (%rbx,%rdi,4), %rax
    add %rbx, %rax
    jmp *%rax
1:  xor %eax, %eax
    ret
2:  or $-1, %eax
    ret
    .pushsection .rodata
    .p2align 2
9:  .long 1b - 9b, 2b - 9b
    .popsection
end

# The test finds these two by their constants, in the copies too.
function return_checked
    call answer
    .globl returned_to
returned_to:
    cmp $0x7badc0de, %rdx
    ret
end
function resumed
    mov $0x7badf00d, %eax
    ret
    inc %eax
    ret
end

    .globl main
function main
    xor %eax, %eax
    ret
end
    .section .note.GNU-stack, ""
