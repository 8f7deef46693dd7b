// Tables with an explicit landing pad base, and absolute and indirect type pointers in one file.
//@ build block-sections: clang++-22 -fbasic-block-sections=all part.o
//@ build mixed-pic-stripped: g++ -fno-pie -no-pie part.o => strip
//@ build large-model: g++ -fno-pie -no-pie part.o
//@ [block-sections] before: $CC -DPART -fbasic-block-sections=all -c -o part.o
//@ [mixed-pic-stripped] before: $CC -DPART -fPIC -c -o part.o
//@ [large-model] before: $CC -DPART -fno-pie -mcmodel=large -c -o part.o
//@ [block-sections] input: readelf -x .gcc_except_table $FILE | cut -c14-48 | tr -d " \n" =~ 10\w{8}ffffffff9b
//@ [mixed-pic-stripped] input: readelf --debug-dump=frames $FILE =~ data: 03 (\w\w ){4}03 1b.*data: 9b (\w\w ){4}1b 1b
//@ [large-model] input: readelf --debug-dump=frames $FILE =~ data: 00 (\w\w ){8}00 1b
//@ hot: inner step
#include "support/fixture.h"

EXTERN void raise_kind(u64 kind);
EXTERN u64 inner(u64 kind);

#ifdef PART
FUNCTION u64 inner(u64 kind) {
    HOT();
    try {
        raise_kind(kind);
    } catch (int number) {
        return number;
    }
    return 0;
}
#else
FUNCTION void raise_kind(u64 kind) {
    if (kind == 1) throw 5;
    if (kind == 2) throw 7L;
}

u64 step(u64 i, int all) {
    HOT();
    try {
        return inner(i % (all ? 3 : 2)) + 1;
    } catch (long number) {
        return number;
    }
}
#endif
