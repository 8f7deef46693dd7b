// A block that starts with a conditional jump follows a call that never returns, so the callee seems to hand back
// flags. With no unwind entry to end it, that must not spread to the function behind it.
//@ build gcc: gcc
//@ moved: neighbour padded_neighbour
#include "support/fixture.h"

u64 compare(u64), neighbour(u64), padded_neighbour(u64);

asm(".macro neighbour name\n"
    ".type \\name,@function\n"
    "\\name: mov %rdi,%rax; test $1,%dil; jz 1f\n"
    "  lea 7(%rdi),%rax; test $2,%dil; jz 2f\n"
    "  lea 9(%rdi),%rax; jmp 2f\n"
    "1: lea 3(%rdi),%rax\n"
    "2: ret\n"
    ".size \\name,.-\\name\n"
    ".endm\n"

    ".pushsection .text\n"
    ".type compare,@function\n"
    "compare: mov $1,%eax; cmp $-2,%rdi; jbe 1f\n"
    "  call panic\n"
    "1: jne 2f\n"
    "  call padded_panic\n"
    "2: jb 3f\n"
    "  inc %eax\n"
    "3: ret\n"
    ".size compare,.-compare\n"

    ".type panic,@function\n"
    "panic: call abort@PLT\n"
    ".size panic,.-panic\n"
    "neighbour neighbour\n"

    ".type padded_panic,@function\n"
    "padded_panic: call abort@PLT\n"
    ".size padded_panic,.-padded_panic\n"
    "int3; int3\n"
    "neighbour padded_neighbour\n"
    ".popsection");

u64 step(u64 i, int all) { return compare(i) + neighbour(i) + padded_neighbour(i + all); }
