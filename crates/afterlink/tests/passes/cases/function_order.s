# Callers come to lie beside their callees.
#@ passes: function-order
function leaf
    mov eax, 1
    ret
end_function
function rare
    mov eax, 2
    ret
end_function
function subject
    test edi, edi
    jz rare
    enter_frame
    call leaf
    leave_frame
    ret
end_function
.section .data.rel.ro, "aw"
.quad rare
.text
drive subject, 1001

#= function-order: 4
#= order: rare subject leaf
