// Zig's own back end puts a jump table behind its function, within the FDE. Here an entry decodes as a call to a hot
// function: 0x5000e8 is `call +0x5000`. Training never runs the switch, so the original must find its table intact.
//@ build fixed: gcc -fno-pie -no-pie -Wl,--section-start=.placed=0x500000
//@ build fixed-stripped: gcc -fno-pie -no-pie -Wl,--section-start=.placed=0x500000 => strip
//@ build offsets: gcc -DOFFSETS
//@ code choose: call <triple>
//@ moved: triple
//@ hot: step
#include "support/fixture.h"

EXTERN HIDDEN u64 choose(u64), triple(u64);
#ifdef OFFSETS
// The entries are 0xffffe890 and 0xffff0000: a `nop`, and `call +0xffff`.
__asm__(".pushsection .placed, \"ax\"; .p2align 4;"
        ".type choose, @function; choose: .cfi_startproc; and $1, %edi; lea 1f(%rip), %rcx;"
        "movslq (%rcx,%rdi,4), %rax; add %rcx, %rax; jmp *%rax;"
        ".org 0x100, 0x90; 3: lea 9(%rdi), %rax; ret;"
        ".org 0xe990, 0x90; 2: lea 7(%rdi), %rax; ret;"
        ".org 0x10100, 0x90; 1: .long 2b - 1b, 3b - 1b; .cfi_endproc; .size choose, . - choose;"
        ".org 0x20105, 0xcc;"
#else
__asm__(".pushsection .placed, \"ax\";"
        ".type choose, @function; choose: .cfi_startproc; and $1, %edi; jmp *1f(,%rdi,8);"
        ".org 0xe8, 0x90; 2: lea 7(%rdi), %rax; ret;"
        ".org 0x100, 0x90; 1: .quad 2b, 2b; .cfi_endproc; .size choose, . - choose;"
        ".org 0x5105, 0xcc;"
#endif
        ".type triple, @function; triple: .cfi_startproc; lea (%rdi,%rdi,2), %rax; add $1, %rax; ret;"
        ".cfi_endproc; .size triple, . - triple; .popsection");

u64 step(u64 i, int all) {
    HOT();
    return all ? mix(triple(i), choose(i)) : triple(i);
}
