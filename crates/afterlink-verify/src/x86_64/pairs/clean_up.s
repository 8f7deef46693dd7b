# Constants and copies across pieces, a known branch, a removed reload, a dead move and a dead register.
f:          .cfi_startproc
            grow 24
            mov [rsp + 8], rdi
            mov ecx, 5
            mov edx, esi
            mov r9, rsi                 #! mov r9, rsp => register
middle:     mov [rdi], edx
            mov rax, [rsp + 8]
            cmp ecx, 5
            jne never
            lea rax, [rax + rcx]
            xor ecx, ecx
last:       mov r9d, 1                  #! last: mov r9b, 1 => register
            add rax, r9
            shrink 24
            ret
never:      ud2
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            grow 24
            mov [rsp + 8], rdi
piece c_middle middle old:rcx=5 old:[8]=rdi old:rdx=low:rsi rcx=? rdx=? r9=? #! piece c_middle middle old:rcx=4 old:[8]=rdi old:rdx=low:rsi rcx=? rdx=? r9=? => claim #! piece c_middle middle old:rcx=5 old:[8]=rdi old:rdx=rsi rcx=? rdx=? r9=? => claim
            mov [rdi], esi              #! mov [rdi], edx => instruction
            lea rax, [rdi + 5]          #! lea rax, [rdi + 6] => register
            mov edx, esi                #! nop => register
            xor ecx, ecx
            jmp last                    #! jmp never => leads to
            .cfi_endproc
