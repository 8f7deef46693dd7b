// `launcher WORK...` does next to nothing itself. Each WORK is `library`, `malloc` or the path of a plug-in, and takes
// about a tenth of a second.
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

unsigned work(void);

int main(int argc, char **argv) {
  while (*++argv) {
    if (!strcmp(*argv, "library")) {
      printf("%u\n", work());
    } else if (!strcmp(*argv, "malloc")) {
      mallopt(M_TRIM_THRESHOLD, 1 << 30);  // or the time goes to the kernel
      static void *volatile blocks[512];
      for (unsigned i = 0; i < 3000000; i++) free(blocks[i * 7 % 512]), blocks[i * 7 % 512] = malloc(16 + i % 3000);
    } else {
      printf("%u\n", ((unsigned (*)(void))dlsym(dlopen(*argv, RTLD_NOW), "work"))());
    }
  }
}
