# Callees with frames are inlined from the bottom up, and the moves at their seams go. A late call rebuilds each frame.
#@ passes: frameless inline propagate
#@ show: outer main
function inner
    push rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16
    mov rbx, rsi
    mov eax, edi
    test dil, 15
    jz 2f
1:  add eax, ebx
    .cfi_remember_state
    pop rbx; .cfi_def_cfa_offset 8
    ret
    .cfi_restore_state
2:  call helper
    jmp 1b
end_function
function outer
    push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16
    mov ebp, edi
    mov esi, 3
    call inner
    add eax, ebp
    pop rbp; .cfi_def_cfa_offset 8
    ret
end_function
function helper
    mov eax, [rsp]
    xor eax, eax
    ret
end_function
drive outer, 970752

#= frameless: 2
#= inline: 2
#= order: inner outer helper
#= function outer
#= == input
#= b0: outer, 1000 runs, entry
#=     push rbp                                    ; outer, cfa r7+8
#=     mov ebp, edi                                ; outer+0x1, cfa r7+16
#=     mov esi, 3                                  ; outer+0x3
#=     call inner                                  ; outer+0x8
#=     add eax, ebp                                ; outer+0xd
#=     pop rbp                                     ; outer+0xf
#=     ret                                         ; outer+0x10, cfa r7+8
#=     return                                      ; outer+0x10
#= == after inline
#= b0: outer, 1000 runs, entry
#=     push rbp                                    ; outer, cfa r7+8
#=     mov ebp, edi                                ; outer+0x1, cfa r7+16
#=     mov esi, 3                                  ; outer+0x3
#=     (removed)                                   ; outer+0x8
#=     goto b2 (1000)                              ; ~inner in outer+0x8
#= b2: inner in outer+0x8, 1000 runs
#=     (removed)                                   ; inner in outer+0x8, cfa r7+16
#=     (removed)                                   ; inner+0x1 in outer+0x8
#=     mov eax, edi                                ; inner+0x4 in outer+0x8
#=     test dil, 0xf                               ; inner+0x6 in outer+0x8
#=     if Equal b4 (63) else b3 (937)              ; inner+0xa in outer+0x8
#= b3: inner+0xc in outer+0x8, 937 runs
#=     ; rsp = rsp-16, rbx = rsi, [rsp-16] = rbx
#=     add eax, esi (changed)                      ; inner+0xc in outer+0x8, cfa r7+16
#=     (removed)                                   ; inner+0xe in outer+0x8
#=     (removed)                                   ; inner+0xf in outer+0x8
#=     goto b1 (937)                               ; ~outer+0xd
#= b4: inner+0x10 in outer+0x8, 63 runs
#=     ; rsp = rsp-16, rbx = rsi, [rsp-16] = rbx
#=     call b4 of inner                            ; ~outer+0x8, cfa r7+16
#=     goto b1 (63)                                ; ~outer+0x8
#= b1: outer+0xd, 1000 runs
#=     add eax, ebp                                ; outer+0xd, cfa r7+16
#=     pop rbp                                     ; outer+0xf
#=     ret                                         ; outer+0x10, cfa r7+8
#=     return                                      ; outer+0x10
#= == after frameless
#= b0: outer, 1000 runs, entry
#=     (removed)                                   ; outer, cfa r7+8
#=     (removed)                                   ; outer+0x1
#=     mov esi, 3                                  ; outer+0x3
#=     (removed)                                   ; outer+0x8
#=     goto b5 (1000)                              ; ~inner in outer+0x8
#= b5: inner in outer+0x8, 1000 runs
#=     ; rsp = rsp-16, rbp = low rdi, [rsp-8] = rbp
#=     (removed)                                   ; inner in outer+0x8, cfa r7+8
#=     (removed)                                   ; inner+0x1 in outer+0x8
#=     mov eax, edi                                ; inner+0x4 in outer+0x8
#=     test dil, 0xf                               ; inner+0x6 in outer+0x8
#=     if Equal b8 (63) else b6 (937)              ; inner+0xa in outer+0x8
#= b8: inner+0x10 in outer+0x8, 63 runs
#=     ; rsp = rsp-24, rbx = rsi, rbp = low rdi, [rsp-8] = rbp, [rsp-24] = rbx
#=     push rbp (changed)                          ; ~inner+0x10 in outer+0x8, cfa r7+8
#=     mov ebp, edi (changed)                      ; ~inner+0x10 in outer+0x8, cfa r7+16
#=     goto b4 (63)                                ; ~inner+0x10 in outer+0x8
#= b6: inner+0xc in outer+0x8, 937 runs
#=     ; rsp = rsp-24, rbx = rsi, rbp = low rdi, [rsp-8] = rbp, [rsp-24] = rbx
#=     add eax, esi (changed)                      ; inner+0xc in outer+0x8, cfa r7+8
#=     (removed)                                   ; inner+0xe in outer+0x8
#=     (removed)                                   ; inner+0xf in outer+0x8
#=     goto b7 (937)                               ; ~outer+0xd
#= b4: inner+0x10 in outer+0x8, 63 runs
#=     ; rsp = rsp-16, rbx = rsi, [rsp-16] = rbx
#=     call b4 of inner                            ; ~outer+0x8, cfa r7+16
#=     goto b1 (63)                                ; ~outer+0x8
#= b7: outer+0xd, 937 runs
#=     ; rsp = rsp-8, rbp = low rdi, [rsp-8] = rbp
#=     add eax, edi (changed)                      ; outer+0xd, cfa r7+8
#=     (removed)                                   ; outer+0xf
#=     ret                                         ; outer+0x10
#=     return                                      ; outer+0x10
#= b1: outer+0xd, 63 runs
#=     add eax, ebp                                ; outer+0xd, cfa r7+16
#=     pop rbp                                     ; outer+0xf
#=     ret                                         ; outer+0x10, cfa r7+8
#=     return                                      ; outer+0x10
#= == after inline: no change
#= == after propagate: no change
#= == hot layout, aligned to 1: b0 b5 b8 b6 b4 b7 b1
#= function main
#= == input
#= b0: main, 1 runs, entry
#=     push rbx                                    ; main, cfa r7+8
#=     push rbp                                    ; main+0x1, cfa r7+16
#=     push rax                                    ; main+0x2, cfa r7+24
#=     xor ebx, ebx                                ; main+0x3, cfa r7+32
#=     xor ebp, ebp                                ; main+0x5
#=     goto b1 (1)                                 ; ~main+0x7
#= b1: main+0x7, 1000 runs
#=     mov edi, ebx                                ; main+0x7, cfa r7+32
#=     call outer                                  ; main+0x9
#=     add ebp, eax                                ; main+0xe
#=     inc ebx                                     ; main+0x10
#=     cmp ebx, 0x3e8                              ; main+0x12
#=     if NotEqual b1 (999) else b2 (1)            ; main+0x18
#= b2: main+0x1a, 1 runs
#=     xor eax, eax                                ; main+0x1a, cfa r7+32
#=     cmp ebp, 0xed000                            ; main+0x1c
#=     setne al                                    ; main+0x22
#=     pop rcx                                     ; main+0x25
#=     pop rbp                                     ; main+0x26, cfa r7+24
#=     pop rbx                                     ; main+0x27, cfa r7+16
#=     ret                                         ; main+0x28, cfa r7+8
#=     return                                      ; main+0x28
#= == after inline
#= b0: main, 1 runs, entry
#=     push rbx                                    ; main, cfa r7+8
#=     push rbp                                    ; main+0x1, cfa r7+16
#=     push rax                                    ; main+0x2, cfa r7+24
#=     xor ebx, ebx                                ; main+0x3, cfa r7+32
#=     xor ebp, ebp                                ; main+0x5
#=     goto b1 (1)                                 ; ~main+0x7
#= b1: main+0x7, 1000 runs
#=     mov edi, ebx                                ; main+0x7, cfa r7+32
#=     (removed)                                   ; main+0x9
#=     goto b4 (1000)                              ; ~outer in main+0x9
#= b4: outer in main+0x9, 1000 runs
#=     (removed)                                   ; outer in main+0x9, cfa r7+32
#=     (removed)                                   ; outer+0x1 in main+0x9
#=     mov esi, 3                                  ; outer+0x3 in main+0x9
#=     (removed)                                   ; outer+0x8 in main+0x9
#=     goto b5 (1000)                              ; ~inner in outer+0x8 in main+0x9
#= b5: inner in outer+0x8 in main+0x9, 1000 runs
#=     ; rsp = rsp-24, rbp = low rdi, [rsp-16] = rbp
#=     (removed)                                   ; inner in outer+0x8 in main+0x9, cfa r7+32
#=     (removed)                                   ; inner+0x1 in outer+0x8 in main+0x9
#=     mov eax, edi                                ; inner+0x4 in outer+0x8 in main+0x9
#=     test dil, 0xf                               ; inner+0x6 in outer+0x8 in main+0x9
#=     if Equal b8 (63) else b6 (937)              ; inner+0xa in outer+0x8 in main+0x9
#= b6: inner+0xc in outer+0x8 in main+0x9, 937 runs
#=     ; rsp = rsp-32, rbx = rsi, rbp = low rdi, [rsp-16] = rbp, [rsp-32] = rbx
#=     add eax, esi (changed)                      ; inner+0xc in outer+0x8 in main+0x9, cfa r7+32
#=     (removed)                                   ; inner+0xe in outer+0x8 in main+0x9
#=     (removed)                                   ; inner+0xf in outer+0x8 in main+0x9
#=     goto b7 (937)                               ; ~outer+0xd in main+0x9
#= b7: outer+0xd in main+0x9, 937 runs
#=     ; rsp = rsp-16, rbp = low rdi, [rsp-16] = rbp
#=     add eax, edi (changed)                      ; outer+0xd in main+0x9, cfa r7+32
#=     (removed)                                   ; outer+0xf in main+0x9
#=     (removed)                                   ; outer+0x10 in main+0x9
#=     goto b3 (937)                               ; ~main+0xe
#= b8: inner+0x10 in outer+0x8 in main+0x9, 63 runs
#=     ; rsp = rsp-32, rbx = rsi, rbp = low rdi, [rsp-16] = rbp, [rsp-32] = rbx
#=     call b8 of outer                            ; ~main+0x9, cfa r7+32
#=     goto b3 (63)                                ; ~main+0x9
#= b3: main+0xe, 1000 runs
#=     add ebp, eax                                ; main+0xe, cfa r7+32
#=     inc ebx                                     ; main+0x10
#=     cmp ebx, 0x3e8                              ; main+0x12
#=     if NotEqual b1 (999) else b2 (1)            ; main+0x18
#= b2: main+0x1a, 1 runs
#=     xor eax, eax                                ; main+0x1a, cfa r7+32
#=     cmp ebp, 0xed000                            ; main+0x1c
#=     setne al                                    ; main+0x22
#=     pop rcx                                     ; main+0x25
#=     pop rbp                                     ; main+0x26, cfa r7+24
#=     pop rbx                                     ; main+0x27, cfa r7+16
#=     ret                                         ; main+0x28, cfa r7+8
#=     return                                      ; main+0x28
#= == after frameless: no change
#= == after inline: no change
#= == after propagate: no change
#= == hot layout, aligned to 1: b0 b1 b4 b5 b6 b7 b8 b3 b2
