// Switches whose guards go, on cases that training never took and on values past their tables.
//@ build gcc: gcc
//@ build clang: clang-22
//@ build fixed: gcc -fno-pie -no-pie
//@ passes: drop-guards
//@ hot: by_int by_byte by_long
//@ seeds: 2
#include "support/fixture.h"

#define SWITCH(name, type)                      \
    FUNCTION u64 name(type selector, u64 x) {   \
        switch (selector) { EIGHT_CASES(x) }    \
        HOT();                                  \
        return x;                               \
    }
SWITCH(by_int, int)
SWITCH(by_byte, unsigned char)
SWITCH(by_long, u64)

u64 step(u64 i, int all) {
    u64 selector = all ? i % 11 + (i % 7 ? 0 : 1ul << 32) + (i % 5 ? 0 : 256) : i % 2;
    return by_int(selector, i) + by_byte(selector, i) + by_long(selector, i);
}
