# A conditional move for a diamond of registers, and none for one that loads.
f:          .cfi_startproc
            cmp edi, esi
            jl less
            mov rax, rdx                #! mov rax, [rdx] => not equivalent
            jmp join
less:       lea rax, [rcx + 1]
join:       mov [r8], rax
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            lea rax, [rcx + 1]
            cmp edi, esi                #! cmp rdi, rsi => register
            cmovge rax, rdx             #! cmovl rax, rdx => register #! cmovae rax, rdx => register #! cmovge eax, edx => register
piece c_join join
            mov [r8], rax
            ret
            .cfi_endproc
