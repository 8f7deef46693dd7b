// The program hashes a range of its own code, which includes a call to a function that
// moves, and compares that with a value stored after linking.
//@ build section: gcc -DSECTION => ./input seal >sum && objcopy --update-section .seal=sum
//@ build between-functions-stripped: gcc -fno-toplevel-reorder => ./input seal >sum && objcopy -S --update-section .seal=sum
//@ code guarded: call <outside>
//@ pinned: guarded
//@ hot: outside
#define OWN_MAIN
#include "support/fixture.h"

__attribute__((section(".seal"))) volatile u64 seal = 1;

FUNCTION u64 outside(u64 x) {
    HOT();
    return x * 3;
}

#ifdef SECTION
extern const unsigned char __start_sealed[], __stop_sealed[];
#define SEALED __attribute__((section("sealed")))
#define FIRST __start_sealed
#define LAST __stop_sealed
#else
#define SEALED
#define FIRST (const unsigned char *)range_start
#define LAST (const unsigned char *)range_end
#endif

FUNCTION SEALED void range_start(void) {}
FUNCTION SEALED u64 guarded(u64 x) { return outside(x) + 1; }
FUNCTION SEALED void range_end(void) {}

FUNCTION u64 checksum(void) {
    u64 hash = 0;
    for (const unsigned char *byte = FIRST; byte < LAST; byte++) hash = mix(hash, *byte);
    return hash;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    u64 hash = checksum();
    if (strcmp(argv[1], "seal") == 0) return fwrite(&hash, sizeof hash, 1, stdout) != 1;
    CHECK(hash == seal);
    printf("%lu\n", guarded(strlen(argv[1])));
}
