// An interpreter lifts the protection of its constant table of labels, to send an opcode to a tracer. The table's
// address gets to the store as an argument, through a global, through a pointer in data, or in place.
//@ build argument: gcc
//@ build argument-fixed: gcc -fno-pie -no-pie
//@ build argument-clang: clang-22
//@ build global: gcc -DGLOBAL
//@ build global-fixed: gcc -DGLOBAL -fno-pie -no-pie
//@ build pointer: gcc -DPOINTER
//@ build pointer-fixed: gcc -DPOINTER -fno-pie -no-pie
//@ build in-place: gcc -DIN_PLACE
//@ build untouched: gcc -DUNTOUCHED
//@ [untouched] output: readelf -SW $FILE =~ afterlink\.tables
//@ hot: step
#include "support/fixture.h"

#include <sys/mman.h>

#define PROTECT(slot, how) CHECK(mprotect((void *)((u64)(slot) & -4096), 4096, how) == 0)

FUNCTION HIDDEN void replace(const void *slot, void *label) {
    PROTECT(slot, PROT_READ | PROT_WRITE);
    *(void **)slot = label;
    PROTECT(slot, PROT_READ);
}

const void *volatile published;
static void *const other[1] = {&main_frame};

u64 step(u64 i, int all) {
    static void *const labels[] = {&&add, &&multiply, &&end, &&trace};
    static const volatile unsigned char program[] = {REPEATED(0, 1, 0, 1), 3, 2};
    static const volatile unsigned char tracer = 3;
    HOT();
#if defined GLOBAL
    published = labels;
    if (all && i == 100) replace(published, labels[tracer]);
#elif defined POINTER
    static const void *volatile pointer = labels;
    if (all && i == 100) replace(pointer, labels[tracer]);
#elif defined IN_PLACE
    if (all && i == 100) {
        void *const *slot = labels;
        OPAQUE(slot);
        PROTECT(slot, PROT_READ | PROT_WRITE);
        *(void *volatile *)slot = labels[tracer];
    }
#elif defined UNTOUCHED
    if (all && i == 100) replace(other, 0);
#else
    if (all && i == 100) replace(labels, labels[tracer]);
#endif
    const volatile unsigned char *next = program;
    goto *labels[*next++];
add: i += 11; goto *labels[*next++];
multiply: i *= 7; goto *labels[*next++];
trace: i ^= i >> 3; goto *labels[*next++];
end: // A label that is left in a register of the result would rule out a private table anyway.
    __asm__ volatile("xor %%edx, %%edx" ::: "rdx", "cc");
    return i;
}
