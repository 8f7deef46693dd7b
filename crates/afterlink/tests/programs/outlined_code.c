// LLVM's machine outliner turns any repeated run of instructions into a function, so flags and registers cross
// calls and returns freely.
//@ build clang: clang-22 -mllvm -enable-machine-outliner=always
//@ build clang-small-stripped: clang-22 -Oz -mllvm -enable-machine-outliner=always -fno-pie -no-pie => strip
//@ [clang] code first: call <OUTLINED_FUNCTION
//@ [clang] input: objdump -d --no-addresses --no-show-raw-insn $FILE =~ <OUTLINED_FUNCTION_\d+>:; set
//@ moved: first second third fourth
//@ seeds: 2
#include "support/fixture.h"

struct order { char is_greater; int cells[3]; };
static volatile u64 noted;
FUNCTION void note(u64 code) { noted += code; }

#define RANK(name, code)                                                     \
    FUNCTION u64 name(volatile struct order *order, long left, long right) { \
        if (__builtin_expect(left < right, 1)) {                             \
            note(code);                                                      \
            return 5;                                                        \
        }                                                                    \
        order->is_greater = left > right;                                    \
        order->cells[0] = 7, order->cells[1] = 8, order->cells[2] = 9;       \
        note(code + 100);                                                    \
        return 6;                                                            \
    }
RANK(first, 1) RANK(second, 2) RANK(third, 3) RANK(fourth, 4)

u64 step(u64 i, int all) {
    u64 (*const ranks[])(volatile struct order *, long, long) = {first, second, third, fourth};
    struct order order = {0};
    u64 rank = ranks[i % 4](&order, i % 3, 1);
    return rank * 2 + order.is_greater + noted;
}
