// Virtual calls that training sees with one target, and that later get others, one of which throws.
//@ build gcc: g++ -fno-devirtualize
//@ build clang-packed-stripped: clang++-22 -fuse-ld=lld -Wl,-z,pack-relative-relocs => strip
//@ build protected: g++ -fno-devirtualize -fcf-protection=full
//@ build fixed: g++ -fno-devirtualize -fno-pie -no-pie
//@ passes: promote-calls inline
//@ [gcc clang-packed-stripped protected] passes: redirect-pointers
//@ seeds: 3
#include "support/fixture.h"

struct Shape {
    virtual u64 area(u64 scale) const = 0;
    virtual u64 depth() const { return stack_depth(); }
};

struct Square : Shape {
    u64 area(u64 scale) const override { return scale * scale; }
};

struct Line : Shape {
    u64 area(u64) const override { return 0; }
    u64 depth() const override { return stack_depth() + 100; }
};

struct Broken : Shape {
    u64 area(u64 scale) const override { throw scale; }
};

Square square;
Line line;
Broken broken;
const Shape *volatile shapes[] = {&square, &line, &broken};

// Pointers that only relocations make. Both tables must agree on each address.
static INTACT u64 half(u64 x) { return x / 2; }
static INTACT u64 third(u64 x) { return x / 3; }
u64 (*volatile first[])(u64) = {half, third};
u64 (*volatile second[])(u64) = {third, half};

u64 step(u64 i, int all) {
    const Shape *shape = shapes[all ? i % 3 : 0];
    CHECK(first[0] == second[1] && first[1] == second[0] && first[0] != first[1]);
    CHECK((u64)first[0] % 2 == 0);
    try {
        return shape->area(i) + shape->depth() + first[all && i % 2](i);
    } catch (u64 scale) {
        return scale + 7;
    }
}
