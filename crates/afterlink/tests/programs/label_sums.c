// Beside a table of labels, an interpreter adds narrow offsets to one label. One of them leads just behind it.
//@ build pie: gcc
//@ build fixed: gcc -fno-pie -no-pie
//@ build large: gcc -mcmodel=large -fPIC -Os
//@ [fixed] code step: add \$0x40\w+,%rdx; jmp
//@ moved: step
#include "support/fixture.h"

u64 step(u64 i, int all) {
    static void *labels[] = {&&add, &&multiply, &&end, &&other};
    static const short offsets[] = {0, &&second - &&add};
    static const volatile unsigned char usual[] = {REPEATED(0, 1, 0, 1), 2}, rare[] = {REPEATED(0, 3, 0, 1), 2};
    const volatile unsigned char *next = all ? rare : usual;
    goto *labels[*next++];
add:
    i++;
    OPAQUE(i);
second:
    i += 11;
    goto *labels[*next++];
multiply:
    i *= 7;
    goto *labels[*next++];
other:
    goto *(&&add + offsets[i & 1]);
end:
    return i;
}
