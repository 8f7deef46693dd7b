// Functions must be found from calls and pointers alone, or beside frame data in other formats.
//@ build gcc-stripped: gcc -fno-asynchronous-unwind-tables => strip
//@ build clang-fixed-stripped: clang-22 -fno-asynchronous-unwind-tables -fno-pie -no-pie => strip
//@ build musl-static-stripped: musl-gcc -static -fno-asynchronous-unwind-tables => strip
//@ build debug-frame: gcc -g -fno-asynchronous-unwind-tables
//@ input: readelf --debug-dump=frames $FILE | sed '/of the .debug_frame/,$d' | grep -c pc=$(nm $FILE | sed -n 's/ T work$//p') || true =~ ^0$
//@ [debug-frame] input: readelf -SW $FILE =~ \.debug_frame
//@ hot: work compare
#include "support/fixture.h"

FUNCTION int compare(const void *a, const void *b) {
    HOT();
    return *(const unsigned char *)a - *(const unsigned char *)b;
}

FUNCTION u64 work(const unsigned char *code, u64 length, u64 x) {
    for (u64 n = 0; n < length; n++) {
        HOT();
        switch (code[n]) { EIGHT_CASES(x) }
    }
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {REPEATED(2, i % 3, all ? i % 9 : 1, 0)};
    qsort(code, sizeof code, 1, compare);
    return work(code, sizeof code, i);
}
