# The slow path returns in `r11` whatever a callee behind a pointer has left there, so no caller can rely on it.
f:          .cfi_startproc
            save rbx                    #! save rbx; save r9; restore r9 => register
            mov rbx, [rdi]
            test rbx, rbx
            jz slow
            mov rax, [rbx]
done:       .cfi_remember_state
            restore rbx
            ret
            .cfi_restore_state
slow:       mov edi, 1                  #! slow: nop => register
            call [rdx + 8]              #! call [rax] => register #! call keeps_all => register
            jmp done
            .cfi_endproc
keeps_all:  .cfi_startproc
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            mov r11, [rdi]
            test r11, r11
            jz c_slow
            mov rax, [r11]              #! mov rax, [r11]; mov ecx, 0 => register
            ret
piece c_slow slow private=8 rsp=rsp+8 held:rbx=new:r11 held:[0]=new:rbx r11=?
            save rbx
            mov rbx, r11
            jmp slow
            .cfi_endproc
