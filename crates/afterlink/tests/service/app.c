// Prints its library's version, and how many loaded files are tuned. With an argument, it first waits for a line, and
// then prints the directory that it thinks it lies in.
#define _GNU_SOURCE
#include <libgen.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

int version(void), step(int);

// A linker makes one segment of code, and afterlink adds another.
static int count_tuned(struct dl_phdr_info *file, size_t size, void *tuned) {
  int code = 0;
  for (int i = 0; i < file->dlpi_phnum; i++)
    code += file->dlpi_phdr[i].p_type == PT_LOAD && file->dlpi_phdr[i].p_flags & PF_X;
  *(int *)tuned += code > 1;
  return 0;
}

int main(int argc, char **argv) {
  int tuned = 0, sum = 0;
  for (int i = 0; i < 1000; i++) sum += step(i);
  dl_iterate_phdr(count_tuned, &tuned);
  printf("version %d, %d tuned\n", version(), tuned);
  fflush(stdout);
  if (argc > 1) {
    char self[4096] = "";
    getchar();
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0) puts(basename(dirname(self)));
  }
  return sum == 0;
}
