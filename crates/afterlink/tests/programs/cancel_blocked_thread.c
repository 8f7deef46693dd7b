// musl cancels a thread only if its program counter lies between two labels. glibc
// unwinds from the signal handler instead, and runs cleanups on the way.
//@ build musl-static: musl-gcc -static
//@ build musl-static-stripped: musl-gcc -static => strip
//@ build glibc-static: gcc -static -fexceptions
//@ [musl-static musl-static-stripped] code cancel_handler: <(__cp_begin|__syscall_cp_asm)>.*<__cp_end>
//@ [glibc-static] input: nm $FILE =~ _Unwind_ForcedUnwind
//@ [musl-static musl-static-stripped] pinned: __cp_begin
//@ hot: block
#include "support/fixture.h"

#include <pthread.h>

static int ends[2];
static volatile int started;
static u64 cleanups;

static void clean_up(void *amount) { cleanups += (u64)amount; }

FUNCTION void *block(void *amount) {
    char byte;
    HOT();
    pthread_cleanup_push(clean_up, amount);
    started = 1;
    CHECK(read(ends[0], &byte, 1) == 1);
    pthread_cleanup_pop(0);
    return NULL;
}

u64 step(u64 i, int all) {
    if (i > 1) return cleanups;
    pthread_t thread;
    void *result;
    // One call that returns, since counts are derived on the premise that calls do.
    CHECK(pipe(ends) == 0 && write(ends[1], "", 1) == 1 && block(NULL) == NULL);
    started = 0;
    CHECK(pthread_create(&thread, NULL, block, (void *)(i + all + 1)) == 0);
    // Gives the thread time to block. The result is the same if it has not.
    do usleep(10000);
    while (!started);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    return result == PTHREAD_CANCELED;
}
