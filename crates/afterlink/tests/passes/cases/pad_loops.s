# No offset of the function keeps both loops within a cache line, so the block between them is padded.
#@ passes: align
#@ show: subject
.macro busy_loop
1:  .rept 4
    movabs rdx, 0x1122334455667788
    .endr
    add eax, 1
    dec ecx
    jnz 1b
.endm
function subject
    xor eax, eax
    mov ecx, 100
    busy_loop
    mov ecx, 50
    .rept 3
    movabs rdx, 0x1122334455667788
    .endr
    busy_loop
    ret
end_function
drive subject, 150000

#= align: 3
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     xor eax, eax                                ; subject, cfa r7+8
#=     mov ecx, 0x64                               ; subject+0x2
#=     goto b1 (1000)                              ; ~subject+0x7
#= b1: subject+0x7, 100000 runs
#=     mov rdx, 0x1122334455667788                 ; subject+0x7, cfa r7+8
#=     mov rdx, 0x1122334455667788                 ; subject+0x11
#=     mov rdx, 0x1122334455667788                 ; subject+0x1b
#=     mov rdx, 0x1122334455667788                 ; subject+0x25
#=     add eax, 1                                  ; subject+0x2f
#=     dec ecx                                     ; subject+0x32
#=     if NotEqual b1 (99000) else b2 (1000)       ; subject+0x34
#= b2: subject+0x36, 1000 runs
#=     mov ecx, 0x32                               ; subject+0x36, cfa r7+8
#=     mov rdx, 0x1122334455667788                 ; subject+0x3b
#=     mov rdx, 0x1122334455667788                 ; subject+0x45
#=     mov rdx, 0x1122334455667788                 ; subject+0x4f
#=     goto b3 (1000)                              ; ~subject+0x59
#= b3: subject+0x59, 50000 runs
#=     mov rdx, 0x1122334455667788                 ; subject+0x59, cfa r7+8
#=     mov rdx, 0x1122334455667788                 ; subject+0x63
#=     mov rdx, 0x1122334455667788                 ; subject+0x6d
#=     mov rdx, 0x1122334455667788                 ; subject+0x77
#=     add eax, 1                                  ; subject+0x81
#=     dec ecx                                     ; subject+0x84
#=     if NotEqual b3 (49000) else b4 (1000)       ; subject+0x86
#= b4: subject+0x88, 1000 runs
#=     ret                                         ; subject+0x88, cfa r7+8
#=     return                                      ; subject+0x88
#= == after align
#= b0: subject, 1000 runs, entry
#=     xor eax, eax                                ; subject, cfa r7+8
#=     mov ecx, 0x64                               ; subject+0x2
#=     goto b1 (1000)                              ; ~subject+0x7
#= b1: subject+0x7, 100000 runs
#=     mov rdx, 0x1122334455667788                 ; subject+0x7, cfa r7+8
#=     mov rdx, 0x1122334455667788                 ; subject+0x11
#=     mov rdx, 0x1122334455667788                 ; subject+0x1b
#=     mov rdx, 0x1122334455667788                 ; subject+0x25
#=     add eax, 1                                  ; subject+0x2f
#=     dec ecx                                     ; subject+0x32
#=     if NotEqual b1 (99000) else b2 (1000)       ; subject+0x34
#= b2: subject+0x36, 1000 runs
#=     39 bytes of nop                             ; ~subject+0x36, cfa r7+8
#=     mov ecx, 0x32                               ; subject+0x36
#=     mov rdx, 0x1122334455667788                 ; subject+0x3b
#=     mov rdx, 0x1122334455667788                 ; subject+0x45
#=     mov rdx, 0x1122334455667788                 ; subject+0x4f
#=     goto b3 (1000)                              ; ~subject+0x59
#= b3: subject+0x59, 50000 runs
#=     mov rdx, 0x1122334455667788                 ; subject+0x59, cfa r7+8
#=     mov rdx, 0x1122334455667788                 ; subject+0x63
#=     mov rdx, 0x1122334455667788                 ; subject+0x6d
#=     mov rdx, 0x1122334455667788                 ; subject+0x77
#=     add eax, 1                                  ; subject+0x81
#=     dec ecx                                     ; subject+0x84
#=     if NotEqual b3 (49000) else b4 (1000)       ; subject+0x86
#= b4: subject+0x88, 1000 runs
#=     ret                                         ; subject+0x88, cfa r7+8
#=     return                                      ; subject+0x88
#= == hot layout, aligned to 64: b0 b1 b2 b3 b4
