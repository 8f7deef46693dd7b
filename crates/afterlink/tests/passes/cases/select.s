# A callback whose copy would save nothing stays, since each call would take a patch. One that saves jumps moves.
#@ passes: select block-order thread-jumps
function plain
    mov eax, 1
    ret
end_function
function winding
    mov eax, 2
    jmp 3f
1:  ret
2:  jmp 1b
3:  jmp 2b
end_function
function subject
    enter_frame
    lea rax, [rip + plain]
    call rax
    lea rax, [rip + winding]
    call rax
    leave_frame
    ret
end_function
drive subject, 2000

#= select: 2
#= thread-jumps: 3
#= order: plain subject winding
