// The commands that the harness does not run take AArch64 files too, debug information follows the copies, and a profile
// is refused for the other processor's build.
//@ build gcc: gcc -g
//@ needs: x86_64-linux-gnu-gcc addr2line
//@ input: "$AFTERLINK" cfg $FILE --function step =~ function step at 0x\w+ \(blocks: \d+
//@ input: "$AFTERLINK" instrument $FILE -o counted --profile live && qemu-aarch64-static counted train =~ Wrote
//@ input: "$AFTERLINK" report $FILE --profile live -o report.html =~ Hot cache lines
//@ input: "$AFTERLINK" profile convert live --binary $FILE -o counts.fdata =~ matched 100
//@ input: ln -s "$AFTERLINK" llvm-bolt && ./llvm-bolt $FILE -data counts.fdata -o bolted && qemu-aarch64-static bolted train 2>&1 =~ step: copy
//@ input: x86_64-linux-gnu-gcc -O2 program.c -o other && ! "$AFTERLINK" optimize other --profile live -o out 2>&1 =~ the profile is for AArch64, and the binary for x86-64
//@ output: nm $FILE | sed -n 's/ t step$//p' | addr2line -f -e $FILE =~ ^step; [^;]*program\.c:16\b
//@ hot: step
#include "support/fixture.h"

// The line after this one is 16.
u64 step(u64 i, int all) {
    HOT();
    return i % 3 ? mix(i, all) : stack_depth();
}
