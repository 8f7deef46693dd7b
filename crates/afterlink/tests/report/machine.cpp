// An interpreter with 256 opcodes, of which it runs the first 160, and callees of every kind that a report shows.
#include <cstdio>

#define OPAQUE __attribute__((noipa))
#define TIMES4(M, n) M(4 * (n)) M(4 * (n) + 1) M(4 * (n) + 2) M(4 * (n) + 3)
#define TIMES16(M, n) TIMES4(M, 4 * (n)) TIMES4(M, 4 * (n) + 1) TIMES4(M, 4 * (n) + 2) TIMES4(M, 4 * (n) + 3)
#define TIMES64(M, n) TIMES16(M, 4 * (n)) TIMES16(M, 4 * (n) + 1) TIMES16(M, 4 * (n) + 2) TIMES16(M, 4 * (n) + 3)

namespace machine {

// The test gives this one a name that looks like markup.
extern "C" OPAQUE long markup(long value) { return value ^ (value >> 7); }

// Of these, 0 and 20 are twins.
template <int N> OPAQUE long step(long value) { return value + N % 20 * 1000 + 1; }

OPAQUE long interpret(const unsigned char *code, const unsigned char *end, long value) {
  for (; code != end; code++) {
    switch (*code) {
#define CASE(n)                                  \
  case n:                                        \
    value = step<(n) % 21>(value ^ (n));         \
    if (value % 8 == 0) value = markup(value + (n)); \
    break;
      TIMES64(CASE, 0) TIMES64(CASE, 1) TIMES64(CASE, 2) TIMES64(CASE, 3)
    }
  }
  return value;
}

}  // namespace machine

// One whose name is a part of the others', one that never runs, and one with a name of some 300 characters.
extern "C" OPAQUE long mach(long value) { return value * 3; }
extern "C" OPAQUE long idle(long value) { return value * 5; }
template <class Head, class Tail> struct Nest {
  OPAQUE static long measure(long value) { return value > 0 ? value / 3 : 1; }
};
template <class T> using Twice = Nest<T, T>;
using Deep = Twice<Twice<Twice<Twice<unsigned long>>>>;

int main() {
  unsigned char code[1000];
  for (int index = 0; index < 1000; index++) code[index] = index % 160;
  long value = 1;
  for (int round = 0; round < 300; round++) value = machine::interpret(code, code + 1000, value);
  std::printf("%ld\n", Deep::measure(mach(value)));
}
