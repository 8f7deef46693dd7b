# A reload may leave a loop only if no other thread can have the slot's address.
f:          .cfi_startproc
            grow 8
            mov [rsp], rdi
again:      add rsi, [rsp]
            js again
out:        shrink 8                    #! out: mov [rdx], rsp; shrink 8 => pointer may reach
            ret
            .cfi_endproc

            copy
            .cfi_startproc
piece c_f f entry
            grow 8
            mov [rsp], rdi
piece c_again again old:[0]=rdi
            add rsi, rdi                #! add rsi, rdi; lea rdi, [rdi + 1] => register
            js c_again
            jmp out
            .cfi_endproc
