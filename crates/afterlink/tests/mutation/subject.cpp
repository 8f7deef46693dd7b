// A program with everything that the checker must reason about: jump tables with the base in and before a
// loop, label tables, exceptions of several types, clean-ups, calls through pointers, small callees,
// twins and near twins, and tails that test what their predecessors have just set.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#if __has_attribute(noipa)
#define APART __attribute__((noipa))
#else
#define APART __attribute__((noinline))
#endif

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

// A compiler would resolve these tails itself.
extern "C" long flagged(long n);
asm(R"(
    .intel_syntax noprefix
    .pushsection .text
    .type flagged, @function
flagged:
    .cfi_startproc
    test dil, 1
    jz 1f
    mov ecx, 7
    mov rdx, rdi
    jmp 3f
1:  test dil, 2
    jz 2f
    mov ecx, -3
    lea rdx, [rdi + 9]
    jmp 3f
2:  xor ecx, ecx
    mov edx, 40
3:  mov rax, rdx
    mov edx, 1
    cmp ecx, 5
    jl 4f
    imul rax, rax
4:  add rax, rdx
    ret
    .cfi_endproc
    .size flagged, . - flagged
    .popsection
    .att_syntax
)");

APART static long small_calls(long n) {
    static const Square square;
    static const Line line;
    long total = twin(n) + second_twin(n) + other_factor(n) + other_cell(n) + other_callee(n);
    if (is_odd_one(&n)) total += mostly_early(n + 3);
    total += n % 32 ? measure(square, n) : measure(line, n);
    total += steps[n % 16 ? 0 : 1](n) + (steps[n & 3] == compared);
    return total + skewed(n % 16 ? 3 : n % 6, n) + flagged(n) + mostly_early(n);
}

int main(int argc, char **) {
    static const unsigned char code[] = {0, 9, 1, 3, 2, 4, 0, 200, 1, 5, 5};
    std::vector<unsigned char> kinds;
    long total = 0;
    for (long n = 0; n < 300; n++) {
        for (long i = 0; i < 40; i++) total += small_calls(n + i) & 0xffff;
        kinds.push_back(n * n % 23 % 8);
        try {
            total += choose(n % 9, n) + operations[n % 3](n) + interpret(code + (argc - 1)) + masked(n * 2654435761);
        } catch (char letter) {
            total += letter;
        }
    }
    std::printf("%ld %ld\n", total, fold(kinds));
}
