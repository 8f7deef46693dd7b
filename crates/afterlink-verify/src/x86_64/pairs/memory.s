# Accesses through pointers keep their number and their order, and see the same stack.
f:          .cfi_startproc
            grow 24
            or qword ptr [rsp], 0
            mov r8, rdi
            mov [rsp], rsi
            mov [rdx], rsp
            mov rax, [r8]
            mov rax, [r8]
            lock add [r8 + 8], rax
            movups xmm0, [rsi]
            movups [rsp + 4], xmm0
            imul rax, [rsp + 8]
            mov [rdx], rax
            add rax, [rsp]
            mov [rsp - 128], rax
            mov r8d, 1
            shrink 24
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            grow 24
            or qword ptr [rsp], 0       #! nop => instruction
            mov [rsp], rsi; mov [rdx], rsp #! mov [rdx], rsp; mov [rsp], rsi => pointer may reach
            mov rax, [rdi]              #! nop => instruction #! mov rax, [rdi]; mov rax, [rdi] => instruction
            mov rax, [rdi]              #! mov rax, fs:[rdi] => instruction
            lock add [rdi + 8], rax     #! add [rdi + 8], rax => instruction
            movups xmm0, [rsi]          #! movups xmm1, [rsi] => instruction
            movups [rsp + 4], xmm0      #! movups [rsp + 8], xmm0 => instruction
            imul rax, [rsp + 8]         #! imul rax, [rsp + 16] => instruction
            mov [rdx], rax; add rax, [rsp] #! mov r8, [rsp]; mov [rdx], rax; add rax, r8 => register
            mov r8d, 1
            shrink 24                   #! shrink 48; grow 24 => signal
            ret                         #! ret 8 => stack #! pop rcx; .cfi_def_cfa_offset 0; .cfi_register rip, rcx; jmp rcx => leads to
            .cfi_endproc
