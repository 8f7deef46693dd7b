# The CFI of `f` lags behind its stack pointer, as LLVM's sometimes does. For one instruction it finds `rbx` where the
# original's call has left its return address, which the copy never wrote.
f:          .cfi_startproc
            save rbx
call_g:     call g
            sub rsp, 8
            test eax, eax
            .cfi_adjust_cfa_offset 8
rest:       shrink 8
            restore rbx
            ret
            .cfi_endproc
g:          .cfi_startproc
            mov eax, [rdi]
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbx
            mov eax, [rdi]
            sub rsp, 8                  #! sub rsp, 8; .cfi_offset rbx, -8 => CFI
            test eax, eax
            .cfi_adjust_cfa_offset 8
            jmp rest
            .cfi_endproc
