// Hot calls whose handlers and cleanups are cold, or never ran in training.
//@ build gcc: g++
//@ build gcc-shared-stripped: g++ -fPIC -shared => strip
//@ build gcc-fixed-gold: g++ -fno-pie -no-pie -fuse-ld=gold -Wl,-q
//@ build gcc-mold-stripped: g++ -fuse-ld=mold => strip
//@ build gcc-static: g++ -static
//@ build gcc-static-pie-stripped: g++ -static-pie => strip
//@ build libunwind: clang++-22 -stdlib=libc++ -rtlib=compiler-rt -unwindlib=libunwind -fuse-ld=lld
//@ build libunwind-static-stripped: clang++-22 -static -stdlib=libc++ -rtlib=compiler-rt -unwindlib=libunwind -fuse-ld=lld => strip
//@ [libunwind libunwind-static-stripped] needs: /usr/lib/llvm-22/lib/libc++.a /usr/lib/llvm-22/lib/libunwind.a
//@ input: readelf -SW $FILE =~ \.gcc_except_table
//@ [gcc-static] code frame_dummy: __register_frame_info
//@ [libunwind] input: readelf -d $FILE =~ libunwind\.so
//@ [libunwind-static-stripped] input: nm $FILE =~ __unw_step
//@ hot: thrower middle catcher
#include "support/fixture.h"

static u64 destroyed;

struct Guard {
    u64 weight;
    ~Guard() { destroyed = mix(destroyed, weight); }
};
struct Base {
    u64 value;
};
struct Derived : Base {};

FUNCTION u64 thrower(u64 kind) {
    HOT();
    if (kind == 1) throw 5;
    if (kind == 2) throw Derived{{7}};
    if (kind == 3) throw 'c';
    return kind;
}

FUNCTION u64 middle(u64 kind) {
    HOT();
    Guard outer{kind};
    u64 x = thrower(0);
    Guard inner{x + 100};
    try {
        return thrower(kind) + x;
    } catch (char) {
        destroyed++;
        throw;
    }
}

FUNCTION u64 catcher(u64 kind, u64 kept) {
    HOT();
    try {
        return middle(kind) + kept;
    } catch (int number) {
        return number * kept;
    } catch (const Base &base) {
        return base.value - kept;
    } catch (...) {
        return ~kept;
    }
}

u64 step(u64 i, int all) {
    u64 result = catcher(all ? i % 4 : i % 50 == 0, i);
    return result + destroyed;
}
