# A jump to a distant, short block is replaced with a copy of that block, and takes its share of the counts along.
#@ passes: duplicate-tails
#@ show: subject
function subject
    test dil, 3
    jz 1f
    mov eax, 1
    jmp 2f
1:  .rept 7
    movabs rax, 0x100000002
    .endr
2:  add eax, eax
    ret
end_function
drive subject, 2500

#= duplicate-tails: 1
#= order: subject
#= function subject
#= == input
#= b0: subject, 1000 runs, entry
#=     test dil, 3                                 ; subject, cfa r7+8
#=     if Equal b2 (250) else b1 (750)             ; subject+0x4
#= b1: subject+0x6, 750 runs
#=     mov eax, 1                                  ; subject+0x6, cfa r7+8
#=     goto b3 (750)                               ; subject+0xb
#= b2: subject+0xd, 250 runs
#=     mov rax, 0x100000002                        ; subject+0xd, cfa r7+8
#=     mov rax, 0x100000002                        ; subject+0x17
#=     mov rax, 0x100000002                        ; subject+0x21
#=     mov rax, 0x100000002                        ; subject+0x2b
#=     mov rax, 0x100000002                        ; subject+0x35
#=     mov rax, 0x100000002                        ; subject+0x3f
#=     mov rax, 0x100000002                        ; subject+0x49
#=     goto b3 (250)                               ; ~subject+0x53
#= b3: subject+0x53, 1000 runs
#=     add eax, eax                                ; subject+0x53, cfa r7+8
#=     ret                                         ; subject+0x55
#=     return                                      ; subject+0x55
#= == after duplicate-tails
#= b0: subject, 1000 runs, entry
#=     test dil, 3                                 ; subject, cfa r7+8
#=     if Equal b2 (250) else b1 (750)             ; subject+0x4
#= b1: subject+0x6, 750 runs
#=     mov eax, 1                                  ; subject+0x6, cfa r7+8
#=     (removed)                                   ; subject+0xb
#=     add eax, eax                                ; subject+0x53
#=     ret                                         ; subject+0x55
#=     return                                      ; subject+0x55
#= b2: subject+0xd, 250 runs
#=     mov rax, 0x100000002                        ; subject+0xd, cfa r7+8
#=     mov rax, 0x100000002                        ; subject+0x17
#=     mov rax, 0x100000002                        ; subject+0x21
#=     mov rax, 0x100000002                        ; subject+0x2b
#=     mov rax, 0x100000002                        ; subject+0x35
#=     mov rax, 0x100000002                        ; subject+0x3f
#=     mov rax, 0x100000002                        ; subject+0x49
#=     goto b3 (250)                               ; ~subject+0x53
#= b3: subject+0x53, 250 runs
#=     add eax, eax                                ; subject+0x53, cfa r7+8
#=     ret                                         ; subject+0x55
#=     return                                      ; subject+0x55
#= == hot layout, aligned to 1: b0 b1 b2 b3
