// A second entry three bytes into a body, and a routine that runs into the next one.
//@ build gcc: gcc
//@ build clang-fixed-stripped: clang-22 -fno-pie -no-pie => strip
//@ input: objdump -d --no-addresses --no-show-raw-insn $FILE =~ <first_entry>:; inc %rdi; ; <second_entry>:.*<runs_on>:; add \S+; add \S+; ; <run_into>:
//@ moved: step run_into
#include "support/fixture.h"

EXTERN u64 first_entry(u64), second_entry(u64), runs_on(u64), run_into(u64);
ASM_FUNCTION(first_entry, "inc %rdi\n" ENTRY(second_entry) "lea 5(%rdi,%rdi,4), %rax; ret");
ASM(ENTRY(runs_on) ".cfi_startproc; add $100, %rdi; add %rdi, %rdi; .cfi_endproc" END(runs_on)
    ENTRY(run_into) ".cfi_startproc; lea 7(%rdi,%rdi,8), %rax; ret; .cfi_endproc" END(run_into));

u64 (*volatile entries[])(u64) = {first_entry, runs_on, run_into, second_entry};

u64 step(u64 i, int all) {
    return first_entry(i) + runs_on(i) + run_into(i) + entries[i % (all ? 4 : 3)](i);
}
