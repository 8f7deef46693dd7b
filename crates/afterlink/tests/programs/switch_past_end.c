// Clang points the gaps of a table at an empty block after the function's last byte:
// the start of the next function, or the end of the section.
//@ build next-function: clang-22 -fno-pie -no-pie -Os
//@ build section-end-stripped: clang-22 -fno-pie -no-pie -DLAST -fuse-ld=lld => strip
//@ input: set -- $(nm -S $FILE | grep ' gaps$'); od -An -v -tx8 $FILE | grep -o $(printf %016x $((0x$1 + 0x$2))) =~ \w+; \w+; \w+
//@ moved: gaps step
#include "support/fixture.h"

#ifdef LAST
__attribute__((section(".last")))
#endif
FUNCTION u64 gaps(unsigned kind, u64 x) {
    switch (kind) {
        EIGHT_CASES(x)
        case 12: return x % 77;
        default: __builtin_unreachable();
    }
    return x;
}

u64 step(u64 i, int all) { return gaps(all && i % 9 == 8 ? 12 : i % (all ? 8 : 3), i) + 1; }
