# A branch to a jump goes to that jump's target, even in another function.
#@ passes: thread-jumps
#@ show: subject
function other
    mov eax, 3
    ret
end_function
function subject
    test dil, 1
    jz 1f
    mov eax, 1
    ret
1:  jmp other
end_function
.section .data.rel.ro, "aw"
.quad other
.text
drive subject, 2000

#= thread-jumps: 1
#= order: other subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     test dil, 1                                 ; subject, cfa r7+8
#=     if Equal b2 (500) else b1 (500)             ; subject+0x4
#= b1: subject+0x6, 500 runs
#=     mov eax, 1                                  ; subject+0x6, cfa r7+8
#=     ret                                         ; subject+0xb
#=     return                                      ; subject+0xb
#= b2: subject+0xc, 500 runs
#=     goto other (500)                            ; subject+0xc, cfa r7+8
#= == after thread-jumps
#= b0: subject, 1000 runs, entry
#=     test dil, 1                                 ; subject, cfa r7+8
#=     if Equal other (500) else b1 (500)          ; subject+0x4
#= b1: subject+0x6, 500 runs
#=     mov eax, 1                                  ; subject+0x6, cfa r7+8
#=     ret                                         ; subject+0xb
#=     return                                      ; subject+0xb
#= == hot layout, aligned to 1: b0 b1
