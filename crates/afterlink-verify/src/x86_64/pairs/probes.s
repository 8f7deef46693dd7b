# Counters and calls of the runtime are ordinary instructions that touch nothing of the program's.
f:          .cfi_startproc
            mov [rsp - 8], rdi
            cmp rdi, rsi
second:     sete al; mov rcx, rax
            mov rax, [rsp - 8]
            jmp [rax]
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            inc qword ptr gs:[rip + counter] #! inc qword ptr [rip + data] => instruction #! inc qword ptr [rip + counter + 8] => instruction
            mov [rsp - 8], rdi
            grow 128; call hook; shrink 128 #! grow 64; call hook; shrink 64 => signal
            cmp rdi, rsi
piece c_second second
            grow 128                    #! inc qword ptr [rip + counter]; grow 128 => register
            push rax; .cfi_adjust_cfa_offset 8 #! push rax => CFI
            mov rax, [rip + counter]
            lea rax, [rax + 1]
            mov [rip + counter], rax
            pop rax; .cfi_adjust_cfa_offset -8
            shrink 128
            sete al; mov rcx, rax
            mov rax, [rsp - 8]
            grow 128
            push [rax]; .cfi_adjust_cfa_offset 8 #! push [rax + 8]; .cfi_adjust_cfa_offset 8 => instruction
            call hook
            shrink 136
            jmp [rax]
            .cfi_endproc

            .section .afterlink.runtime, "ax"
hook:       ret
            .data
data:       .quad 0
            .section .afterlink.counters, "aw", @nobits
            .balign 8
counter:    .zero 8
