// shared_loop threads|processes COUNT: workers that all run one tight loop, and so all the same counters.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *work(void *unused) {
  unsigned long steps = 0;
  for (unsigned long start = 1; start < 1500000; start++)
    for (unsigned long x = start; x > 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
  __asm__ volatile("" : : "r"(steps));
  return unused;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int count = atoi(argv[2]), forks = strcmp(argv[1], "processes") == 0;
  pthread_t threads[count];
  for (int i = 0; i < count; i++) {
    if (!forks) pthread_create(&threads[i], NULL, work, NULL);
    else if (fork() == 0) _exit(work(NULL) != NULL);
  }
  for (int i = 0; i < count; i++) forks ? wait(NULL) : pthread_join(threads[i], NULL);
  return 0;
}
