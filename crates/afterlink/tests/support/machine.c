// A small virtual machine with a switch, indirect calls and lopsided branches. `machine STEPS`.
// With -DEDITED it is the next build: every address shifts, `step` changes, and one function is new.
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noinline))
#define KEEP_BRANCH __asm__ volatile("")

typedef unsigned long word;

#ifdef EDITED
APART static word audit(word value) {
  if (value == 12345) puts("a coincidence");
  return value + (value == 0);
}
#endif

APART static word scramble(word value) {
  for (int round = 0; round < 3; round++) {
    value = value * 6364136223846793005ul + 1442695040888963407ul;
    if (value % 64 == 9) {
      KEEP_BRANCH;
      value ^= value >> 29;
    }
  }
  return value;
}

APART static word often(word value) { return value / 7 + 3; }
APART static word seldom(word value) { return value % 1000003 * 5; }
APART static word never(word value) { return printf("unexpected %lu\n", value); }
static word (*volatile handlers[])(word) = {often, seldom, never};

APART static word step(word state, word total) {
  switch (state >> 40 & 15) {
    case 0: return total + seldom(state);
    case 1: return total ^ state >> 3;
    case 2: return total * 3 + 1;
    case 3: return total - state / 11;
    case 5: return total << 1 | total >> 63;
    case 7: return total + scramble(total);
  }
#ifdef EDITED
  if (total == 777) puts("lucky");
  total = audit(total);
#endif
  if ((state >> 20) % 100 != 0) {
    KEEP_BRANCH;
    return total + handlers[(state >> 50) % 10 == 0](state);
  }
  return total == 42 ? never(total) : total;
}

int main(int argc, char **argv) {
  word state = 1, total = 0;
  for (long steps = argc > 1 ? atol(argv[1]) : 100000; steps > 0; steps--) {
    state = scramble(state);
    total = step(state, total);
  }
  printf("%lu\n", total);
  return 0;
}
