// Every block is a section, with its own symbol and unwind entry.
//@ build clang: clang-22 -fbasic-block-sections=all
//@ build shuffled-stripped: clang-22 -fbasic-block-sections=all -funique-basic-block-section-names -ffunction-sections -fuse-ld=lld '-Wl,--shuffle-sections=.text.*=1' => strip
//@ input: nm $FILE =~ (work\.__part\.\d+.*){8}
//@ hot: work
#include "support/fixture.h"

FUNCTION u64 work(const unsigned char *code, u64 length, u64 x) {
    for (u64 n = 0; n < length; n++) {
        HOT();
        switch (code[n]) {
            EIGHT_CASES(x)
            default: x += stack_depth();
        }
    }
    return x;
}

u64 step(u64 i, int all) {
    unsigned char code[] = {REPEATED(2, i % 3, all ? i % 12 : 1, 0)};
    return work(code, sizeof code, i);
}
