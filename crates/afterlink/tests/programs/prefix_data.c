// Checked indirect calls read a type hash before the callee's entry, or rely on the
// alignment of a jump table and a check routine.
//@ build function: clang-22 -fsanitize=function -fsanitize-trap=function
//@ build kcfi-stripped: clang-22 -fsanitize=kcfi => strip
//@ build cross-dso: clang-22 -flto -fuse-ld=lld -fvisibility=default -fsanitize=cfi -fsanitize-cfi-cross-dso
//@ [cross-dso] needs: /usr/lib/llvm-22/lib/clang/22/lib/linux/libclang_rt.cfi-x86_64.a
//@ [function] code step: -0x8\(%r
//@ [kcfi-stripped] code step: add -0x4\(%r
//@ [cross-dso] input: nm $FILE =~ 000 T __cfi_check;
//@ [function kcfi-stripped] hot: twice
//@ [function kcfi-stripped] moved: step
//@ [cross-dso] moved: step.cfi twice.cfi
#include "support/fixture.h"

FUNCTION u64 twice(u64 x) {
    HOT();
    return 2 * x;
}
FUNCTION u64 square(u64 x) { return x * x; }

u64 (*volatile functions[])(u64) = {twice, square};

u64 step(u64 i, int all) { return functions[all ? i % 2 : 0](i) + 1; }
