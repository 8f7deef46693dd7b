# No function of the file lies in the vsyscall page, so the path on which a test says so cannot be taken.
f:          .cfi_startproc
            save rbx
            mov edi, 1
            mov rax, 0xffffffffff600800
indirect:   call rax
done:       restore rbx
            ret
            .cfi_endproc
g:          .cfi_startproc
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save rbx
            mov edi, 1
            mov rax, 0xffffffffff600800
            lea r11, [rip + g]
            cmp rax, r11
            jne indirect                #! je indirect => target
            call g
            jmp done
            .cfi_endproc
