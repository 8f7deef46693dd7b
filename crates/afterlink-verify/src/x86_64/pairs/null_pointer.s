# The test of a promoted call, on a path where the operand is known to be null: no address in the file is.
f:          .cfi_startproc
            grow 8
first:      call none
indirect:   call rax
            shrink 8
            ret
            .cfi_endproc
none:       .cfi_startproc
            xor eax, eax
            ret
            .cfi_endproc
g:          .cfi_startproc
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            grow 8
piece c_none none inlined=first
            xor eax, eax
            mov [rsp - 8], r11
            lea r11, [rip + g]
            cmp rax, r11
            mov r11, [rsp - 8]
            jne c_other                 #! je c_other => not equivalent
            call c_g
piece c_other indirect
            call rax
            shrink 8
            ret
            .cfi_endproc
            .cfi_startproc
piece c_g g
            ret
            .cfi_endproc
