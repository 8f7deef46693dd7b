// Tables that open like GCC's but mean something else: DMD nests its call sites, and .NET has no personality routine.
//@ build gcc: gcc -fexceptions
//@ pinned: nested unread distant_pad
//@ moved: ordinary
#include "support/fixture.h"

#define WITH_TABLE(name, personality, sites)                                                      \
    ASM_FUNCTION(name, personality "\n.cfi_lsda 0x1b, 9f\n"                                       \
                                   "lea 1(%rdi), %rax; imul %rdi, %rax; imul %rdi, %rax; ret\n"   \
                                   ".pushsection .gcc_except_table, \"a\"\n"                      \
                                   "9: .byte 0xff, 0xff, 1, 8, " sites "\n.popsection");          \
    EXTERN u64 name(u64)

#define PERSONALITY ".cfi_personality 0x1b, pass_by"

FUNCTION HIDDEN _Unwind_Reason_Code pass_by(void) { return _URC_CONTINUE_UNWIND; }

WITH_TABLE(ordinary, PERSONALITY, "0, 4, 12, 0, 4, 4, 8, 0");
WITH_TABLE(nested, PERSONALITY, "0, 12, 12, 0, 4, 4, 8, 0");
WITH_TABLE(unread, "", "0, 4, 12, 0, 4, 4, 8, 0");
WITH_TABLE(distant_pad, PERSONALITY, "0, 4, 14, 0, 4, 4, 8, 0");

u64 step(u64 i, int all) { return ordinary(i) + nested(i) + unread(i) + distant_pad(i) + all; }
