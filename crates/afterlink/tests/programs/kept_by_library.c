// A function of another file keeps all registers, and its caller relies on that.
//@ build gcc: gcc -Wl,-z,now,--no-as-needed ./keeper.so
//@ before: $CC -DPART -mgeneral-regs-only -fPIC -shared -o keeper.so
//@ moved: work
//@ seeds: 4
#include "support/fixture.h"

#ifdef PART
static volatile u64 notes;
__attribute__((no_caller_saved_registers)) void note(void) { notes++; }
#else
EXTERN HIDDEN u64 work(u64 x);
ASM_FUNCTION(work,
             "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; lea 3(%rdi), %rbx; mov %rdi, %r11;"
             "test $15, %dil; jnz 1f; call *note@GOTPCREL(%rip);"
             "1: lea (%rbx,%r11,2), %rax; pop %rbx; .cfi_def_cfa_offset 8; ret");

u64 step(u64 i, int all) { return work(i); }
#endif
