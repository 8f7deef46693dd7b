// The two halves of an address may lie far apart, and the page may pass through the stack. A function that such a page
// could lead to must keep its one address, though a virtual table points to it.
//@ build gcc: g++
//@ build clang-stripped: clang++-22 -fuse-ld=lld => strip
//@ hot: step
#include "support/fixture.h"

struct Shape {
    virtual u64 area(u64 side) __asm__("square_area");
};

INTACT HIDDEN u64 Shape::area(u64 side) {
    return side * side;
}

EXTERN HIDDEN void *spills_page();
ASM_FUNCTION(spills_page,
             "adrp x1, square_area\n str x1, [sp, #-16]!\n .cfi_def_cfa_offset 16\n mov x1, #0\n"
             "ldr x0, [sp], #16\n .cfi_def_cfa_offset 0\n add x0, x0, :lo12:square_area\n ret");

u64 step(u64 i, int) {
    HOT();
    Shape shape, *opaque = &shape;
    OPAQUE(opaque);
    CHECK(**(void ***)opaque == spills_page());
    return opaque->area(i);
}
