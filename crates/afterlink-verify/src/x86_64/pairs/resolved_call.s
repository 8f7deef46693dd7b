# `r11` is of no use before a call through a pointer, and stays so once a test has shown a callee that seems to read it.
f:          .cfi_startproc
            save rbx
            mov edi, 1
indirect:   call [rdx + 8]
done:       restore rbx
            ret
            .cfi_endproc
g:          .cfi_startproc
            xchg r11, r11
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbx
            mov edi, 1
piece c_test indirect
            lea r11, [rip + g]          #! lea r11, [rip + g]; mov esi, 0 => register
            cmp [rdx + 8], r11
            jne indirect
            call g
            jmp done
            .cfi_endproc
