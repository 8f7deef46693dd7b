// Bytes that do not decode, behind a branch that is never taken, and instructions
// in encodings that an assembler would not choose.
//@ build gcc: gcc
//@ build gcc-stripped: gcc => strip
//@ code undecodable: \(bad\)
//@ code unusual: vpternlogd.*\(%rip\)
//@ pinned: undecodable
//@ moved: unusual
//@ output: objdump -d -j .afterlink.text $FILE =~ 48 05 01 00 00 00 add
#include "support/fixture.h"

EXTERN u64 undecodable(u64), unusual(u64);
ASM_FUNCTION(undecodable, "lea 3(%rdi), %rax; test %rdi, %rdi; js 1f; ret\n"
                          "1: .byte 0x0f, 0x04, 0x27, 0x37; ret");
ASM_FUNCTION(unusual, "mov %rdi, %rax; .byte 0x48, 0x05, 1, 0, 0, 0; test %rdi, %rdi; js 1f; ret\n"
                      "1: vpternlogd $0x96, vector(%rip), %zmm1, %zmm0; ret");
HIDDEN char vector[64];

u64 step(u64 i, int all) { return undecodable(i) * unusual(i + all); }
