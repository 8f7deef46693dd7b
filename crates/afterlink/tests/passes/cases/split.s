# Blocks that never ran go to the cold part: any of a long loop, and any of a hot function that leads on to a return.
# One that only leads to a trap is not copied.
#@ passes: split
#@ show: subject
function subject
    mov eax, 100
1:  cmp edi, 5000
    jb 2f
    add eax, 7
2:  dec eax
    jnz 1b
    test edi, edi
    js 3f
    cmp edi, 6000
    je 4f
    ret
3:  mov eax, 9
    ret
4:  mov eax, 8
    ud2
end_function
drive subject, 0

#= split: 1
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     mov eax, 0x64                               ; subject, cfa r7+8
#=     goto b1 (1000)                              ; ~subject+0x5
#= b1: subject+0x5, 100000 runs
#=     cmp edi, 0x1388                             ; subject+0x5, cfa r7+8
#=     if Below b3 (100000) else b2 (0)            ; subject+0xb
#= b2: subject+0xd, 0 runs
#=     add eax, 7                                  ; subject+0xd, cfa r7+8
#=     goto b3 (0)                                 ; ~subject+0x10
#= b3: subject+0x10, 100000 runs
#=     dec eax                                     ; subject+0x10, cfa r7+8
#=     if NotEqual b1 (99000) else b4 (1000)       ; subject+0x12
#= b4: subject+0x14, 1000 runs
#=     test edi, edi                               ; subject+0x14, cfa r7+8
#=     if Negative b7 (0) else b5 (1000)           ; subject+0x16
#= b5: subject+0x18, 1000 runs
#=     cmp edi, 0x1770                             ; subject+0x18, cfa r7+8
#=     if Equal original subject+0x27 (0) else b6 (1000); subject+0x1e
#= b6: subject+0x20, 1000 runs
#=     ret                                         ; subject+0x20, cfa r7+8
#=     return                                      ; subject+0x20
#= b7: subject+0x21, 0 runs
#=     mov eax, 9                                  ; subject+0x21, cfa r7+8
#=     ret                                         ; subject+0x26
#=     return                                      ; subject+0x26
#= == hot layout, aligned to 1: b0 b1 b3 b4 b5 b6
#= == cold layout, aligned to 1: b2 b7
