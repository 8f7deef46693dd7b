# In a duplicated tail, a constant decides the branch, and replaces a register that the tail then overwrites.
#@ passes: duplicate-tails propagate
#@ show: subject
function subject
    test dil, 3
    jz 1f
    mov edx, 1
    mov ecx, 5
    jmp 2f
1:  mov edx, edi
    mov ecx, edi
    shr edx, 20
2:  mov eax, ecx
    mov ecx, 0
    test edx, edx
    jz 3f
    ret
3:  xor eax, eax
    ret
end_function
drive subject, 3750

#= duplicate-tails: 1
#= propagate: 3
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     test dil, 3                                 ; subject, cfa r7+8
#=     if Equal b2 (250) else b1 (750)             ; subject+0x4
#= b1: subject+0x6, 750 runs
#=     mov edx, 1                                  ; subject+0x6, cfa r7+8
#=     mov ecx, 5                                  ; subject+0xb
#=     goto b3 (750)                               ; subject+0x10
#= b2: subject+0x12, 250 runs
#=     mov edx, edi                                ; subject+0x12, cfa r7+8
#=     mov ecx, edi                                ; subject+0x14
#=     shr edx, 0x14                               ; subject+0x16
#=     goto b3 (250)                               ; ~subject+0x19
#= b3: subject+0x19, 1000 runs
#=     mov eax, ecx                                ; subject+0x19, cfa r7+8
#=     mov ecx, 0                                  ; subject+0x1b
#=     test edx, edx                               ; subject+0x20
#=     if Equal b5 (250) else b4 (750)             ; subject+0x22
#= b4: subject+0x24, 750 runs
#=     ret                                         ; subject+0x24, cfa r7+8
#=     return                                      ; subject+0x24
#= b5: subject+0x25, 250 runs
#=     xor eax, eax                                ; subject+0x25, cfa r7+8
#=     ret                                         ; subject+0x27
#=     return                                      ; subject+0x27
#= == after duplicate-tails
#= b0: subject, 1000 runs, entry
#=     test dil, 3                                 ; subject, cfa r7+8
#=     if Equal b2 (250) else b1 (750)             ; subject+0x4
#= b1: subject+0x6, 750 runs
#=     mov edx, 1                                  ; subject+0x6, cfa r7+8
#=     mov ecx, 5                                  ; subject+0xb
#=     (removed)                                   ; subject+0x10
#=     mov eax, ecx                                ; subject+0x19
#=     mov ecx, 0                                  ; subject+0x1b
#=     test edx, edx                               ; subject+0x20
#=     goto b4 (750)                               ; subject+0x22
#= b2: subject+0x12, 250 runs
#=     mov edx, edi                                ; subject+0x12, cfa r7+8
#=     mov ecx, edi                                ; subject+0x14
#=     shr edx, 0x14                               ; subject+0x16
#=     goto b3 (250)                               ; ~subject+0x19
#= b3: subject+0x19, 250 runs
#=     mov eax, ecx                                ; subject+0x19, cfa r7+8
#=     mov ecx, 0                                  ; subject+0x1b
#=     test edx, edx                               ; subject+0x20
#=     if Equal b5 (250) else b4 (0)               ; subject+0x22
#= b4: subject+0x24, 750 runs
#=     ret                                         ; subject+0x24, cfa r7+8
#=     return                                      ; subject+0x24
#= b5: subject+0x25, 250 runs
#=     xor eax, eax                                ; subject+0x25, cfa r7+8
#=     ret                                         ; subject+0x27
#=     return                                      ; subject+0x27
#= == after propagate
#= b0: subject, 1000 runs, entry
#=     test dil, 3                                 ; subject, cfa r7+8
#=     if Equal b2 (250) else b1 (750)             ; subject+0x4
#= b1: subject+0x6, 750 runs
#=     mov edx, 1                                  ; subject+0x6, cfa r7+8
#=     (removed)                                   ; subject+0xb
#=     (removed)                                   ; subject+0x10
#=     mov eax, 5 (changed)                        ; subject+0x19
#=     mov ecx, 0                                  ; subject+0x1b
#=     (removed)                                   ; subject+0x20
#=     goto b4 (750)                               ; subject+0x22
#= b2: subject+0x12, 250 runs
#=     mov edx, edi                                ; subject+0x12, cfa r7+8
#=     mov ecx, edi                                ; subject+0x14
#=     shr edx, 0x14                               ; subject+0x16
#=     goto b3 (250)                               ; ~subject+0x19
#= b3: subject+0x19, 250 runs
#=     mov eax, ecx                                ; subject+0x19, cfa r7+8
#=     mov ecx, 0                                  ; subject+0x1b
#=     test edx, edx                               ; subject+0x20
#=     if Equal b5 (250) else b4 (0)               ; subject+0x22
#= b4: subject+0x24, 750 runs
#=     ret                                         ; subject+0x24, cfa r7+8
#=     return                                      ; subject+0x24
#= b5: subject+0x25, 250 runs
#=     xor eax, eax                                ; subject+0x25, cfa r7+8
#=     ret                                         ; subject+0x27
#=     return                                      ; subject+0x27
#= == hot layout, aligned to 1: b0 b1 b2 b3 b4 b5
