// The personality routines of D and Crystal read only the header that their compilers write. This one is as strict,
// on pads that are hot, cold and never trained.
//@ build gcc: g++
//@ build clang-fixed-stripped: clang++-22 -fno-pie -no-pie => strip
//@ build gcc-wide-sites: g++ part.s -DEMPTY
//@ [gcc-wide-sites] before: $CC -S -o - | sed -E '/^\.LLSDA(C|TTD|TTDC)?[0-9]+:/,/^\.LLSDACS[EB]/ s/\.byte\t0x1$/.byte 0x3/; s/\.uleb128 (\.LEHB.*)/.long \1/; /\.uleb128 \.LEHE/ { s/uleb128/long/; n; s/uleb128/long/ }' > part.s
//@ [gcc-wide-sites] input: readelf -x .gcc_except_table $FILE | cut -c14-48 | tr -d " \n" =~ ff9b\w\w03
//@ hot: work
//@ seeds: 3
#ifndef EMPTY
#include "support/fixture.h"

#include <dlfcn.h>

typedef _Unwind_Reason_Code Personality(int, _Unwind_Action, u64, _Unwind_Exception *, _Unwind_Context *);

static u64 encodings;

EXTERN HIDDEN _Unwind_Reason_Code __gxx_personality_v0(int version, _Unwind_Action actions, u64 kind,
                                                       _Unwind_Exception *exception, _Unwind_Context *context) {
    if (auto *table = (const unsigned char *)_Unwind_GetLanguageSpecificData(context)) {
        CHECK(*table++ == 0xff);
        if (*table++ != 0xff)
            while (*table++ & 0x80) {}
        encodings |= 1ul << (*table & 15);
    }
    return ((Personality *)dlsym(RTLD_NEXT, "__gxx_personality_v0"))(version, actions, kind, exception, context);
}

static u64 destroyed;

struct Guard {
    u64 weight;
    ~Guard() { destroyed += weight; }
};

FUNCTION void raise_if(u64 kind, u64 wanted) {
    if (kind == wanted) throw (int)kind;
}

FUNCTION void work(u64 kind) {
    HOT();
    Guard outer{1};
    try {
        Guard inner{10};
        raise_if(kind, 1);
    } catch (int) {
        Guard handling{100};
        raise_if(kind % 2, 2);
    }
    raise_if(kind, 2);
    Guard last{1000};
    raise_if(kind, 3);
}

u64 step(u64 i, int all) {
    try {
        work(i % (all ? 4 : 2));
    } catch (int kind) {
        destroyed *= kind;
    }
    return mix(destroyed, encodings);
}
#endif
