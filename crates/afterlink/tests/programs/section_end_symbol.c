// The end of one section, loaded through the GOT, is also the address of the next
// section's first function.
//@ build static: gcc -static -fPIC -Wl,--no-relax -Wa,-mrelax-relocations=no
//@ build pie-lld-stripped: clang-22 -fPIC -fuse-ld=lld -Wl,--no-relax => strip
//@ input: nm $FILE | grep -E ' (__stop_first|follower)$' | cut -d' ' -f1 | uniq -c =~ ^2 \w+$
//@ code first_size: (mov|sub) 0x\w+\(%rip\),%r
//@ moved: step
#include "support/fixture.h"

extern const char __start_first[], __stop_first[];
EXTERN u64 member(u64), follower(u64);

#define IN_SECTION(section, name, body)                       \
    __asm__(".pushsection " section ", \"ax\"\n" ENTRY(name) \
            ".cfi_startproc; " body "; .cfi_endproc" END(name) ".popsection")
IN_SECTION("first", member, "lea 1(%rdi,%rdi,2), %rax; ret");
IN_SECTION("second", follower, "lea 1(%rdi,%rdi,4), %rax; ret");

FUNCTION u64 first_size(void) { return __stop_first - __start_first; }

u64 step(u64 i, int all) {
    CHECK(first_size() == 6);
    return member(i) + follower(i + all);
}
