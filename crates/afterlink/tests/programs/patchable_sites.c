// Tracers patch these functions at run time, at addresses recorded by the compiler.
//@ build patchable: gcc part.o
//@ build patchable-stripped: clang-22 -fuse-ld=lld part.o => strip
//@ build fentry: gcc -fno-pie -no-pie part.o
//@ build xray: clang-22 -fxray-instrument -fxray-instruction-threshold=10000 part.o
//@ [patchable patchable-stripped] before: $CC -DPART -fpatchable-function-entry=5 -c -o part.o
//@ [fentry] before: $CC -DPART -pg -mfentry -mrecord-mcount -fno-pie -c -o part.o
//@ [xray] before: $CC -DPART -fxray-instrument -fxray-instruction-threshold=1 -c -o part.o
//@ [xray] needs: /usr/lib/llvm-22/lib/clang/22/lib/linux/libclang_rt.xray-x86_64.a
//@ [patchable patchable-stripped] input: readelf -SW $FILE =~ __patchable_function_entries
//@ [fentry] code traced: call [^;]*__fentry__
//@ [xray] input: readelf -SW $FILE =~ xray_instr_map
//@ pinned: traced
//@ moved: step
#include "support/fixture.h"

#ifdef PART
FUNCTION u64 traced(u64 x) { return x < 200 ? x * 3 : x / 7; }
#else
EXTERN u64 traced(u64 x);

u64 step(u64 i, int all) { return traced(all ? 2 * i : i) + 1; }
#endif
