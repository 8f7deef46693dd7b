// Assembly with no size, with no unwind entry, and with an unwind entry that ends early.
// Only in the static build does nearly all other code have an unwind entry.
//@ build gcc: gcc
//@ build static: gcc -static
//@ build gcc-stripped: gcc => strip
//@ input: readelf -sW $FILE =~ \b0 FUNC [^;]* unsized
//@ moved: unsized step
//@ [static] pinned: no_unwind_entry
#include "support/fixture.h"

#define FIRST_HALF "lea 1(%rdi,%rdi,2), %rax; cmp $200, %rdi; jae 1f; ret\n"
#define SECOND_HALF "1: imul %rdi, %rax; ret\n"

EXTERN u64 unsized(u64), no_unwind_entry(u64), short_unwind_entry(u64);
ASM(ENTRY(unsized) ".cfi_startproc\n" FIRST_HALF SECOND_HALF ".cfi_endproc");
ASM(ENTRY(no_unwind_entry) FIRST_HALF SECOND_HALF END(no_unwind_entry));
ASM(ENTRY(short_unwind_entry) ".cfi_startproc\n" FIRST_HALF ".cfi_endproc\n" SECOND_HALF
    END(short_unwind_entry));

u64 step(u64 i, int all) {
    u64 x = all ? 2 * i : i;
    return unsized(x) + no_unwind_entry(x) * 3 + short_unwind_entry(x) * 5;
}
