// The linker relaxes thread-local and GOT accesses, but keeps the records of what they were.
//@ build bfd: gcc -fPIC -Wl,-q
//@ build gold: gcc -fPIC -Wl,-q -fuse-ld=gold
//@ build lld: clang-22 -fPIC -Wl,-q -fuse-ld=lld
//@ build mold: gcc -fPIC -Wl,-q -fuse-ld=mold
//@ build crel: clang-22 -fPIC -Wa,--crel,--allow-experimental-crel -Wl,-q -fuse-ld=lld
//@ [bfd gold lld mold] input: readelf -SW $FILE =~ \.rela\.text
//@ [crel] input: readelf -SW $FILE =~ \.crel\.text
//@ [crel] needs: llvm-objdump-22
//@ [crel] input: llvm-objdump-22 --disassemble-symbols=step $FILE =~ %fs:0x0, %rax
//@ [bfd gold lld mold] code step: mov %fs:0x0,%rax
//@ [bfd gold lld mold] input: objdump --disassemble=step $FILE !~ __tls_get_addr
//@ hot: step
#include "support/fixture.h"

__thread u64 exported = 3;
static __thread u64 first, second;
u64 global = 7;

u64 step(u64 i, int all) {
    HOT();
    first += i;
    second ^= first;
    if (all) global += second;
    return exported += first + second + global;
}
