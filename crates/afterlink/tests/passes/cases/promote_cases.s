# The usual case of a switch is tested for. The others go through a private table.
#@ passes: promote-cases
#@ show: subject
function subject
    mov eax, 2
    cmp edi, eax
    cmovb eax, edi
    lea rcx, [rip + cases]
    movsxd rax, dword ptr [rcx + rax * 4]
    add rax, rcx
    jmp rax
1:  mov eax, 10
    ret
2:  mov eax, 20
    ret
3:  mov eax, 1
    ret
end_function
.section .rodata
.p2align 2
cases: .long 1b - cases, 2b - cases, 3b - cases
.text
drive subject, 1028

#= promote-cases: 1
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     mov eax, 2                                  ; subject, cfa r7+8
#=     cmp edi, eax                                ; subject+0x5
#=     cmovb eax, edi                              ; subject+0x7
#=     lea rcx, [ADDRESS]                           ; subject+0xa
#=     guard rax < 3                               ; ~subject+0x11
#=     movsxd rax, [rcx+rax*4] from table0         ; subject+0x11
#=     add rax, rcx                                ; subject+0x15
#=     jmp rax                                     ; subject+0x18
#=     switch table0                               ; subject+0x18
#= b1: subject+0x1a, 1 runs
#=     mov eax, 0xa                                ; subject+0x1a, cfa r7+8
#=     ret                                         ; subject+0x1f
#=     return                                      ; subject+0x1f
#= b2: subject+0x20, 1 runs
#=     mov eax, 0x14                               ; subject+0x20, cfa r7+8
#=     ret                                         ; subject+0x25
#=     return                                      ; subject+0x25
#= b3: subject+0x26, 998 runs
#=     mov eax, 1                                  ; subject+0x26, cfa r7+8
#=     ret                                         ; subject+0x2b
#=     return                                      ; subject+0x2b
#= table0: b1, b2, b3
#= == after promote-cases
#= b0: subject, 1000 runs, entry
#=     mov eax, 2                                  ; subject, cfa r7+8
#=     cmp edi, eax                                ; subject+0x5
#=     cmovb eax, edi                              ; subject+0x7
#=     lea rcx, [ADDRESS]                           ; subject+0xa
#=     compare rax, 2                              ; subject+0x11
#=     if NotEqual b5 (2) else b6 (998)            ; ~subject+0x11
#= b6: subject+0x11, 998 runs
#=     rax = original subject+0x26                 ; ~subject+0x11, cfa r7+8
#=     goto b3 (998)                               ; ~subject+0x26
#= b5: subject+0x11, 2 runs
#=     guard rax < 3                               ; ~subject+0x11, cfa r7+8
#=     movsxd rax, [rcx+rax*4] from table0         ; ~subject+0x11
#=     add rax, rcx                                ; subject+0x15
#=     jmp rax                                     ; subject+0x18
#=     switch table0                               ; subject+0x18
#= b1: subject+0x1a, 1 runs
#=     mov eax, 0xa                                ; subject+0x1a, cfa r7+8
#=     ret                                         ; subject+0x1f
#=     return                                      ; subject+0x1f
#= b2: subject+0x20, 1 runs
#=     mov eax, 0x14                               ; subject+0x20, cfa r7+8
#=     ret                                         ; subject+0x25
#=     return                                      ; subject+0x25
#= b3: subject+0x26, 998 runs
#=     mov eax, 1                                  ; subject+0x26, cfa r7+8
#=     ret                                         ; subject+0x2b
#=     return                                      ; subject+0x2b
#= table0: b1, b2, b3
#= == hot layout, aligned to 1: b0 b6 b5 b1 b2 b3
