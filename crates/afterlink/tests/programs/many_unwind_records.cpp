// The output's unwind tables repeat the input's, so those leave the file, unless the program names them.
//@ build bfd: g++
//@ build bfd-stripped: g++ => strip
//@ build fixed: g++ -fno-pie -no-pie
//@ build lookalike: g++ -DLOOKALIKE -fno-pie -no-pie
//@ build gold: g++ -fuse-ld=gold
//@ build lld: clang++-22 -fuse-ld=lld
//@ build mold: g++ -fuse-ld=mold
//@ build shared: g++ -fPIC -shared
//@ build named: g++ -DNAMED
//@ build named-fixed: g++ -DNAMED -fno-pie -no-pie
//@ build stored: g++ -DNAMED -DSTORED
//@ build stored-fixed: g++ -DNAMED -DSTORED -fno-pie -no-pie
//@ build static: g++ -static
//@ needs: llvm-strip-22 eu-strip patchelf
//@ [bfd bfd-stripped fixed lookalike gold lld mold shared] output: readelf -SW $FILE !~ old\.eh_frame\b
//@ [named named-fixed stored stored-fixed static] output: readelf -SW $FILE =~ old\.eh_frame\b
//@ [bfd fixed gold lld mold shared] edit: strip $FILE
//@ [bfd fixed gold lld mold shared] edit: llvm-strip-22 $FILE
//@ [bfd fixed gold lld mold shared] edit: eu-strip $FILE
//@ [bfd fixed gold lld mold shared] edit: patchelf --set-rpath /a/path/too/long/for/the/old/string/table $FILE
//@ [bfd lld] edit: strip $FILE && patchelf --set-rpath /another/path $FILE
//@ hot: step
#include "support/fixture.h"

ASM(".rept 64; .cfi_startproc; .rept 128; push %rax; .cfi_adjust_cfa_offset 8; pop %rax; .cfi_adjust_cfa_offset -8\n"
    ".endr; ret; .cfi_endproc; .endr");

#ifdef LOOKALIKE
ASM(".cfi_startproc; lea __GNU_EH_FRAME_HDR + 9001(%rdi, %rsi), %eax; ret; .cfi_endproc");
#endif

#ifdef NAMED
EXTERN HIDDEN const unsigned char __GNU_EH_FRAME_HDR[];
#ifdef STORED
const unsigned char *volatile search_table = __GNU_EH_FRAME_HDR;
#endif
#endif

FUNCTION HIDDEN u64 thrower(u64 i) {
    if (i % 7 == 3) throw i + stack_depth();
    return i;
}

u64 step(u64 i, int all) {
    HOT();
#ifdef NAMED
#ifndef STORED
    const unsigned char *search_table = __GNU_EH_FRAME_HDR;
    OPAQUE(search_table);
#endif
    CHECK(search_table[0] == 1 && search_table[1] == 0x1b);
#endif
    try {
        return thrower(all ? i : 7 * i);
    } catch (u64 caught) {
        return caught * 3;
    }
}
