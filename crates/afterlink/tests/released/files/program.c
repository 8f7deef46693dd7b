// A switch, a loop and an indirect call. With LATER it gains code ahead of the old, so that every address differs.
#include <stdio.h>

#define KEEP __attribute__((noipa))

#ifdef LATER
KEEP static void greet(char **names) {
  while (*names) puts(*names++);
}
#endif

KEEP static unsigned long collatz(unsigned long n) {
  unsigned long steps = 0;
  for (; n != 1; steps++) {
    if (n & 1) n = 3 * n + 1;
    else n /= 2;
  }
  return steps;
}

KEEP static unsigned long twice(unsigned long n) { return 2 * n + 7; }

KEEP static unsigned long step(int operation, unsigned long value, unsigned long (*call)(unsigned long)) {
  switch (operation) {
    case 0: return value + 11;
    case 1: return value ^ value >> 3;
    case 2: return value * 33;
    case 3: return value + call(value % 100 + 1);
    case 4: return value - 5;
    case 5: return puts("never");
    default: return value;
  }
}

int main(int count, char **words) {
#ifdef LATER
  if (count > 100) greet(words);
#endif
  unsigned long value = 1;
  for (int round = 0; round < 1000; round++) value = step(round % 5, value, round % 4 ? collatz : twice);
  printf("%lu\n", value);
  return 0;
}
