// A second unit, whose functions only afterlink can inline.
#include "subject.h"

static long scale = 40503;

APART long mix(long value) {
    long product = value * scale;
    if (product == -1)
        scale++;
    return (product ^ product >> 7) & 0xffff;
}

APART long smaller(long left, long right) {
    if (left < right)
        return left;
    return right;
}
