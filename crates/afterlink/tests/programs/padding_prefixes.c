// Prefixes that only fill space, in relaxed calls and in calls for thread-local addresses.
//@ build no-plt: gcc -fPIC -fno-plt
//@ build dynamic-tls: gcc -fPIC -shared
//@ build dynamic-tls-no-plt-stripped: gcc -fPIC -fno-plt -shared => strip
//@ build tls-descriptors: gcc -fPIC -shared -mtls-dialect=gnu2
//@ [no-plt] code step: addr32 call <callee>
//@ [dynamic-tls] code step: data16 data16 rex.W call
//@ [dynamic-tls-no-plt-stripped] code step: data16 rex.W call \*
//@ [tls-descriptors] code step: call \*\(%rax\)
//@ hot: step callee
#include "support/fixture.h"

__thread u64 per_thread = 3;

FUNCTION u64 callee(u64 x) {
    HOT();
    return x * 5;
}

u64 step(u64 i, int all) {
    HOT();
    return per_thread += callee(i + all);
}
