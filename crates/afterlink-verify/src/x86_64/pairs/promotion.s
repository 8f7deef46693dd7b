# Tests of a call's operand, and of the slot of a linker stub, as ordinary branches between pieces.
f:          .cfi_startproc
            grow 8
indirect:   call [rdi + 8]
by_stub:    call stub
done:       call [rip + hook]
            shrink 8
            ret
            .cfi_endproc
stub:       jmp [rip + slot]
g:          .cfi_startproc
            lea rax, [rdi + 1]          #! lea rax, [rdi + 2] => register
            xor r11d, r11d
            ret
            .cfi_endproc
h:          .cfi_startproc
            xor r11d, r11d
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            grow 8
piece c_test indirect
            mov [rsp - 8], r11          #! mov [rsp], r11 => register
            lea r11, [rip + g]          #! lea r11, [rip + h] => not equivalent
            cmp [rdi + 8], r11          #! cmp [rdi + 16], r11 => instruction
            mov r11, [rsp - 8]          #! nop => register
            jne c_other                 #! je c_other => not equivalent #! jne c_test => not equivalent
piece c_g g inlined=indirect
            lea rax, [rdi + 1]
            xor r11d, r11d
piece c_slot by_stub
            mov [rsp - 8], r11
            lea r11, [rip + h]
            cmp [rip + slot], r11
            mov r11, [rsp - 8]
            jne c_by_slot
piece c_direct by_stub
            call h                      #! call g => instruction
            jmp c_done
piece c_by_slot by_stub
            call [rip + slot]
            jmp done
piece c_done done
            call [rip + hook]           #! call h => instruction
            .cfi_remember_state
            shrink 8
            ret
            .cfi_restore_state
piece c_other indirect
            call [rdi + 8]
            jmp c_slot
            .cfi_endproc

            .data
slot:       .quad 0
            .section .data.rel.ro, "aw"
hook:       .quad h
