// A runtime finds each call's record in LLVM's stack maps, by return address.
//@ build pie: clang-22 -fuse-ld=lld -Wl,-z,notext mutator.o
//@ build fixed-stripped: clang-22 -fno-pie -no-pie mutator.o => strip
//@ before: clang-22 -O2 -c support/stack_maps.ll -o mutator.o
//@ input: readelf -SW $FILE =~ llvm_stackmaps
//@ pinned: mutator
//@ hot: collect
#include "support/fixture.h"

// The section of a module with one function, one record and no constants.
EXTERN HIDDEN const struct {
    unsigned version, functions, constants, records;
    u64 function, stack_size, own_records, id;
    unsigned offset;
} *const stack_maps;

EXTERN u64 mutator(u64);

FUNCTION HIDDEN u64 collect(u64 x) {
    HOT();
    CHECK(stack_maps->function + stack_maps->offset == (u64)__builtin_return_address(0));
    return x + stack_maps->id;
}

u64 step(u64 i, int all) { return mutator(i + all); }
