// A signal handler notes the address of a trap and resumes behind it, as warnings in the style of the
// kernel's and emulators do.
//@ build gcc: gcc
//@ build gcc-fixed-stripped: gcc -fno-pie -no-pie => strip
//@ moved: warn_if warn_again halt_if
//@ seeds: 2
#include "support/fixture.h"

#include <signal.h>
#include <ucontext.h>

EXTERN u64 warn_if(u64), warn_again(u64), halt_if(u64);
#define WARN "mov %rdi, %rax; test $3, %dil; jnz 1f; ud2; 1: setz %al; ret"
ASM_FUNCTION(warn_if, WARN);
ASM_FUNCTION(warn_again, WARN);
ASM_FUNCTION(halt_if, "mov %rdi, %rax; test $1, %dil; jnz 1f; hlt; add $7, %rax; ret; 1: neg %rax; ret");

static volatile u64 places;

static void resume(int signal, siginfo_t *info, void *context) {
    greg_t *counter = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    places = mix(places, *counter - (u64)step);
    *counter += signal == SIGILL ? 2 : 1;
}

u64 step(u64 i, int all) {
    struct sigaction action = {.sa_sigaction = resume, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
    u64 hash = mix(warn_if(i), warn_again(i + 1));
    hash = mix(hash, halt_if(all ? i : 1));
    return mix(hash, places);
}
