# The copy may loop without work only where the original does.
f:          .cfi_startproc
again:      test edi, edi
            jnz again
work:       mov [rsi], edi
spin:       jmp spin
            .cfi_endproc

            copy
            .cfi_startproc
piece c_again again entry
            cmp edi, 0
            jnz c_again
piece c_first work
            nop                         #! cmp eax, 1; je c_first => not equivalent
piece c_second work
            mov [rsi], edi              #! jmp c_first => loops
piece c_spin spin
            jmp c_spin
            .cfi_endproc
