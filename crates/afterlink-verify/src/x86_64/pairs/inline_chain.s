# f calls g, which calls h. Both are inlined with no frame and no return slot, and stubs make the calls late.
f:          .cfi_startproc
            save r12
call_g:     call g
after_g:    mov [rdi], rax
            restore r12
            ret
            .cfi_endproc
g:          .cfi_startproc
            save rbx
            mov rbx, rsi
call_h:     call h
after_h:    add rax, rbx
            restore rbx
            ret
            .cfi_endproc
h:          .cfi_startproc
            mov rax, [rdi]              #! mov rax, [rdi]; add rax, [rsp] => register
            test rax, rax
            js h_slow
h_fast:     inc rax                     #! h_fast: inc rax; add qword ptr [rsp], 1 => inlined
            ret
h_slow:     save rbp
            call other
            restore rbp
            ret
            .cfi_endproc
other:      .cfi_startproc
            mov eax, 1
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            save r12
            mov rax, [rdi]
            test rax, rax
            js c_late_g
piece c_fast h_fast call=call_g+24 call=call_h+8 old:rbx=rsi rsp=rsp+24 rbx=[8] [8]=? #! piece c_fast h_fast call=call_h+8 old:rbx=rsi rsp=rsp+24 rbx=[8] [8]=? => not equivalent #! piece c_fast h_fast call=call_g+24 call=call_h+8 old:rbx=rdx rsp=rsp+24 rbx=[8] [8]=? => claim
            inc rax
            add rax, rsi                #! add rax, rbx => register
piece c_after after_g
            mov [rdi], rax
            .cfi_remember_state
            restore r12
            ret
            .cfi_restore_state
piece c_late_g h_slow call=call_g+24 call=call_h+8 old:rbx=rsi rsp=rsp+24 rbx=[8] [8]=?
            call c_frame_of_g           #! call h_slow => leads to #! jmp c_frame_of_g => leads to
            jmp c_after
            .cfi_endproc

            .cfi_startproc
piece c_frame_of_g h_slow call=call_h+8 old:rbx=rsi rsp=rsp+16 rbx=[8] [8]=?
            save rbx                    #! grow 8 => stack
            mov rbx, rsi                #! nop => register
            call h_slow                 #! call h => leads to
            jmp after_h                 #! jmp after_g => leads to
            .cfi_endproc
