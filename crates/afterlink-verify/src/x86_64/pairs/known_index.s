# A dispatch through a private table, at an index that a duplicated tail has made a constant.
f:          .cfi_startproc
            mov ecx, 1
            lea r8, [rip + table]
            movsxd rax, dword ptr [r8 + 4 * rcx]
            add rax, r8
            jmp rax
zero:       mov [rdi], esi
one:        mov [rdi], edx
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            mov ecx, 1                  #! mov ecx, 0 => leads to
            lea r8, [rip + table]
            movsxd rax, dword ptr [r8 + 4 * rcx + 0x1000]
            add rax, r8                 #! add rax, r8; mov rdx, rax => register
            jmp rax
piece c_one one
            mov [rdi], edx
            ret
            .cfi_endproc

            .section .rodata
            .balign 0x1000
table:      .long zero - table, one - table
            .section .afterlink.tables, "a"
            .balign 0x1000
private:    .long zero - private + 0x1000, c_one - private + 0x1000
