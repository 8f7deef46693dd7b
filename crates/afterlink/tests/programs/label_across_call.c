// GCC knows which registers a local callee leaves alone, and keeps a loaded label in one across the call.
//@ build gcc: gcc
//@ build gcc-fixed: gcc -fno-pie -no-pie
//@ moved: work
#include "support/fixture.h"

static u64 calls;
static __attribute__((noinline)) void note(void) { calls++; }
void *volatile last, *volatile first;

FUNCTION u64 work(u64 op) {
    static void *const labels[] = {&&a, &&b, &&c};
    void *next = labels[op];
    goto *next;
a:  note(); last = next; return last == labels[0];
b:  note(); note(); last = next; return 2 + (last == labels[1]);
c:  return 4;
}

u64 step(u64 i, int all) { return work(i % 3) + calls; }
