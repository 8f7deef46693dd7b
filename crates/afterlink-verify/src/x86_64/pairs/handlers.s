# A load that may throw: its landing pad must find the original's registers.
f:          .cfi_startproc
            .cfi_personality 0x1b, personality
            .cfi_lsda 0x1b, table
            save rbx
            mov ebx, 7
load:       mov rax, [rdi]
loaded:     mov ebx, 8
pad:        mov eax, ebx
            restore rbx
            ret
            .cfi_endproc
personality: ret

            copy
            .cfi_startproc
            .cfi_personality 0x1b, personality
            .cfi_lsda 0x1b, c_table
piece c_f f entry
            save rbx
            lea ebx, [7]                #! nop => exceptions
c_load:     mov rax, [rdi]
c_loaded:   mov ebx, 8
piece c_pad pad #! piece c_pad pad flags=? => exceptions
            mov eax, ebx
            restore rbx
            ret
            .cfi_endproc

            .section .gcc_except_table, "a"
table:      .byte 0xff, 0xff, 1, 4, load - f, loaded - load, pad - f, 0
c_table:    .byte 0xff, 0xff, 1, 4
            .byte c_load - c_f, c_loaded - c_load, c_pad - c_f, 0 #! .byte c_load - c_f, c_loaded - c_load, 0, 0 => exceptions
