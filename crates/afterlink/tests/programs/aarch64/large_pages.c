// A kernel's pages may have 16 or 64 KiB. New segments must suit that, and so must the mapping of the live profile.
//@ build static-64k: gcc -static-pie
//@ build fixed-16k: gcc -static
//@ [static-64k] env: QEMU_PAGESIZE=65536 PAGE=65536
//@ [fixed-16k] env: QEMU_PAGESIZE=16384 PAGE=16384
//@ output: readelf -lW $FILE !~ LOAD [^;]* 0x[1248]000;
//@ hot: step
#include "support/fixture.h"

u64 step(u64 i, int all) {
    HOT();
    CHECK(getpagesize() == atoi(getenv("PAGE")));
    return mix(i, all);
}
