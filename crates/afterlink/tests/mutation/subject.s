# The parts of the subject whose instructions must be exactly these.
#
# A marker is an instruction with a constant that occurs nowhere else. Mutants find it by its bytes, in the
# original and in every copy.
    .intel_syntax noprefix

    .macro function name
    .p2align 4
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm

    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

    .macro grow value
    push \value
    .cfi_adjust_cfa_offset 8
    .endm

    .macro shrink bytes
    add rsp, \bytes
    .cfi_adjust_cfa_offset -\bytes
    .endm

    .text

# A tail that tests what its predecessors have just set. A compiler would resolve it itself.
function flagged
    test dil, 1
    jz 1f
    mov ecx, 0x7bad0001
    mov rdx, rdi
    jmp 3f
1:  test dil, 2
    jz 2f
    mov ecx, -3
    lea rdx, [rdi + 9]
    jmp 3f
2:  xor ecx, ecx
    mov edx, 40
3:  mov rax, rdx
    mov edx, 1
    cmp ecx, 5
    jl 4f
    imul rax, rax
4:  add rax, rdx
    ret
end flagged

# A callee to inline. It could find an argument on the stack, and its caller's stack pointer in rsi.
function leaf
    lea rax, [rdi + rdi * 2 + 1]
    add rax, 0x7bad0002
    ret
end leaf

function calls_leaf
    grow rdi
    mov rsi, rsp
    call leaf
    add rax, [rsp]
    shrink 8
    ret
end calls_leaf

# A loop that keeps its table's base in r8. The other table, in r9, has the same cases in another order.
function based
    lea r8, [rip + 8f]
    lea r9, [rip + 9f]
    mov eax, 1
    test dil, 1
    jz 0f
    add rax, 0x7bad0003
0:  shr rdi, 2
    jz 5f
    mov ecx, edi
    and ecx, 3
    movsxd rdx, dword ptr [r8 + rcx * 4]
    add rdx, r8
    jmp rdx
1:  add rax, 7
    jmp 0b
2:  lea rax, [rax + rax * 2]
    jmp 0b
3:  xor rax, 0x55
    add rax, 0x7bad0004
    jmp 0b
4:  neg rax
    jmp 0b
5:  xor edx, edx
    ret
end based
    .pushsection .rodata
    .p2align 2
8:  .long 1b - 8b, 2b - 8b, 3b - 8b, 4b - 8b
9:  .long 4b - 9b, 3b - 9b, 2b - 9b, 1b - 9b
    .popsection

# A loop that loads labels into rsi, and uses them only to jump.
function labelled
    lea r8, [rip + 8f]
    mov eax, 1
0:  xor esi, esi
    shr rdi, 2
    jz 5f
    mov ecx, edi
    and ecx, 3
    mov rsi, [r8 + rcx * 8]
    jmp rsi
1:  add rax, 7
    jmp 0b
2:  imul rax, rax, 3
    inc rax
    add rax, 0x7bad0005
    jmp 0b
3:  xor rax, 0x55
    test al, 8
    jz 0b
    add rax, 0x7bad0006
    jmp 0b
4:  neg rax
    jmp 0b
5:  ret
end labelled
    .pushsection .data.rel.ro, "aw"
    .p2align 3
8:  .quad 1b, 2b, 3b, 4b
    .popsection

# Two functions that differ only in where a backtrace finds their caller's rbx.
    .macro framed name, slot
function \name
    grow 0x7bad0007
    grow 0
    grow 0
    .cfi_offset rbx, \slot
    call finds_marked_frame
    .cfi_restore rbx
    shrink 24
    ret
end \name
    .endm
    framed framed_twin, -16
    framed reframed_twin, -24

    .section .note.GNU-stack, ""
