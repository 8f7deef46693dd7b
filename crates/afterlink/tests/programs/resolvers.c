// Resolvers and pre-initialisers run before relocation is complete and, in a static
// program, before thread storage exists. Lazy stubs index the PLT relocations by position.
//@ build lazy-fixed: gcc -fno-pie -no-pie -Wl,-z,lazy
//@ build lazy-mold: gcc -fuse-ld=mold -Wl,-z,lazy
//@ build static-stripped: gcc -static => strip
//@ build static-pie: gcc -static-pie
//@ input: readelf -rW $FILE =~ R_X86_64_IRELATIVE
//@ input: readelf -SW $FILE =~ \.preinit_array
//@ [lazy-fixed lazy-mold] input: readelf -d $FILE !~ NOW
//@ [static-stripped] input: readelf -lW $FILE !~ DYNAMIC
//@ moved: resolve early
//@ hot: chosen
#include "support/fixture.h"

static volatile u64 seed = 3;

FUNCTION u64 chosen(u64 x) {
    HOT();
    return x * seed;
}
FUNCTION u64 rejected(u64 x) { return x; }
FUNCTION void *resolve(void) { return seed % 2 ? chosen : rejected; }
u64 resolved(u64) __attribute__((ifunc("resolve")));

__attribute__((target_clones("avx2", "default"))) u64 sum(const char *bytes, u64 length) {
    u64 total = 0;
    for (u64 n = 0; n < length; n++) total += bytes[n];
    return total;
}

FUNCTION void early(void) {
    for (int n = 0; n < 4; n++) seed += 2;
}
__attribute__((section(".preinit_array"), used)) static void (*const run_early)(void) = early;

u64 step(u64 i, int all) {
    char text[256], copy[256];
    memset(text, '1', sizeof text);
    memcpy(copy, text, i + 1);
    copy[i] = 0;
    return resolved(sum(copy, i)) + (all ? strtoul(copy, NULL, 2) + strlen(copy) : 0);
}
