// A program with everything that the checker must reason about: jump tables with the base in and before a
// loop, label tables, exceptions of several types, clean-ups, calls through pointers, small callees,
// twins and near twins, and backtraces. With an argument it also takes paths that training leaves out.
#include <cstdio>
#include <dlfcn.h>
#include <stdexcept>
#include <string>
#include <unwind.h>
#include <vector>

#if __has_attribute(noipa)
#define APART __attribute__((noipa))
#else
#define APART __attribute__((noinline))
#endif

static volatile long sink;

// These are in subject.s.
extern "C" long flagged(long n), calls_leaf(long n), based(long bits), labelled(long bits);
extern "C" long framed_twin(), reframed_twin();

static unsigned long traces;

// Mixes in the names of the frames that have one. The others may be inlined.
APART static void trace() {
    _Unwind_Backtrace(
        [](_Unwind_Context *frame, void *) {
            Dl_info found;
            if (dladdr((void *)_Unwind_GetIP(frame), &found) && found.dli_sname)
                for (const char *letter = found.dli_sname; *letter; letter++) traces = traces * 31 + *letter;
            return _URC_NO_REASON;
        },
        nullptr);
}

extern "C" APART long finds_marked_frame() {
    long count = 0;
    _Unwind_Backtrace(
        [](_Unwind_Context *frame, void *count) {
            const int rbx = 3;
            if (_Unwind_GetGR(frame, rbx) != 0x7bad0007) return _URC_NO_REASON;
            ++*(long *)count;
            return _URC_NORMAL_STOP;
        },
        &count);
    return count;
}

struct Noisy {
    long value;
    APART ~Noisy() { sink = sink + value; }
};

APART static long risky(long n) {
    if (n % 11 == 3) throw std::runtime_error("three");
    if (n % 13 == 5) throw n;
    if (n % 17 == 7) throw 'c';
    if (n % 64 == 2) trace();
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
    case 9: trace(); return guarded(x + 2) - x;
    // Neither trained nor likely, so the private table ends before it.
    case 10: throw 'q';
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

static volatile long other_sink;

// The first two are twins. Each of the others differs from them in one operand.
#define TWIN(name, factor, cell, callee)                       \
    APART static long name(long n) {                           \
        long total = cell;                                     \
        for (long i = n & 3; i; i--) total += callee(i + n);   \
        return total * factor;                                 \
    }
TWIN(twin, 77, sink, square)
TWIN(second_twin, 77, sink, square)
TWIN(other_factor, 78, sink, square)
TWIN(other_cell, 77, other_sink, square)
TWIN(other_callee, 77, sink, negate)

APART static bool is_odd_one(const long *n) { return *n % 4 == 1; }
APART static long mostly_early(long n) { return __builtin_expect(n % 64 != 0, 1) ? n + 5 : twin(n) + second_twin(n + 1); }

struct Shape {
    virtual long area(long n) const = 0;
    virtual long edge(long n) const = 0;
};
struct Square : Shape {
    APART long area(long n) const override { return n * n + 1; }
    APART long edge(long n) const override { return twin(n) + 4; }
};
struct Line : Shape {
    APART long area(long n) const override { return n & 1; }
    APART long edge(long n) const override { return second_twin(n) - 9; }
};
APART static long measure(const Shape &shape, long n) { return shape.area(n) + shape.edge(n); }

// Both are stored twice, and the address of the second is also taken in code.
APART static long halve(long n) { return n / 2; }
APART static long compared(long n) { return n ^ 99; }
long (*steps[])(long) = {halve, compared, halve, compared};

APART static long skewed(unsigned kind, long x) {
    switch (kind) {
    case 0: return x + 19;
    case 1: return x * 7;
    case 2: return x ^ sink;
    case 3: return x >> 3;
    case 4: sink = x; return 5;
    case 5: return sink + x;
    default: __builtin_unreachable();
    }
}

APART static long small_calls(long n) {
    static const Square square;
    static const Line line;
    long total = twin(n) + second_twin(n) + other_factor(n) + other_cell(n) + other_callee(n);
    if (is_odd_one(&n)) total += mostly_early(n + 3);
    total += n % 32 ? measure(square, n) : measure(line, n);
    total += steps[n % 16 ? 0 : 1](n) + (steps[n & 3] == compared);
    return total + skewed(n % 16 ? 3 : n % 6, n) + flagged(n) + calls_leaf(n) + mostly_early(n);
}

// Training never gets here, so this stays old code that calls new code.
extern "C" APART long untrained(long n) {
    long total = twin(n) + 2 * other_factor(n) + 3 * other_cell(n) + 5 * other_callee(n) + 7 * flagged(n);
    total += choose(n & 1, total) + 2 * masked(total) + 3 * based(total) + 5 * labelled(total);
    return total + 3 * calls_leaf(n) + 5 * mostly_early(n) + 7 * skewed(n & 3, n) + small_calls(n);
}

int main(int argc, char **) {
    static const unsigned char code[] = {0, 9, 1, 3, 2, 4, 0, 200, 1, 5, 5};
    const bool trains = argc == 1;
    std::vector<unsigned char> kinds;
    unsigned long total = 0;
    for (long n = 0; n < (trains ? 300 : 100); n++) {
        for (long i = 0; i < (trains ? 40 : 2); i++) total = total * 3 + small_calls(n + i);
        kinds.push_back(n * n % 23 % 8);
        const long bits = n * 2654435761;
        total = total * 3 + interpret(code + argc / 3) + masked(bits) + based(bits) + labelled(bits);
        if (trains || n < 2) total += framed_twin() * 2 + reframed_twin();
        if (!trains) total += untrained(n);
        try {
            total += choose(n % (trains ? 9 : 11), n) + operations[n % 3](n);
        } catch (char letter) {
            total += letter;
        }
    }
    const long folded = fold(kinds);
    Dl_info found;
    const bool is_found = dladdr(dlsym(RTLD_DEFAULT, "main"), &found) && found.dli_sname;
    std::printf("%lu %ld %lu %ld %d\n", total, folded, traces, sink, is_found);
}
