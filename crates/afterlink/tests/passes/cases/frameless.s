# The usual path calls nothing, so it saves nothing. The other builds the frame in a stub.
#@ passes: frameless
#@ show: subject
function subject
    push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16
    mov ebx, edi
    lea eax, [rdi + 1]
    test dil, 15
    jz 2f
1:  add eax, ebx
    .cfi_remember_state
    pop rbx; .cfi_def_cfa_offset 8
    ret
    .cfi_restore_state
2:  call helper
    jmp 1b
end_function
function helper
    xor eax, eax
    ret
end_function
drive subject, 968689

#= frameless: 1
#= order: subject helper
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     push rbx                                    ; subject, cfa r7+8
#=     mov ebx, edi                                ; subject+0x1, cfa r7+16
#=     lea eax, [rdi+1]                            ; subject+0x3
#=     test dil, 0xf                               ; subject+0x6
#=     if Equal b2 (63) else b1 (937)              ; subject+0xa
#= b1: subject+0xc, 1000 runs
#=     add eax, ebx                                ; subject+0xc, cfa r7+16
#=     pop rbx                                     ; subject+0xe
#=     ret                                         ; subject+0xf, cfa r7+8
#=     return                                      ; subject+0xf
#= b2: subject+0x10, 63 runs
#=     call helper                                 ; subject+0x10, cfa r7+16
#=     goto b1 (63)                                ; subject+0x15
#= == after frameless
#= b0: subject, 1000 runs, entry
#=     (removed)                                   ; subject, cfa r7+8
#=     (removed)                                   ; subject+0x1
#=     lea eax, [rdi+1]                            ; subject+0x3
#=     test dil, 0xf                               ; subject+0x6
#=     if Equal b4 (63) else b3 (937)              ; subject+0xa
#= b3: subject+0xc, 937 runs
#=     ; rsp = rsp-8, rbx = low rdi, [rsp-8] = rbx
#=     add eax, edi (changed)                      ; subject+0xc, cfa r7+8
#=     (removed)                                   ; subject+0xe
#=     ret                                         ; subject+0xf
#=     return                                      ; subject+0xf
#= b1: subject+0xc, 63 runs
#=     add eax, ebx                                ; subject+0xc, cfa r7+16
#=     pop rbx                                     ; subject+0xe
#=     ret                                         ; subject+0xf, cfa r7+8
#=     return                                      ; subject+0xf
#= b4: subject+0x10, 63 runs
#=     ; rsp = rsp-8, rbx = low rdi, [rsp-8] = rbx
#=     push rbx (changed)                          ; ~subject+0x10, cfa r7+8
#=     mov ebx, edi (changed)                      ; ~subject+0x10, cfa r7+16
#=     goto b2 (63)                                ; ~subject+0x10
#= b2: subject+0x10, 63 runs
#=     call helper                                 ; subject+0x10, cfa r7+16
#=     goto b1 (63)                                ; subject+0x15
#= == hot layout, aligned to 1: b0 b3 b1 b4 b2
