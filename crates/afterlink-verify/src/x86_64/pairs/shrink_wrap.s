# A fast path with no frame: rbx lives in r8, and an exit stub builds the frame that the original has by then.
f:          .cfi_startproc
            save rbx
            grow 16
            mov rbx, rdi
            mov rax, [rbx]
            test rax, rax
            jz slow
fast:       add rax, [rbx + 8]
done:       .cfi_remember_state
            shrink 16
            restore rbx
            ret
            .cfi_restore_state
slow:       xor r8d, r8d                #! nop => register
            call g
            mov rax, [rbx + 16]
            jmp done
            .cfi_endproc
g:          .cfi_startproc
            lea rax, [rdi + r8]
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            mov r8, rdi                 #! mov r9, rdi => instruction
            mov rax, [r8]               #! mov eax, [r8] => instruction
            test rax, rax
            jz c_stub                   #! jnz c_stub => not equivalent #! jz slow => stack
piece c_fast fast rsp=rsp+24 rbx=[16] [16]=? r8=rbx #! piece c_fast fast rsp=rsp+24 rbx=[16] r8=rbx => stack #! piece c_fast fast rsp=rsp+16 rbx=[16] [16]=? r8=rbx => claim
            add rax, [r8 + 8]           #! add rax, [rbx + 8] => instruction #! add rax, [r8 + 8]; xor r9d, r9d => register
            ret                         #! xor ebx, ebx; ret => CFI
piece c_stub slow rsp=rsp+24 rbx=[16] [16]=? r8=rbx
            save rbx                    #! push rbx; .cfi_adjust_cfa_offset 8 => CFI #! grow 8 => stack
            grow 16                     #! lea rsp, [rsp - 16] => CFI #! grow 8 => stack
            mov rbx, r8                 #! nop => register
            jmp slow                    #! jmp c_fast => leads to
            .cfi_endproc
