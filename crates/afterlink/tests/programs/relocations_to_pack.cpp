// With --pack-relocations the table of relative relocations leaves the file, and every pointer keeps its value.
//@ build bfd: g++
//@ build gold: g++ -fuse-ld=gold
//@ build lld: clang++-22 -fuse-ld=lld
//@ build mold: g++ -fuse-ld=mold
//@ build shared: g++ -fPIC -shared
//@ build with-unwind-tables: clang++-22 -fuse-ld=lld -DUNWIND => strip
//@ needs: llvm-strip-22 eu-strip patchelf
//@ options: --pack-relocations
//@ output: readelf -dVW $FILE =~ \(RELASZ\) \d{1,3} .*GLIBC_ABI_DT_RELR
//@ [bfd gold lld mold shared] edit: strip $FILE
//@ [bfd gold lld mold shared] edit: llvm-strip-22 $FILE
//@ [bfd lld] edit: patchelf --set-rpath /a/path/too/long/for/the/old/string/table $FILE
//@ hot: step
#include "support/fixture.h"

#ifdef UNWIND
ASM(".rept 64; .cfi_startproc; .rept 128; push %rax; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8\n"
    ".endr; ret; .cfi_endproc; .endr");
#endif

// Runs of pointers with gaps of every size between them, each to its own word, and one that is not aligned.
__asm__(".pushsection .data; .p2align 3; pointers: .set gap, 0\n"
        ".rept 140; .rept 12; .quad .; .endr; .skip 8 * gap; .set gap, gap + 1; .endr\n"
        "pointers_end: .byte 0; unaligned: .quad .; .popsection");
EXTERN HIDDEN u64 pointers[], pointers_end[];
EXTERN HIDDEN char unaligned[];

namespace {
struct Shape {
    virtual u64 area(u64 x) const { return x * 3; }
};
struct Square : Shape {
    u64 area(u64 x) const override { return x * x; }
};
}

u64 step(u64 i, int all) {
    HOT();
    u64 count = 0, odd;
    for (u64 *word = pointers; i == 0 && word != pointers_end; word++) {
        CHECK(*word == 0 || *word == (u64)word);
        count += *word != 0;
    }
    memcpy(&odd, unaligned, sizeof odd);
    CHECK(odd == (u64)unaligned && count == (i == 0 ? 140 * 12 : 0));
    static const Shape shape;
    static const Square square;
    const Shape *chosen = i % 3 == (u64)all ? &shape : &square;
    OPAQUE(chosen);
    return chosen->area(i) + stack_depth();
}
