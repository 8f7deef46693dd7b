// A note of an unknown kind keeps the program headers from growing in place. `patchelf` must still work.
//@ build pie: gcc
//@ build fixed: gcc -fno-pie -no-pie
//@ build shared: gcc -fPIC -shared
//@ build large: gcc -DLARGE -rdynamic
//@ build large-fixed: gcc -DLARGE -rdynamic -fno-pie -no-pie
//@ needs: patchelf
//@ output: readelf -h $FILE !~ program headers: 64
//@ edit: patchelf --set-rpath /a/path/too/long/for/the/old/string/table $FILE
//@ edit: strip $FILE && patchelf --set-rpath /another/path $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

__asm__(".pushsection .note.foreign, \"a\", @note\n"
        ".balign 4; .long 8, 4, 1; .asciz \"Fixture\"; .long 7\n"
        ".popsection");

u64 step(u64 i, int all) {
    HOT();
    return i + (all ? stack_depth() : 0);
}
