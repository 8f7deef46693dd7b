# A promoted case and a guard as ordinary branches between pieces, and a base that is set outside the loop.
f:          .cfi_startproc
            lea r8, [rip + table]
next:       mov ecx, [rdi]
load:       movsxd rax, dword ptr [r8 + 4 * rcx]
            add rax, r8
            jmp rax
zero:       add rdi, 4                  #! zero: lea r8, [rdi + 4] => register
            jmp next
one:        add rdi, 8
            jmp next
two:        xor eax, eax
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            lea r8, [rip + table]
piece c_next next #! piece c_next next entry => base
            mov ecx, [rdi]
            cmp rcx, 1                  #! cmp rcx, 2 => leads to #! cmp cl, 1 => leads to
            jne c_guard
piece c_case load
            lea rax, [rip + one]
            jmp c_one
piece c_guard load
            cmp rcx, 3                  #! cmp rcx, 4 => entry #! cmp rdx, 3 => differs
            jae load                    #! jge load => differs
piece c_load load
            movsxd rax, dword ptr [r8 + 4 * rcx + 0x1000] #! movsxd rax, dword ptr [r8 + 4 * rcx + 0x1004] => entry
            add rax, r8
            jmp rax
piece c_zero zero
            add rdi, 4
            jmp c_next
piece c_one one
            add rdi, 8
            jmp c_next
            .cfi_endproc

            .section .rodata
            .balign 0x1000
table:      .long zero - table, one - table, two - table
            .section .afterlink.tables, "a"
            .balign 0x1000
private:    .long c_zero - private + 0x1000, c_one - private + 0x1000
            .long two - private + 0x1000 #! .long one - private + 0x1000 => entry
