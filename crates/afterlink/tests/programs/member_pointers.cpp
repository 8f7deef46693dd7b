// The low bit of a pointer to member marks a virtual function, so addresses must stay even.
//@ build gcc-Os: g++ -Os
//@ build clang-fixed-stripped: clang++-22 -Os -fno-pie -no-pie => strip
//@ code invoke: test \$0x1,
//@ moved: invoke _ZN5Shape4areaEm _ZN5Shape5scaleEm
#include "support/fixture.h"

struct Shape {
    u64 side = 3;
    INTACT u64 area(u64 x) { return side * side + x; }
    INTACT u64 edge(u64 x) { return 4 * side - x; }
    INTACT virtual u64 scale(u64 x) { return side * x; }
};

using Member = u64 (Shape::*)(u64);

FUNCTION u64 invoke(Shape &shape, Member member, u64 x) { return (shape.*member)(x); }

u64 step(u64 i, int all) {
    Shape shape;
    Member members[] = {&Shape::area, &Shape::scale, &Shape::edge};
    return invoke(shape, members[i % (all ? 3 : 2)], i);
}
