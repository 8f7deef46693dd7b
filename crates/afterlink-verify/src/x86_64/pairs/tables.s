# A promoted case and a guard as ordinary branches between pieces, and a base that is set outside the loop.
f:          .cfi_startproc
            lea rbx, [rip + table]
next:       mov ecx, [rdi]
load:       movsxd rax, dword ptr [rbx + 4 * rcx]
            add rax, rbx
            jmp rax
zero:       add rdi, 4                  #! zero: lea rbx, [rdi + 4] => register
            jmp next
one:        add rdi, 8
            call helper
            jmp next
two:        xor eax, eax
            ret
            .cfi_endproc
            # As in hand-written assembly, this has the CFI of some other function.
            .cfi_startproc; .cfi_def_cfa_offset 80
helper:     ret                         #! helper: xor ebx, ebx; ret => base
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            lea rbx, [rip + table]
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
            movsxd rax, dword ptr [rbx + 4 * rcx + 0x1000] #! movsxd rax, dword ptr [rbx + 4 * rcx + 0x1004] => entry
            add rax, rbx
            jmp rax
piece c_zero zero
            add rdi, 4
            jmp c_next
piece c_one one
            add rdi, 8
            call helper
            jmp c_next
            .cfi_endproc

            .section .rodata
            .balign 0x1000
table:      .long zero - table, one - table, two - table
            .section .afterlink.tables, "a"
            .balign 0x1000
private:    .long c_zero - private + 0x1000, c_one - private + 0x1000
            .long two - private + 0x1000 #! .long one - private + 0x1000 => entry
