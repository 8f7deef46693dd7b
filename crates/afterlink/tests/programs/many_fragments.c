// Every block is a section, with its own symbol and unwind entry.
//@ build clang: clang-22 -fbasic-block-sections=all
//@ build shuffled-stripped: clang-22 -fbasic-block-sections=all -funique-basic-block-section-names -ffunction-sections -fuse-ld=lld '-Wl,--shuffle-sections=.text.*=1' => strip
//@ input: nm $FILE =~ (work\.__part\.\d+.*){8}
//@ hot: work
#include "support/fixture.h"

FUNCTION u64 work(u64 opcodes, u64 x) {
    for (; opcodes; opcodes /= 16) {
        HOT();
        switch (opcodes % 16) {
            EIGHT_CASES(x)
            default: x += stack_depth();
        }
    }
    return x;
}

u64 step(u64 i, int all) { return work(all ? i * 977 : 0x1020 + i % 3, i); }
