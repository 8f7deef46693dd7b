// Runs `walk` for a given number of rounds, or forever for 0: directly, in a thread or in a child.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 4096 };
static volatile long sink;
static __thread long period;
static long rounds;

__attribute__((noipa)) void often(void) { sink += 1; }
__attribute__((noipa)) void seldom(void) { sink += 2; }
__attribute__((noipa)) void never(void) { sink += 3; }

// Only the heap and a thread-local variable tell which way this goes: `seldom` once in eight times.
__attribute__((noipa)) void walk(const long *values, void (*usual)(void)) {
    for (int index = 0; index < COUNT; index++) {
        if (values[index] < 0) never();
        if (values[index] % period == 0) seldom(); else usual();
    }
}

static void *work(void *unused) {
    long *values = malloc(COUNT * sizeof *values);
    for (int index = 0; index < COUNT; index++) values[index] = index;
    period = 8 + (unused != NULL);
    for (long round = 0; rounds == 0 || round < rounds; round++) walk(values, often);
    return NULL;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    rounds = atol(arguments[2]);
    if (strcmp(arguments[1], "thread") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        puts("started");
        fflush(stdout);
        pthread_join(thread, NULL);
    } else if (strcmp(arguments[1], "late") == 0) {
        getchar();
        work(NULL);
    } else if (strcmp(arguments[1], "elsewhere") == 0) {
        // Leaves the processor on which it was loaded for any other.
        cpu_set_t others;
        memset(&others, 0xff, sizeof others);
        CPU_CLR(sched_getcpu(), &others);
        sched_setaffinity(0, sizeof others, &others);
        work(NULL);
    } else if (strcmp(arguments[1], "worker") == 0) {
        if (fork() != 0) return wait(NULL) < 0;
        puts("started");
        fflush(stdout);
        getchar();
        work(NULL);
    } else if (strcmp(arguments[1], "child") == 0 && fork() != 0) {
        wait(NULL);
    } else {
        work(NULL);
    }
    return 0;
}
