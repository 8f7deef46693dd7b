# A callee with no events is inlined at one call and not at the next, so the copy's call fits either.
f:          .cfi_startproc
            save rbx
            call g
            mov rdi, rbx
            call g
            lea rsi, [rdi + 1]
            call g
            mov rdx, rsi
            call g
rest:       mov [rdi], rsi
            mov [rdi + 8], rdx
            restore rbx
            ret
            .cfi_endproc
g:          .cfi_startproc
            mov eax, 1
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbx
            mov eax, 1
            mov rdi, rbx                #! mov rdi, rbp => register
            call g
            lea rsi, [rdi + 1]
            mov eax, 1
            mov rdx, rsi
            call g
            jmp rest
            .cfi_endproc
