// Two labels enclose a module whose bytes a helper hashes, as in a FIPS self-test.
//@ build arguments: gcc -fno-toplevel-reorder -fno-reorder-functions => strip
//@ build arguments-fixed: gcc -fno-toplevel-reorder -fno-reorder-functions -fno-pie -no-pie => strip
//@ build unoptimized: gcc -O0 -fno-toplevel-reorder => strip
//@ build variables: gcc -O0 -DVARIABLES -fno-toplevel-reorder => strip
//@ build structure: gcc -DSTRUCTURE -fno-toplevel-reorder -fno-reorder-functions => strip
//@ pinned: first second
//@ hot: outside
#include "support/fixture.h"

FUNCTION u64 outside(u64 x) {
    HOT();
    return x * 3;
}

extern HIDDEN const unsigned char module_start[], module_end[];
__asm__(".text; .p2align 4; module_start:");
FUNCTION u64 first(u64 x) { return x & 1 ? outside(x) + 1 : x * 0x1234567; }
FUNCTION u64 second(u64 x) { return first(x) ^ first(x >> 1); }
__asm__(".text; module_end: .p2align 4, 0xcc; .fill 16, 1, 0xcc");

FUNCTION u64 digest(const unsigned char *byte, const unsigned char *end) {
    u64 hash = 0;
    while (byte < end) hash = mix(hash, *byte++);
    return hash;
}

FUNCTION u64 self_test(u64 seed, const unsigned char *start, const unsigned char *end) {
    return seed + digest(start, end);
}

u64 step(u64 i, int all) {
    u64 hash = second(i);
    if (!all) return hash;
#if defined(VARIABLES)
    for (const unsigned char *byte = module_start; byte < module_end; byte++) hash = mix(hash, *byte);
    return hash;
#elif defined(STRUCTURE)
    static const unsigned char *volatile module[] = {module_start, module_end};
    return self_test(hash, module[i >> 20], module[1 + (i >> 20)]);
#else
    return self_test(hash, module_start, module_end);
#endif
}
