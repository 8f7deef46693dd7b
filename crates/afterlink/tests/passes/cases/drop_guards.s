# The guard goes after a bounds check of the whole index. It stays where the index's upper half was not checked.
#@ passes: drop-guards
#@ show: checked half_checked
.macro switch name, widen
function \name
    cmp edi, 1
    ja 3f
    \widen
    lea rcx, [rip + 4f]
    movsxd rax, dword ptr [rcx + rdi * 4]
    add rax, rcx
    jmp rax
1:  mov eax, 10
    ret
2:  mov eax, 20
    ret
3:  xor eax, eax
    ret
end_function
.pushsection .rodata
.p2align 2
4:  .long 1b - 4b, 2b - 4b
.popsection
.endm
switch checked, "mov edi, edi"
switch half_checked
function subject
    enter_frame
    and edi, 1
    call checked
    call half_checked
    leave_frame
    ret
end_function
drive subject, 15000

#= drop-guards: 1
#= order: subject
#= function checked
#= == input
#= b0: checked, 1000 runs, entry
#=     cmp edi, 1                                  ; checked, cfa r7+8
#=     if Above b4 (0) else b1 (1000)              ; checked+0x3
#= b1: checked+0x5, 1000 runs
#=     mov edi, edi                                ; checked+0x5, cfa r7+8
#=     lea rcx, [ADDRESS]                           ; checked+0x7
#=     guard rdi < 2                               ; ~checked+0xe
#=     movsxd rax, [rcx+rdi*4] from table0         ; checked+0xe
#=     add rax, rcx                                ; checked+0x12
#=     jmp rax                                     ; checked+0x15
#=     switch table0                               ; checked+0x15
#= b2: checked+0x17, 500 runs
#=     mov eax, 0xa                                ; checked+0x17, cfa r7+8
#=     ret                                         ; checked+0x1c
#=     return                                      ; checked+0x1c
#= b3: checked+0x1d, 500 runs
#=     mov eax, 0x14                               ; checked+0x1d, cfa r7+8
#=     ret                                         ; checked+0x22
#=     return                                      ; checked+0x22
#= b4: checked+0x23, 0 runs
#=     xor eax, eax                                ; checked+0x23, cfa r7+8
#=     ret                                         ; checked+0x25
#=     return                                      ; checked+0x25
#= table0: b2, b3
#= == after drop-guards
#= b0: checked, 1000 runs, entry
#=     cmp edi, 1                                  ; checked, cfa r7+8
#=     if Above b4 (0) else b1 (1000)              ; checked+0x3
#= b1: checked+0x5, 1000 runs
#=     mov edi, edi                                ; checked+0x5, cfa r7+8
#=     lea rcx, [ADDRESS]                           ; checked+0x7
#=     movsxd rax, [rcx+rdi*4] from table0         ; checked+0xe
#=     add rax, rcx                                ; checked+0x12
#=     jmp rax                                     ; checked+0x15
#=     switch table0                               ; checked+0x15
#= b2: checked+0x17, 500 runs
#=     mov eax, 0xa                                ; checked+0x17, cfa r7+8
#=     ret                                         ; checked+0x1c
#=     return                                      ; checked+0x1c
#= b3: checked+0x1d, 500 runs
#=     mov eax, 0x14                               ; checked+0x1d, cfa r7+8
#=     ret                                         ; checked+0x22
#=     return                                      ; checked+0x22
#= b4: checked+0x23, 0 runs
#=     xor eax, eax                                ; checked+0x23, cfa r7+8
#=     ret                                         ; checked+0x25
#=     return                                      ; checked+0x25
#= table0: b2, b3
#= == hot layout, aligned to 1: b0 b1 b2 b3 b4
#= function half_checked
#= == input
#= b0: half_checked, 1000 runs, entry
#=     cmp edi, 1                                  ; half_checked, cfa r7+8
#=     if Above b4 (0) else b1 (1000)              ; half_checked+0x3
#= b1: half_checked+0x5, 1000 runs
#=     lea rcx, [ADDRESS]                           ; half_checked+0x5, cfa r7+8
#=     guard rdi < 2                               ; ~half_checked+0xc
#=     movsxd rax, [rcx+rdi*4] from table0         ; half_checked+0xc
#=     add rax, rcx                                ; half_checked+0x10
#=     jmp rax                                     ; half_checked+0x13
#=     switch table0                               ; half_checked+0x13
#= b2: half_checked+0x15, 500 runs
#=     mov eax, 0xa                                ; half_checked+0x15, cfa r7+8
#=     ret                                         ; half_checked+0x1a
#=     return                                      ; half_checked+0x1a
#= b3: half_checked+0x1b, 500 runs
#=     mov eax, 0x14                               ; half_checked+0x1b, cfa r7+8
#=     ret                                         ; half_checked+0x20
#=     return                                      ; half_checked+0x20
#= b4: half_checked+0x21, 0 runs
#=     xor eax, eax                                ; half_checked+0x21, cfa r7+8
#=     ret                                         ; half_checked+0x23
#=     return                                      ; half_checked+0x23
#= table0: b2, b3
#= == after drop-guards: no change
#= == hot layout, aligned to 1: b0 b1 b2 b3 b4
