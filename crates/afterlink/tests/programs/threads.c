// Eight threads race on the counters of one loop.
//@ build gcc: gcc
//@ build musl-static-stripped: musl-gcc -static => strip
//@ code step: call <_*pthread_create
//@ hot: work
#include "support/fixture.h"

#include <pthread.h>

FUNCTION void *work(void *kinds) {
    u64 x = 1;
    for (u64 n = 0; n < 100000; n++) {
        if (n % 1024 == 0) HOT();
        switch (n % (u64)kinds) { EIGHT_CASES(x) }
    }
    return (void *)x;
}

u64 step(u64 i, int all) {
    if (i > 0) return 0;
    pthread_t threads[8];
    for (u64 n = 0; n < 8; n++) {
        CHECK(pthread_create(&threads[n], NULL, work, (void *)(all ? n + 2 : 3)) == 0);
    }
    u64 hash = 0;
    for (u64 n = 0; n < 8; n++) {
        void *result;
        CHECK(pthread_join(threads[n], &result) == 0);
        hash = mix(hash, (u64)result);
    }
    return hash;
}
