# An inlined callee that keeps its frame, at the original's addresses, with one CFI row for both frames. The caller
# has a frame pointer.
f:          .cfi_startproc
            save rbp
            mov rbp, rsp; .cfi_def_cfa_register rbp
call_g:     call g
after_g:    leave; .cfi_def_cfa rsp, 8; .cfi_restore rbp
            ret
            .cfi_endproc
g:          .cfi_startproc
            save rbx
            grow 16
            mov [rsp], rdi
            xor ebx, ebx
again:      add rbx, [rdi]
            mov rdi, [rdi + 8]
            test rdi, rdi
            jnz again
out:        mov rax, [rsp]
            add rax, rbx
            shrink 16
            restore rbx
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbp
            mov rbp, rsp; .cfi_def_cfa_register rbp
            lea rsp, [rsp - 8]
            push rbx; .cfi_offset rbx, -32 #! push rbx => CFI #! push rbx; .cfi_offset rbx, -24 => CFI
            lea rsp, [rsp - 16]
            mov [rsp], rdi
            xor ebx, ebx
piece c_again again call=call_g+32 old:rbp=rsp+32 #! piece c_again again call=call_g+32 old:rbp=rsp+24 => claim
            add rbx, [rdi]
            mov rdi, [rdi + 8]
            test rdi, rdi
            jnz c_again
piece c_out out call=call_g+32 old:rbp=rsp+32
            mov rax, [rsp]              #! mov rax, [rsp + 24] => register
            add rax, rbx
            lea rsp, [rsp + 16]
            pop rbx; .cfi_restore rbx
            lea rsp, [rsp + 8]          #! ret => leads to
            jmp after_g
            .cfi_endproc
