# Two equal functions share a copy, and one that differs in a constant does not. None has a name.
#@ passes: fold
.irp pair, "1: .cfi_startproc; lea eax, [rdi + 100]", "2: .cfi_startproc; lea eax, [rdi + 100]", "3: .cfi_startproc; lea eax, [rdi + 101]"
    .p2align 4
    \pair
    add eax, 1
    ret
    .cfi_endproc
.endr
function subject
    enter_frame
    call 1b
    mov edi, eax
    call 2b
    mov edi, eax
    call 3b
    leave_frame
    ret
end_function
drive subject, 803500

#= fold: 1
#= order: subject
