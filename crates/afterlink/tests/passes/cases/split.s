# A block of a long loop is copied although it never ran, and goes to the cold part. One outside it is not copied.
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
    ret
3:  mov eax, 9
    ret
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
#=     if Negative original subject+0x19 (0) else b5 (1000); subject+0x16
#= b5: subject+0x18, 1000 runs
#=     ret                                         ; subject+0x18, cfa r7+8
#=     return                                      ; subject+0x18
#= == hot layout, aligned to 1: b0 b1 b3 b4 b5
#= == cold layout, aligned to 1: b2
