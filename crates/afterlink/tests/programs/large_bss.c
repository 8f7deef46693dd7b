// The copies lie above the zero-filled data, which must take no room in the file.
// Past 2 GiB they would be out of reach of the old code.
//@ build one-gib: gcc -DGIB=1
//@ build one-gib-fixed-stripped: gcc -DGIB=1 -fno-pie -no-pie => strip
//@ build three-gib: gcc -DGIB=3 -mcmodel=medium
//@ [one-gib one-gib-fixed-stripped] input: readelf -SW $FILE =~ \.bss NOBITS \w+ \w+ 4000
//@ [three-gib] input: readelf -SW $FILE =~ \.lbss NOBITS \w+ \w+ c000
//@ output: stat -c %s $FILE =~ ^\d{1,6}$
//@ [one-gib one-gib-fixed-stripped] hot: step
//@ [three-gib] refused: 2 Gi?B
#include "support/fixture.h"

static volatile char large[(u64)GIB << 30];

u64 step(u64 i, int all) {
    HOT();
    return large[all ? sizeof large - 1 - i : i] += i;
}
