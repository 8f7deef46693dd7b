// Valid as C and as C++. With an argument it takes paths that training never took, and with two it crashes.
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>

#include "subject.h"

struct point {
    long x, y;
};

static long scale = 3;

static inline long clamp(long value, long limit) {
    long excess = value - limit;
    if (excess > 0)
        return limit + (excess & 1);
    return value;
}

APART static long rare(long reason, int crash) {
    // On one line, since gdb misplaces a breakpoint in a part that lies below its function.
    if (crash) abort();
    printf("rare %ld\n", reason);
    return reason + 1;
}

// Its inlined function starts within the bytes that the jump to the copy covers.
APART static long early(long seed, long limit) {
    long kept = clamp(seed, limit);
    long other = mix(seed);
    return kept + other + mix(kept);
}

APART static long sum_of(int count, long step) {
    long values[count];
    for (int at = 0; at < count; at++)
        values[at] = mix(at * step);
    long total = 0;
    for (int at = 0; at < count; at++)
        total += mix(values[at]) & 15;
    return total;
}

APART static double blend(double weight, int parts) {
    double share = weight / parts;
    long noise = mix(parts);
    return noise & 1 ? share : weight;
}

APART static long twin_one(long value) { return mix(value) + 11; }
APART static long twin_two(long value) { return mix(value) + 11; }

long (*volatile chosen[])(long, long) = {early, smaller};

APART static long work(struct point *point, long round, int unusual) {
    static int calls;
    long result = 0;
    calls++;
    DTRACE_PROBE1(subject, work, round);
    switch (round % 7) {
    case 0:
    case 4:
        result = chosen[round % 7 == 4](round, 9);
        break;
    case 1: {
        long inner = point->x * scale;
        result = sum_of(3, inner);
        break;
    }
    case 2:
        result = (long)blend(round * 0.5, 4);
        break;
    case 3:
        result = twin_one(round) - twin_two(round + 1);
        break;
    default:
        result = smaller(point->y, round);
    }
    if (unusual && round % 4 == 1) {
        long reason = result ^ calls;
        result += rare(reason, unusual > 1);
        DTRACE_PROBE1(subject, unusual, round);
    }
    point->x = clamp(point->x + (result & 7), 50);
    point->y += result & 3;
    return result;
}

int main(int count, char **words) {
    struct point point = {1, 2};
    long total = 0, rounds = count > 1 ? atol(words[1]) : 20000;
    scale += count;
    for (long round = 0; round < rounds; round++) {
        total += work(&point, round, count - 1);
        total ^= mix(total) & 255;
    }
    printf("%ld %ld %ld\n", total, point.x, point.y);
    return 0;
}
