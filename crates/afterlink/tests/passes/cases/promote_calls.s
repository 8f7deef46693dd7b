# The usual target of an indirect call is tested for, and can then be inlined.
#@ passes: promote-calls inline thread-jumps
#@ show: subject
function usual
    mov eax, 1
    ret
end_function
function rare
    enter_frame
    mov eax, 2
    leave_frame
    ret
end_function
function subject
    enter_frame
    lea rax, [rip + usual]
    lea rcx, [rip + rare]
    test edi, edi
    cmovz rax, rcx
    call rax
    leave_frame
    ret
end_function
drive subject, 1001

#= promote-calls: 2
#= inline: 1
#= thread-jumps: 2
#= order: usual rare subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     lea rax, [ADDRESS]                           ; subject+0x1, cfa r7+16
#=     lea rcx, [ADDRESS]                           ; subject+0x8
#=     test edi, edi                               ; subject+0xf
#=     cmove rax, rcx                              ; subject+0x11
#=     call rax                                    ; subject+0x15
#=     pop rcx                                     ; subject+0x17
#=     ret                                         ; subject+0x18, cfa r7+8
#=     return                                      ; subject+0x18
#= == after inline: no change
#= == after promote-calls
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     lea rax, [ADDRESS]                           ; subject+0x1, cfa r7+16
#=     lea rcx, [ADDRESS]                           ; subject+0x8
#=     test edi, edi                               ; subject+0xf
#=     cmove rax, rcx                              ; subject+0x11
#=     compare (call rax), usual                   ; subject+0x15
#=     if NotEqual b2 (1) else b3 (999)            ; ~subject+0x15
#= b2: subject+0x15, 1 runs
#=     compare (call rax), rare                    ; ~subject+0x15, cfa r7+16
#=     if NotEqual b4 (0) else b5 (1)              ; ~subject+0x15
#= b3: usual in subject+0x15, 999 runs
#=     call usual                                  ; ~subject+0x15, cfa r7+16
#=     goto b1 (999)                               ; ~subject+0x15
#= b4: subject+0x15, 0 runs
#=     call rax                                    ; ~subject+0x15, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x15
#= b5: rare in subject+0x15, 1 runs
#=     call rare                                   ; ~subject+0x15, cfa r7+16
#=     goto b1 (1)                                 ; ~subject+0x15
#= b1: subject+0x17, 1000 runs
#=     pop rcx                                     ; subject+0x17, cfa r7+16
#=     ret                                         ; subject+0x18, cfa r7+8
#=     return                                      ; subject+0x18
#= == after inline
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     lea rax, [ADDRESS]                           ; subject+0x1, cfa r7+16
#=     lea rcx, [ADDRESS]                           ; subject+0x8
#=     test edi, edi                               ; subject+0xf
#=     cmove rax, rcx                              ; subject+0x11
#=     compare (call rax), usual                   ; subject+0x15
#=     if NotEqual b2 (1) else b3 (999)            ; ~subject+0x15
#= b2: subject+0x15, 1 runs
#=     compare (call rax), rare                    ; ~subject+0x15, cfa r7+16
#=     if NotEqual b4 (0) else b5 (1)              ; ~subject+0x15
#= b3: usual in subject+0x15, 999 runs
#=     (removed)                                   ; ~subject+0x15, cfa r7+16
#=     goto b7 (999)                               ; ~usual in subject+0x15
#= b7: usual in subject+0x15, 999 runs
#=     mov eax, 1                                  ; usual in subject+0x15, cfa r7+16
#=     (removed)                                   ; usual+0x5 in subject+0x15
#=     goto b6 (999)                               ; ~subject+0x17
#= b4: subject+0x15, 0 runs
#=     call rax                                    ; ~subject+0x15, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x15
#= b5: rare in subject+0x15, 1 runs
#=     call rare                                   ; ~subject+0x15, cfa r7+16
#=     goto b1 (1)                                 ; ~subject+0x15
#= b6: subject+0x17, 999 runs
#=     goto b1 (999)                               ; ~subject+0x15, cfa r7+16
#= b1: subject+0x17, 1000 runs
#=     pop rcx                                     ; subject+0x17, cfa r7+16
#=     ret                                         ; subject+0x18, cfa r7+8
#=     return                                      ; subject+0x18
#= == after thread-jumps
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     lea rax, [ADDRESS]                           ; subject+0x1, cfa r7+16
#=     lea rcx, [ADDRESS]                           ; subject+0x8
#=     test edi, edi                               ; subject+0xf
#=     cmove rax, rcx                              ; subject+0x11
#=     compare (call rax), usual                   ; subject+0x15
#=     if NotEqual b2 (1) else b7 (999)            ; ~subject+0x15
#= b2: subject+0x15, 1 runs
#=     compare (call rax), rare                    ; ~subject+0x15, cfa r7+16
#=     if NotEqual b4 (0) else b5 (1)              ; ~subject+0x15
#= b7: usual in subject+0x15, 999 runs
#=     mov eax, 1                                  ; usual in subject+0x15, cfa r7+16
#=     (removed)                                   ; usual+0x5 in subject+0x15
#=     goto b1 (999)                               ; ~subject+0x17
#= b4: subject+0x15, 0 runs
#=     call rax                                    ; ~subject+0x15, cfa r7+16
#=     goto b1 (0)                                 ; ~subject+0x15
#= b5: rare in subject+0x15, 1 runs
#=     call rare                                   ; ~subject+0x15, cfa r7+16
#=     goto b1 (1)                                 ; ~subject+0x15
#= b1: subject+0x17, 1000 runs
#=     pop rcx                                     ; subject+0x17, cfa r7+16
#=     ret                                         ; subject+0x18, cfa r7+8
#=     return                                      ; subject+0x18
#= == hot layout, aligned to 1: b0 b2 b7 b4 b5 b1
