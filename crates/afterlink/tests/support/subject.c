// The program under test. `subject MODE CALLS [WORKERS]` calls `hot` a known number of times.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SEED
#define SEED 27
#endif

static long calls;

__attribute__((noinline)) unsigned long hot(unsigned long value) {
  if (value % 16 == 5) {
    __asm__ volatile("nop");  // keeps this a branch
    return value / 3 + SEED;
  }
  return value * 6364136223846793005ul + 1442695040888963407ul;
}

__attribute__((noinline)) void *work(void *unused) {
  unsigned long value = SEED;
  for (long i = 0; i < calls; i++) value = hot(value);
  printf("%lu\n", value);
  fflush(stdout);
  return unused;
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "return";
  calls = argc > 2 ? atol(argv[2]) : 1000;
  int workers = argc > 3 ? atoi(argv[3]) : 0;

  if (!strcmp(mode, "serve")) {
    while (scanf("%ld", &calls) == 1) work(NULL);
    return 0;
  }
  work(NULL);
  if (!strcmp(mode, "_exit")) _exit(0);
  if (!strcmp(mode, "kill")) raise(SIGKILL);
  if (!strcmp(mode, "exec")) execlp("true", "true", NULL);
  if (!strcmp(mode, "fork")) {
    for (int i = 0; i < workers; i++)
      if (fork() == 0) _exit(work(NULL) != NULL);
    while (wait(NULL) > 0) continue;
  }
  if (!strcmp(mode, "threads")) {
    pthread_t threads[workers];
    for (int i = 0; i < workers; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < workers; i++) pthread_join(threads[i], NULL);
  }
  return 0;
}
