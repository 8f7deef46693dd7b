# `g` returns garbage in `rsi`, and `f` then writes only the lowest byte of it.
f:          .cfi_startproc
            save rbx
inlined:    call g
after:      test eax, eax
            setne sil
rest:       mov [rdi], sil
            restore rbx
            ret
            .cfi_endproc
g:          .cfi_startproc
            mov eax, [rdi]
            test eax, eax
            jz slow
done:       ret
slow:       grow 8
            mov edi, 1
            call [rdx + 8]
            shrink 8
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbx
            mov eax, [rdi]
            test eax, eax
            jz c_slow
            mov esi, 0x100
            setne sil                   #! sete sil => register #! nop => register
            jmp rest
piece c_slow slow inlined=inlined
            call slow
            jmp after
            .cfi_endproc
