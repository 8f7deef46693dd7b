# The callee's path without a frame runs in place of the call. Its other path is called late.
#@ passes: inline
#@ show: subject
function callee
    test dil, 15
    jz 1f
    lea eax, [rdi + 1]
    ret
1:  enter_frame
    xor eax, eax
    leave_frame
    ret
end_function
function subject
    enter_frame
    call callee
    and eax, 1
    leave_frame
    ret
end_function
drive subject, 437

#= inline: 1
#= order: callee subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     call callee                                 ; subject+0x1, cfa r7+16
#=     and eax, 1                                  ; subject+0x6
#=     pop rcx                                     ; subject+0x9
#=     ret                                         ; subject+0xa, cfa r7+8
#=     return                                      ; subject+0xa
#= == after inline
#= b0: subject, 1000 runs, entry
#=     push rcx                                    ; subject, cfa r7+8
#=     (removed)                                   ; subject+0x1, cfa r7+16
#=     goto b2 (1000)                              ; ~callee in subject+0x1
#= b2: callee in subject+0x1, 1000 runs
#=     test dil, 0xf                               ; callee in subject+0x1, cfa r7+16
#=     if Equal b4 (63) else b3 (937)              ; callee+0x4 in subject+0x1
#= b3: callee+0x6 in subject+0x1, 937 runs
#=     lea eax, [rdi+1]                            ; callee+0x6 in subject+0x1, cfa r7+16
#=     (removed)                                   ; callee+0x9 in subject+0x1
#=     goto b1 (937)                               ; ~subject+0x6
#= b4: callee+0xa in subject+0x1, 63 runs
#=     call b2 of callee                           ; ~subject+0x1, cfa r7+16
#=     goto b1 (63)                                ; ~subject+0x1
#= b1: subject+0x6, 1000 runs
#=     and eax, 1                                  ; subject+0x6, cfa r7+16
#=     pop rcx                                     ; subject+0x9
#=     ret                                         ; subject+0xa, cfa r7+8
#=     return                                      ; subject+0xa
#= == after inline: no change
#= == hot layout, aligned to 1: b0 b2 b3 b4 b1
