// The kernel may map this code with huge pages, since its offset equals its address. The old unwind tables lie before it,
// and must not take that away by leaving the file.
//@ build lld: clang-22 -fuse-ld=lld -Wl,-z,separate-code => strip
//@ input: readelf -lW $FILE | awk '/LOAD.*R E/ { print substr($2, length($2) - 5) == substr($3, length($3) - 5) }' =~ ^1
//@ output: readelf -lW $FILE | awk '/LOAD.*R E/ { print substr($2, length($2) - 5) == substr($3, length($3) - 5) }' =~ ^1
//@ hot: step
#include "support/fixture.h"

__asm__(".pushsection .text.filler, \"ax\"\n"
        ".rept 2000; .cfi_startproc; ret; .cfi_endproc; .fill 2200, 1, 0xcc; .endr\n"
        ".popsection");

u64 step(u64 i, int all) {
    HOT();
    return i + (all ? stack_depth() : 0);
}
