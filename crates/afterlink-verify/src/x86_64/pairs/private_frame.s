# A large frame whose address escapes on the slow path only. Until then no pointer reaches it, so it need not exist.
f:          .cfi_startproc
            save rbp
            mov rbp, rsp; .cfi_def_cfa_register rbp
            lea rsp, [rsp - 512]
            mov [rbp - 400], rsi
            mov ecx, edi                #! mov ecx, edi; lea rdx, [rbp - 400] => a signal
            mov rax, [r8]
            test rax, rax
            jz slow
fast:       mov [rax], ecx
            mov rax, [rbp - 400]
            .cfi_remember_state
            leave; .cfi_def_cfa rsp, 8; .cfi_restore rbp
            ret
            .cfi_restore_state
slow:       lea rdi, [rbp - 400]
            call other
            leave; .cfi_def_cfa rsp, 8; .cfi_restore rbp
            ret
            .cfi_endproc
other:      .cfi_startproc
            mov rax, [rdi]
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            mov rax, [r8]
            test rax, rax
            jz c_slow
piece c_fast fast private=520 rsp=rsp+520 held:rbp=rsp+512 held:[512]=new:rbp held:[112]=new:rsi held:rcx=new32:rdi flags=? #! piece c_fast fast private=528 rsp=rsp+520 held:rbp=rsp+512 held:[512]=new:rbp held:[112]=new:rsi held:rcx=new32:rdi flags=? => stack slot #! piece c_fast fast private=520 rsp=rsp+520 held:rbp=rsp+512 held:[512]=new:rbp held:[112]=new:rdi held:rcx=new32:rdi flags=? => claim #! piece c_fast fast private=520 rsp=rsp+520 held:rbp=rsp+512 held:[512]=new:rbp held:[112]=new:rsi held:rcx=new:rdi flags=? => register
            mov [rax], edi              #! mov [rax], ecx => instruction
            mov ecx, edi
            mov rax, rsi
            ret
piece c_slow slow private=520 rsp=rsp+520 held:rbp=rsp+512 held:[512]=new:rbp held:[112]=new:rsi held:rcx=new32:rdi flags=?
            save rbp
            grow 512
            mov [rsp + 112], rsi        #! nop => stack
            lea rbp, [rsp + 512]        #! lea rbp, [rsp + 504] => register
            mov ecx, edi
            jmp slow
            .cfi_endproc
