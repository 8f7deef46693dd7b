// `patchelf` has moved the loader's tables. In a fixed-address file, one of them then lies in two segments.
//@ build pie: clang-22 -fuse-ld=lld -DLARGE -rdynamic => patchelf --set-rpath /a/new/path
//@ build fixed: gcc -DLARGE -rdynamic -fno-pie -no-pie => patchelf --set-rpath /a/new/path
//@ build small-fixed: gcc -fno-pie -no-pie => patchelf --set-rpath /a/new/path
//@ build shared: gcc -fPIC -shared => patchelf --set-rpath /a/new/path
//@ needs: patchelf
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

u64 step(u64 i, int all) {
    HOT();
    return i + (all ? stack_depth() : 0);
}
