// Input that `tune-cc` gives to both compilers. It differs from the training input on purpose, so that
// the tuned compiler also runs code that training never reached.
#include <complex.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

enum { WIDTH = 72, HEIGHT = 24, LIMIT = 200 };

struct pixel {
  unsigned depth : 8;
  unsigned inside : 1;
};

static atomic_long steps;

static struct pixel escape(double complex point) {
  double complex z = 0;
  unsigned depth = 0;
  for (; depth < LIMIT && creal(z) * creal(z) + cimag(z) * cimag(z) < 4; depth++) z = z * z + point;
  atomic_fetch_add(&steps, depth);
  return (struct pixel){.depth = depth, .inside = depth == LIMIT};
}

static void report(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
}

int main(void) {
  for (int row = 0; row < HEIGHT; row++) {
    for (int column = 0; column < WIDTH; column++) {
      struct pixel pixel = escape(3.0 * column / WIDTH - 2.2 + (2.4 * row / HEIGHT - 1.2) * I);
      putchar(pixel.inside ? '@' : " .:-=+*#"[pixel.depth % 8]);
    }
    putchar('\n');
  }
  report("%ld steps\n", atomic_load(&steps));
}
