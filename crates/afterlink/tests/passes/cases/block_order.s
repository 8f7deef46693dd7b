# The frequent side of a branch falls through, and a hot function starts in the first half of a cache line.
#@ passes: block-order align
#@ show: subject
function subject
    test dil, 7
    jnz 1f
    mov eax, 2
    ret
1:  mov eax, 1
    ret
end_function
drive subject, 1125

#= block-order: 1
#= align: 2
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     test dil, 7                                 ; subject, cfa r7+8
#=     if NotEqual b2 (875) else b1 (125)          ; subject+0x4
#= b1: subject+0x6, 125 runs
#=     mov eax, 2                                  ; subject+0x6, cfa r7+8
#=     ret                                         ; subject+0xb
#=     return                                      ; subject+0xb
#= b2: subject+0xc, 875 runs
#=     mov eax, 1                                  ; subject+0xc, cfa r7+8
#=     ret                                         ; subject+0x11
#=     return                                      ; subject+0x11
#= == after align: no change
#= == hot layout, aligned to 64: b0 b2 b1
