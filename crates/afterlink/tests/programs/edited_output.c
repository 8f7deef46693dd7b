// Packaging tools lay a file out again. The output must survive each of them.
// llvm-strip refuses the static input itself until GNU strip has been over it.
//@ build bfd: gcc
//@ build gold-fixed: gcc -fuse-ld=gold -fno-pie -no-pie
//@ build lld: clang-22 -fuse-ld=lld
//@ build mold: gcc -fuse-ld=mold
//@ build shared: gcc -fPIC -shared
//@ build static: gcc -static
//@ build static-pie: gcc -static-pie
//@ build musl: musl-gcc
//@ needs: llvm-strip-22 eu-strip patchelf
//@ [gold-fixed] input: readelf -SW $FILE =~ gold-version
//@ [lld] input: readelf -p .comment $FILE =~ LLD
//@ [mold] input: readelf -p .comment $FILE =~ mold
//@ [musl] input: readelf -lW $FILE =~ ld-musl
//@ edit: strip $FILE
//@ [bfd gold-fixed lld mold shared static-pie musl] edit: llvm-strip-22 $FILE
//@ [static] edit: strip $FILE && llvm-strip-22 $FILE
//@ edit: eu-strip $FILE
//@ edit: objcopy $FILE
//@ edit: objcopy --only-keep-debug $FILE debug && objcopy -S --add-gnu-debuglink=debug $FILE
//@ [bfd gold-fixed lld mold shared musl] edit: patchelf --set-rpath /a/path/too/long/for/the/old/string/table $FILE
//@ [bfd gold-fixed lld mold shared musl] edit: strip $FILE && patchelf --set-rpath /another/path $FILE
//@ hot: step
#include "support/fixture.h"

static __thread u64 per_thread = 5;
static u64 zero_filled[4096];

u64 step(u64 i, int all) {
    HOT();
    CHECK(zero_filled[i * 20]++ == 0);
#ifdef __GLIBC__  // The system's unwinder does not link against musl.
    per_thread += stack_depth();
#endif
    return per_thread += i + all;
}
