# The slot of a virtual table leads to the copy, which keeps the function's alignment and its landing marker.
#@ passes: redirect-pointers
#@ show: method
function subject
    lea rax, [rip + slots]
    jmp [rax]
end_function
function method
    endbr64
    mov eax, 1
    ret
end_function
.section .data.rel.ro, "aw"
.p2align 3
    .quad 0, 0
slots: .quad method
.text
drive subject, 1000

#= redirect-pointers: 1
#= order: subject method
#= function method
#= == input
#= b0: method, 1000 runs, entry
#=     endbr64                                     ; method, cfa r7+8
#=     mov eax, 1                                  ; method+0x4
#=     ret                                         ; method+0x9
#=     return                                      ; method+0x9
#= == hot layout, aligned to 16: b0
