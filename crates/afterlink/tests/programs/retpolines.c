// An indirect call made by overwriting the return address of a local call.
//@ build gcc-inline: gcc -mindirect-branch=thunk-inline -fcf-protection=none
//@ build clang-thunk: clang-22 -mretpoline -fuse-ld=lld -Wl,-z,retpolineplt
//@ [gcc-inline] code apply: call <apply\+0x\w+>; pause; lfence
//@ [clang-thunk] code __llvm_retpoline_r11: pause; lfence.*mov %r11,\(%rsp\); ret
//@ [gcc-inline] pinned: apply
//@ [clang-thunk] pinned: __llvm_retpoline_r11
//@ [clang-thunk] moved: apply
//@ hot: twice
#include "support/fixture.h"

FUNCTION u64 twice(u64 x) {
    HOT();
    return 2 * x;
}
FUNCTION u64 square(u64 x) { return x * x; }
FUNCTION u64 apply(u64 (*function)(u64), u64 x) { return function(x) + 1; }

u64 step(u64 i, int all) { return apply(all && i % 2 ? square : twice, i); }
