# A call through a constant pointer becomes direct. A call and a tail call to a stub go through the stub's slot.
#@ passes: direct-calls
#@ show: subject
function negate
    movsxd rax, edi
    neg rax
    ret
end_function
function subject
    enter_frame
    call [rip + constant]
    mov rdi, rax
    call labs@plt
    mov rdi, rax
    leave_frame
    jmp labs@plt
end_function
.section .data.rel.ro, "aw"
constant: .quad negate
.text
drive subject, 499500

#= direct-calls: 2
#= order: negate subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call qword ptr [ADDRESS]                     ; subject+0x1, cfa r7+16
#=     mov rdi, rax                                ; subject+0x7
#=     call ADDRESS                                 ; subject+0xa
#=     mov rdi, rax                                ; subject+0xf
#=     pop rcx                                     ; subject+0x12
#=     goto ADDRESS (1000)                          ; subject+0x13, cfa r7+8
#= == after direct-calls
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call qword ptr [ADDRESS]                     ; subject+0x1, cfa r7+16
#=     mov rdi, rax                                ; subject+0x7
#=     call through labs                           ; subject+0xa
#=     mov rdi, rax                                ; subject+0xf
#=     pop rcx                                     ; subject+0x12
#=     jump through labs                           ; subject+0x13, cfa r7+8
#=     leave                                       ; subject+0x13
#= == hot layout, aligned to 1: b0
