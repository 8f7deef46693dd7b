// A switch that nearly always takes one case in training.
//@ build gcc: gcc
//@ build gcc-fixed: gcc -fno-pie -no-pie
//@ build clang-stripped: clang-22 => strip
//@ code work: jmp \*
//@ passes: promote-cases
//@ moved: work
#include "support/fixture.h"

FUNCTION u64 work(unsigned kind, u64 x) {
    switch (kind) { EIGHT_CASES(x) }
    return x + 1;
}

u64 step(u64 i, int all) { return work(all ? i % 9 : i % 50 == 0 ? 2 : 5, i) + 1; }
