// A program with everything that the checker must reason about: jump tables with the base in and before a
// loop, label tables, exceptions of several types, clean-ups, and calls through pointers.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#define APART __attribute__((noinline))

static volatile long sink;

struct Noisy {
    long value;
    APART ~Noisy() { sink = sink + value; }
};

APART static long risky(long n) {
    if (n % 11 == 3) throw std::runtime_error("three");
    if (n % 13 == 5) throw n;
    if (n % 17 == 7) throw 'c';
    return n * 3;
}

APART static long guarded(long n) {
    Noisy outer{n};
    try {
        Noisy inner{risky(n + 1)};
        return risky(n) + std::to_string(n).size();
    } catch (const std::runtime_error &error) {
        return error.what()[0];
    } catch (long value) {
        return -value;
    }
}

APART static long choose(unsigned kind, long x) {
    switch (kind) {
    case 0: return x + 17;
    case 1: return x * x;
    case 2: return guarded(x) ^ 5;
    case 3: return x >> 2;
    case 4: sink = x; return 4;
    case 5: return sink - x;
    case 7: return x / 7;
    default: return -1;
    }
}

APART static long fold(const std::vector<unsigned char> &kinds) {
    long total = 1;
    for (unsigned char kind : kinds) {
        try {
            switch (kind) {
            case 0: total += 3; break;
            case 1: total ^= 0x55; break;
            case 2: total += risky(total & 255); break;
            case 3: total = total * 5 % 1009; break;
            case 4: total -= choose(total & 7, total & 127); break;
            case 5: sink = total; break;
            case 6: total += sink & 15; break;
            }
        } catch (...) {
            total += 9;
        }
    }
    return total;
}

APART static long interpret(const unsigned char *code) {
    static void *const labels[] = {&&add, &&twice, &&flip, &&store, &&load, &&stop};
    long value = 0;
    goto *labels[*code++];
add: value += *code++; goto *labels[*code++];
twice: value *= 2; goto *labels[*code++];
flip: value = ~value; goto *labels[*code++];
store: sink = value; goto *labels[*code++];
load: value += sink; goto *labels[*code++];
stop: return value;
}

APART static long masked(unsigned long bits) {
    static void *const labels[] = {&&a, &&b, &&c, &&d};
    long value = 1;
next:
    if (!(bits >>= 2)) return value;
    goto *labels[bits & 3];
a: value += 7; goto next;
b: value *= 3; goto next;
c: value ^= sink; goto next;
d: sink = value; goto next;
}

APART static long negate(long n) { return -n; }
APART static long square(long n) { return n * n; }
long (*operations[])(long) = {negate, square, guarded};

int main(int argc, char **) {
    static const unsigned char code[] = {0, 9, 1, 3, 2, 4, 0, 200, 1, 5, 5};
    std::vector<unsigned char> kinds;
    long total = 0;
    for (long n = 0; n < 300; n++) {
        kinds.push_back(n * n % 23 % 8);
        try {
            total += choose(n % 9, n) + operations[n % 3](n) + interpret(code + (argc - 1)) + masked(n * 2654435761);
        } catch (char letter) {
            total += letter;
        }
    }
    std::printf("%ld %ld\n", total, fold(kinds));
}
