# A library's call to its own export tests the slot, and can then be inlined. A call to another file is left alone.
#@ passes: library-calls inline thread-jumps
#@ link: shared
#@ show: subject
.globl exported
function exported
    lea eax, [rdi + 1]
    cmp eax, eax
    ret
end_function
function subject
    enter_frame
    call abs@plt
    mov edi, eax
    call exported@plt
    leave_frame
    ret
end_function
drive subject, 500500

#= library-calls: 1
#= inline: 1
#= thread-jumps: 2
#= order: exported subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call ADDRESS                                 ; subject+0x1, cfa r7+16
#=     mov edi, eax                                ; subject+0x6
#=     call ADDRESS                                 ; subject+0x8
#=     pop rcx                                     ; subject+0xd
#=     ret                                         ; subject+0xe, cfa r7+8
#=     return                                      ; subject+0xe
#= == after inline: no change
#= == after library-calls
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call ADDRESS                                 ; subject+0x1, cfa r7+16
#=     mov edi, eax                                ; subject+0x6
#=     compare (jmp qword ptr [ADDRESS]), exported  ; subject+0x8
#=     if NotEqual b2 (0) else b3 (1000)           ; ~subject+0x8
#= b2: subject+0x8, 0 runs
#=     call ADDRESS                                 ; ~subject+0x8, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x8
#= b3: exported in subject+0x8, 1000 runs
#=     call exported                               ; ~subject+0x8, cfa r7+16
#=     goto b1 (1000)                              ; ~subject+0x8
#= b1: subject+0xd, 1000 runs
#=     pop rcx                                     ; subject+0xd, cfa r7+16
#=     ret                                         ; subject+0xe, cfa r7+8
#=     return                                      ; subject+0xe
#= == after inline
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call ADDRESS                                 ; subject+0x1, cfa r7+16
#=     mov edi, eax                                ; subject+0x6
#=     compare (jmp qword ptr [ADDRESS]), exported  ; subject+0x8
#=     if NotEqual b2 (0) else b3 (1000)           ; ~subject+0x8
#= b2: subject+0x8, 0 runs
#=     call ADDRESS                                 ; ~subject+0x8, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x8
#= b3: exported in subject+0x8, 1000 runs
#=     (removed)                                   ; ~subject+0x8, cfa r7+16
#=     goto b5 (1000)                              ; ~exported in subject+0x8
#= b5: exported in subject+0x8, 1000 runs
#=     lea eax, [rdi+1]                            ; exported in subject+0x8, cfa r7+16
#=     cmp eax, eax                                ; exported+0x3 in subject+0x8
#=     (removed)                                   ; exported+0x5 in subject+0x8
#=     goto b4 (1000)                              ; ~subject+0xd
#= b4: subject+0xd, 1000 runs
#=     goto b1 (1000)                              ; ~subject+0x8, cfa r7+16
#= b1: subject+0xd, 1000 runs
#=     pop rcx                                     ; subject+0xd, cfa r7+16
#=     ret                                         ; subject+0xe, cfa r7+8
#=     return                                      ; subject+0xe
#= == after thread-jumps
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call ADDRESS                                 ; subject+0x1, cfa r7+16
#=     mov edi, eax                                ; subject+0x6
#=     compare (jmp qword ptr [ADDRESS]), exported  ; subject+0x8
#=     if NotEqual b2 (0) else b5 (1000)           ; ~subject+0x8
#= b2: subject+0x8, 0 runs
#=     call ADDRESS                                 ; ~subject+0x8, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x8
#= b5: exported in subject+0x8, 1000 runs
#=     lea eax, [rdi+1]                            ; exported in subject+0x8, cfa r7+16
#=     cmp eax, eax                                ; exported+0x3 in subject+0x8
#=     (removed)                                   ; exported+0x5 in subject+0x8
#=     goto b1 (1000)                              ; ~subject+0xd
#= b1: subject+0xd, 1000 runs
#=     pop rcx                                     ; subject+0xd, cfa r7+16
#=     ret                                         ; subject+0xe, cfa r7+8
#=     return                                      ; subject+0xe
#= == hot layout, aligned to 1: b0 b2 b5 b1
