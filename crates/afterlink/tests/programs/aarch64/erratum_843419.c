// On a Cortex-A53, `adrp` at the end of a page, then a load or store, then one through that page may use a wrong address.
// Linkers replace the last with a jump to a veneer and back. New code must not make the sequence again.
//@ build bfd: gcc -Wl,--fix-cortex-a53-843419=adrp
//@ build lld-stripped: clang-22 -fuse-ld=lld -Wl,--fix-cortex-a53-843419 => strip
//@ code at_page_end: adrp .*; ldr x1, \[sp\]; b 
//@ output: objdump -d -j .afterlink.text --no-show-raw-insn $FILE !~ ff[8c]: adrp (x9), [^;]*; \w+: ldr [^;]*; (\w+: [^;]*; )?\w+: ldr x\d+, \[x9
//@ moved: at_page_end often
//@ seeds: 3
#include "support/fixture.h"

HIDDEN u64 value = 5;
EXTERN HIDDEN u64 at_page_end(void), often(void);

#define RISKY "adrp x9, value\n ldr x1, [sp]\n ldr x2, [x9, :lo12:value]\n add x0, x0, x2\n"
ASM(".p2align 12\n" ENTRY(at_page_end) ".cfi_startproc\n mov x0, #0\n .rept 1021\n add x0, x0, #1\n .endr\n" RISKY
    "ret\n .cfi_endproc" END(at_page_end));
// Half of all places would put one of these at the end of a page.
ASM(".p2align 12\n" ENTRY(often) ".cfi_startproc\n .rept 1100\n" RISKY ".endr\n ret\n .cfi_endproc" END(often));

u64 step(u64 i, int all) {
    value = i + all;
    return at_page_end() + (often() & 0);
}
