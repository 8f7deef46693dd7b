// Counts are exact for threads that run side by side, and for a forked child that is killed. Four times 200,000 calls of
// `work` run three instructions each.
//@ build gcc: gcc -pthread
//@ input: "$AFTERLINK" instrument $FILE -o counted --profile live && qemu-aarch64-static counted train && "$AFTERLINK" profile show live =~ 2,400,000 \w+ work
//@ moved: work
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "support/fixture.h"

FUNCTION u64 work(u64 x) {
    return x * 3 + 1;
}

static pthread_barrier_t start;

static void *repeat(void *waits) {
    if (waits) pthread_barrier_wait(&start);
    for (u64 i = 0; i < 200000; i++) work(i);
    return NULL;
}

u64 step(u64 i, int all) {
    if (i != 0) return all;
    pthread_t threads[3];
    pthread_barrier_init(&start, NULL, 3);
    for (int n = 0; n < 3; n++) CHECK(pthread_create(&threads[n], NULL, repeat, &start) == 0);
    for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);
    if (fork() == 0) {
        repeat(NULL);
        kill(getpid(), SIGKILL);
    }
    int status;
    wait(&status);
    return status;
}
